"""Measures weight deltas of bf16 weights that Adam has moved.

pip install zstandard
python deltas.py WEIGHTS.npy GRADIENTS.npy                   # sizes, beside XOR and zstd
tools/shaped-link 1gbit torchrun --nproc-per-node 2 deltas.py WEIGHTS.npy GRADIENTS.npy   # times

Adam runs on fp32 copies of the weights. Its steps take the rows of the gradients in turn, and its
rate is whatever makes the last step change a given share of the bf16 values.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
import torch.distributed as dist
import zstandard
from torch import Tensor

import qccl

STEPS = 4
MODEL_BYTES, TENSORS = 256 << 20, 64


def last_step(weights: Tensor, gradients: Tensor, share: float) -> tuple[Tensor, Tensor]:
    # A trained weight lies anywhere between its bf16 neighbours.
    ulp = torch.ldexp(torch.ones_like(weights), torch.frexp(weights).exponent - 8)
    start = weights + ulp * (torch.rand(weights.shape, generator=torch.Generator()) - 0.5)
    moved = torch.zeros_like(weights, requires_grad=True)
    optimizer = torch.optim.Adam([moved], lr=1)
    for step in range(STEPS):
        before = moved.detach().clone()
        moved.grad = gradients[step % len(gradients)]
        optimizer.step()
    low, high = 1e-10, 1.0
    for _ in range(20):
        rate = (low * high) ** 0.5
        old, new = (start + rate * before).bfloat16(), (start + rate * moved.detach()).bfloat16()
        low, high = (rate, high) if (old != new).float().mean() < share else (low, rate)
    return old, new


def print_sizes(weights: Tensor, gradients: Tensor) -> None:
    print("| Changed | Smaller than the weights | XOR and zstd | Gain |\n|---|---|---|---|")
    for share in (0.002, 0.016, 0.1):
        old, new = last_step(weights, gradients, share)
        ours = old.nbytes / len(qccl.encode_delta({"w": old}, {"w": new}))
        xor = (old.view(torch.int16) ^ new.view(torch.int16)).numpy().tobytes()
        theirs = old.nbytes / len(zstandard.compress(xor, 1))
        print(f"| {share:.1%} | {ours:.0f}x | {theirs:.0f}x | {ours / theirs:.2f}x |")


def seconds_of(call: Callable[[], object]) -> float:
    dist.barrier()
    start = time.perf_counter()
    call()
    dist.barrier()
    return time.perf_counter() - start


def print_times(weights: Tensor, gradients: Tensor) -> None:
    dist.init_process_group("qccl")
    plain = dist.new_group(backend="gloo")
    versions = last_step(weights, gradients, 0.016)
    # No piece of a delta refers to another, so nothing is gained from the repeats.
    model = torch.zeros(MODEL_BYTES // versions[0].nbytes, len(weights), dtype=torch.bfloat16)
    sync = qccl.WeightSync({str(i): part for i, part in enumerate(model.chunk(TENSORS))})
    broadcast = seconds_of(lambda: dist.broadcast(model, 0, plain))
    times = []
    for step in range(8):
        if dist.get_rank() == 0:
            model[:] = versions[step % 2]
        times.append(seconds_of(sync.update))
    if not (model == versions[1]).all():
        sys.exit("a rank does not have the source's weights")
    if dist.get_rank() == 0:
        print("| 256 MiB | ms | Speed-up |\n|---|---|---|")
        rows = {"Gloo's broadcast": broadcast, "The first update": times[0]}
        for name, seconds in (rows | {"1.6% changed": statistics.median(times[1:])}).items():
            print(f"| {name} | {1e3 * seconds:.0f} | {broadcast / seconds:.1f}x |")
    dist.destroy_process_group()


if __name__ == "__main__":
    weights, gradients = (torch.from_numpy(np.load(path)) for path in sys.argv[1:])
    weights = weights.reshape(-1, weights.shape[-1])[0]
    (print_times if "RANK" in os.environ else print_sizes)(weights, gradients)
