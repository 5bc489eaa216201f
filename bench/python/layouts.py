#!/usr/bin/env python3
"""Times quantize and dequantize on one thread, beside memcpy and torchao under torch.compile."""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import qccl

TILE = (128, 128)
SCHEMES: dict[str, Callable[[torch.Tensor], qccl.Quantized]] = {
    "mxfp8": partial(qccl.quantize, scheme="mxfp8"),
    "mxfp4": partial(qccl.quantize, scheme="mxfp4"),
    "nvfp4": partial(qccl.quantize, scheme="nvfp4"),
    "fp8 tiles": partial(qccl.quantize, scheme="fp8", block=TILE),
    "fp8 rows": partial(qccl.quantize, scheme="fp8", block=(1, 128)),
}


def torchao_schemes() -> dict[str, Callable[[torch.Tensor], Any]]:
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale
    from torchao.quantization import Float8Tensor, PerBlock

    return {
        "mxfp8": lambda x: MXTensor.to_mx(x, torch.float8_e4m3fn),
        "mxfp4": lambda x: MXTensor.to_mx(x, torch.float4_e2m1fn_x2),
        "nvfp4": lambda x: NVFP4Tensor.to_nvfp4(x, 16, per_tensor_amax_to_scale(x.abs().max())),
        "fp8 tiles": lambda x: Float8Tensor.from_hp(x, granularity=PerBlock(TILE)),
        "fp8 rows": lambda x: Float8Tensor.from_hp(x, granularity=PerBlock((1, 128))),
    }


def best_times(works: list[Callable[[], object]], rounds: int) -> list[float]:
    """The least time of each. They take turns, so that a busy moment slows them alike."""
    best = [math.inf] * len(works)
    for _ in range(rounds):
        for i, work in enumerate(works):
            start = time.perf_counter()
            work()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def torchao_works(name: str, values: torch.Tensor, out: torch.Tensor) -> list[Callable[[], object]]:
    """Like qccl, it quantizes into new tensors, and dequantizes into `out`."""
    torch.compiler.reset()
    scheme = torchao_schemes()[name]
    tensor = scheme(values)
    works = [
        partial(torch.compile(scheme), values),
        partial(torch.compile(lambda codes, to: to.copy_(codes.dequantize(to.dtype))), tensor, out),
    ]
    for work in works:
        work()
    return list(works)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=2, default=[4096, 4096])
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--torchao", action="store_true", help="time torchao too")
    args = parser.parse_args()
    torch.set_num_threads(1)
    values = torch.randn(args.shape).to(getattr(torch, args.dtype))
    out = torch.zeros_like(values)

    print(
        "scheme      call              ms  over memcpy" + "  speed-up over torchao" * args.torchao
    )
    for name, quantize in SCHEMES.items():
        works: list[Callable[[], object]] = [
            partial(
                out.view(torch.uint8).numpy().__setitem__, ..., values.view(torch.uint8).numpy()
            ),
            partial(quantize, values),
            partial(qccl.dequantize, quantize(values), out=out),
        ]
        works += torchao_works(name, values, out) if args.torchao else []
        memcpy, *times = best_times(works, args.rounds)
        for i, call in enumerate(("quantize", "dequantize")):
            peer = f"{times[i + 2] / times[i]:23.1f}" if args.torchao else ""
            print(f"{name:11} {call:11} {times[i] * 1e3:8.3f} {times[i] / memcpy:12.2f}{peer}")


if __name__ == "__main__":
    main()
