"""The Python part of bench/sweep/long_links.py: large calls and many calls against stock Gloo."""

import argparse
import json
import multiprocessing
import statistics
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.synchronize import Barrier
from pathlib import Path
from types import ModuleType

import torch
import torch.distributed as dist
from launch import run_ranks
from sweep_ranks import collectives

import qccl


def transfer(x: torch.Tensor, group: dist.ProcessGroup | None = None, format: str = "") -> None:
    if dist.get_rank() < 2:
        (dist.recv if dist.get_rank() else dist.send)(x, 1 - dist.get_rank(), group=group)


def all_reduces(api: ModuleType, tensors: list[torch.Tensor], **options: object) -> None:
    for work in [api.all_reduce(x, async_op=True, **options) for x in tensors]:
        work.wait()


def gpt_parameters(width: int = 192, layers: int = 12) -> list[torch.Tensor]:
    shapes = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
    layer = [*shapes, *(shape[:1] for shape in shapes), *[(width,)] * 4]
    return [torch.randn(shape) for shape in layer * layers]


def measure(call: Callable, start: Barrier, rounds: int) -> tuple[float, int]:
    """The median microseconds on the slowest rank, and the most bytes that a rank sends."""
    times = []
    for _ in range(rounds + 1):
        qccl.reset_stats()
        start.wait()  # In memory, so that the ranks start together.
        began = time.perf_counter()
        call()
        times.append(1e6 * (time.perf_counter() - began))
    sent = sum(counters["wire_bytes"] for counters in qccl.stats().values())
    worst = torch.tensor([*times[1:], sent], dtype=torch.float64)
    dist.all_reduce(worst, dist.ReduceOp.MAX)
    return statistics.median(worst[:-1].tolist()), int(worst[-1])


def compare(options: argparse.Namespace, start: Barrier) -> None:
    gloo, results = dist.new_group(backend="gloo"), []
    timed = partial(measure, start=start, rounds=options.rounds)
    x, y = torch.randn(2, options.bytes // 4)
    parameters, small = gpt_parameters(), list(torch.randn(32, 1024))
    whole = [torch.cat([each.flatten() for each in parameters])]

    def cases(api: ModuleType) -> dict[str, Callable]:
        many = {"32 of 4 KiB": small, "144 parameters": parameters, "those as one": whole}
        if options.many:
            return {name: partial(all_reduces, api, each) for name, each in many.items()}
        return collectives(api, x, y) | {"send": partial(transfer, x)}

    for (name, stock), ours in zip(cases(dist).items(), cases(qccl).values(), strict=True):
        baseline, _ = timed(partial(stock, group=gloo))
        for format in ["exact", "int8"]:
            y.normal_()
            time_us, wire_bytes = timed(partial(ours, format=format))
            results.append(
                {"collective": name, "format": format, "bytes": x.nbytes, "time_us": time_us}
                | {"baseline_us": baseline, "wire_bytes": wire_bytes}
            )
    if dist.get_rank() == 0:
        options.report.write_text(json.dumps({"results": results}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--bytes", type=int, default=64 << 20)
    parser.add_argument("--many", action="store_true", help="time many small calls instead")
    parser.add_argument("-n", dest="rounds", type=int, default=3)
    parser.add_argument("-J", dest="report", type=Path, required=True)
    options = parser.parse_args()
    run_ranks(options.ranks, partial(compare, options, multiprocessing.Barrier(options.ranks)))


if __name__ == "__main__":
    main()
