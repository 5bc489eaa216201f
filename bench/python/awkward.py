"""Times awkward inputs on two ranks of this machine, each beside what PyTorch does with them."""

import argparse
from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist
from launch import run_ranks
from speed import median_times, say

import qccl

ROUNDS = 7
MATRICES = [(2048, 2048), (1000, 4200), (84, 50257)]
IMAGES = [(21, 64, 56, 56), (28, 3, 224, 224), (1, 64, 256, 256), (912, 512, 3, 3)]


def report(title: str, calls: dict[str, Callable]) -> None:
    times = median_times(calls, ROUNDS)
    say(f"{title}: " + ", ".join(f"{name} {1e3 * time:.1f}" for name, time in times.items()))


def permuted() -> None:
    gloo = dist.new_group(backend="gloo")
    tensors = [torch.zeros(columns, rows).t() for rows, columns in MATRICES]
    tensors += [torch.zeros(shape).to(memory_format=torch.channels_last) for shape in IMAGES]
    for x in tensors:
        plain = x.contiguous()
        report(f"{list(x.shape)}", {"transposing copy": partial(plain.copy_, x)})
        for name, arguments in (("all_reduce", ()), ("broadcast", (0,))):
            ours, stock = getattr(qccl, name), getattr(dist, name)
            calls = {
                "Gloo": partial(stock, x, *arguments, group=gloo),
                "exact": partial(stock, x, *arguments),
                "int8": partial(ours, x, *arguments, format="int8"),
                "int8 if contiguous": partial(ours, plain, *arguments, format="int8"),
            }
            report(f"  {name}", calls)


def lists() -> None:
    def by_hand(tensors: list[torch.Tensor]) -> None:
        flat = torch.cat(tensors)
        dist.all_reduce(flat)
        torch.split_with_sizes_copy(flat, sizes, out=tensors)

    for each in (16, 64, 256):
        tensors = [torch.zeros(each) for _ in range(65536)]
        sizes = [each] * len(tensors)
        calls = {
            "list": partial(dist.all_reduce_coalesced, tensors),
            "flattened by hand": partial(by_hand, tensors),
        }
        report(f"65,536 tensors of {each}", calls)


def calibration() -> None:
    """qccl's side is in qccl-awkward-bench, since only C++ has `calibrate`."""
    x = torch.randn(466_000, 9)

    def affine() -> torch.Tensor:
        low, high = x.amin(1).clamp_(max=0), x.amax(1).clamp_(min=0)
        return (-128 - (low / ((high - low) / 255)).round_()).int()

    calls = {"affine": affine, "symmetric": lambda: x.abs().amax(1) / 127}
    report("PyTorch calibrates 466,000 channels of 9", calls)


def main() -> None:
    parts = {"permuted": permuted, "lists": lists, "calibration": calibration}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    part = parser.parse_args().part
    print("Times are in ms.", flush=True)
    run_ranks(2, parts[part])


if __name__ == "__main__":
    main()
