#!/usr/bin/env python3
"""Times torch.compile of qccl's int8 arithmetic beside qccl's own CUDA kernels."""

import argparse
import csv
import statistics
import subprocess
import sys
from collections.abc import Callable

import torch
from torch import Tensor

BLOCK = 128
RANKS = 8
ALLOWED_RATIO = 1.03
# As in stopwatch.cpp.
ROTATED_BYTES = 1 << 30
LEAST_COPIES = 2
REPLAYS = 9

Tensors = tuple[Tensor, ...]
Kernel = Callable[..., Tensors]


def encode(values: Tensor) -> Tensors:
    scale = (values.abs().amax(1, keepdim=True) / 127).clamp_min(torch.finfo(torch.float32).tiny)
    return (values * scale.reciprocal()).round().to(torch.int8), scale


def decode(codes: Tensor, scale: Tensor) -> Tensors:
    return (codes.float() * scale,)


def total(*encoded: Tensor) -> Tensor:
    """The sum of the terms, given as codes and scales in turn."""
    terms = [decode(encoded[i], encoded[i + 1])[0] for i in range(0, len(encoded), 2)]
    return sum(terms[1:], terms[0])


def reduce(*encoded: Tensor) -> Tensors:
    return encode(total(*encoded))


def own(values: Tensor, *encoded: Tensor) -> Tensors:
    result = encode(total(*encoded) + values)
    return result + decode(*result)


def dequantize(codes: Tensor, scale: Tensor, zero_point: Tensor) -> Tensors:
    return ((codes.int() - zero_point).float() * scale,)


def workload(name: str, count: int, device: str) -> tuple[Kernel, Tensors]:
    """The kernel that qccl-kernel-bench calls `name`, and inputs for it."""
    values = torch.randn(count // BLOCK, BLOCK, device=device)
    encoded = encode(values)
    parameters = torch.tensor(0.03, device=device), torch.tensor(-5, device=device).int()
    workloads: dict[str, tuple[Kernel, Tensors]] = {
        "encode": (encode, (values,)),
        "decode": (decode, encoded),
        "reduce": (reduce, encoded * RANKS),
        "own": (own, (values, *encoded * (RANKS - 1))),
        "dequantize": (dequantize, (encoded[0], *parameters)),
    }
    return workloads[name]


def microseconds(kernel: Kernel, inputs: Tensors) -> float:
    """The median time of the compiled kernel, replayed from a graph on rotating buffers."""
    torch.compiler.reset()
    compiled = torch.compile(kernel, dynamic=False, fullgraph=True)
    # Clones, so that the compiler does not see one term eight times.
    first = [tensor.clone() for tensor in inputs]
    size = sum(tensor.nbytes for tensor in (*first, *compiled(*first)))
    copies = max(LEAST_COPIES, ROTATED_BYTES // size)
    sets = [[tensor.clone() for tensor in inputs] for _ in range(copies)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        # Keeping each result makes the outputs rotate too.
        outputs = [compiled(*tensors) for tensors in sets]

    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times: list[float] = []
    for _ in range(REPLAYS):
        graph.replay()
        start.record()
        graph.replay()
        stop.record()
        stop.synchronize()
        times.append(start.elapsed_time(stop) * 1e3 / len(outputs))
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", help="the path of qccl-kernel-bench")
    bench = parser.parse_args().bench
    if not torch.cuda.is_available():
        sys.exit("compiled_peer.py: PyTorch sees no GPU")
    try:
        rows = subprocess.check_output([bench, "--int8", "--csv"], text=True).splitlines()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"compiled_peer.py: {error}")

    print(f"{'kernel':<10} {'MiB':>4} {'qccl us':>9} {'torch us':>9} {'ratio':>6}  target")
    for name, _, _, count, ours, _ in csv.reader(rows):
        theirs = microseconds(*workload(name, int(count), "cuda"))
        ratio = float(ours) / theirs
        verdict = "met" if ratio <= ALLOWED_RATIO else "MISSED"
        print(
            f"{name:<10} {int(count) * 4 >> 20:>4} {float(ours):>9.2f} {theirs:>9.2f}"
            f" {ratio:>6.3f}  {ALLOWED_RATIO} {verdict}",
            flush=True,
        )


if __name__ == "__main__":
    main()
