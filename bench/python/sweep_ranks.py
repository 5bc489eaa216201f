"""The Python part of bench/sweep/sweep.py: each collective and format against stock Gloo."""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

import torch
import torch.distributed as dist
from launch import run_ranks
from speed import median_times

import qccl

FORMATS = ["exact", *qccl.formats(), "auto"]


def collectives(api: ModuleType, x: torch.Tensor, y: torch.Tensor) -> dict[str, Callable]:
    """`x` and `y` are the larger buffers."""
    parts_of_x, parts_of_y = (list(each.chunk(dist.get_world_size())) for each in (x, y))
    return {
        "all_reduce": partial(api.all_reduce, y),
        "reduce": partial(api.reduce, y, 0),
        "broadcast": partial(api.broadcast, y, 0),
        "all_gather": partial(api.all_gather, parts_of_y, parts_of_x[0]),
        "reduce_scatter": partial(api.reduce_scatter, parts_of_y[0], parts_of_x),
        "all_to_all": partial(api.all_to_all_single, y, x),
    }


def cases() -> list[tuple[torch.dtype, int, list[str]]]:
    sizes = [(torch.float32, 6 * 8**power, ["exact", "int8"]) for power in range(8)]
    floats = (torch.float32, torch.float16, torch.bfloat16)
    others = (torch.float64, torch.int8, torch.uint8, torch.int32, torch.int64)
    return (
        sizes
        + [(dtype, 375_000, FORMATS) for dtype in floats]
        + [(dtype, 375_000, ["exact"]) for dtype in others]
    )


def sweep(rounds: int, report: Path) -> None:
    gloo = dist.new_group(backend="gloo")
    results = []
    for dtype, count, formats in cases():
        # Zeros stay finite however often they are summed in place, and cost the codec the same.
        x, y = torch.zeros(2, count, dtype=dtype)
        stock, ours = collectives(dist, x, y), collectives(qccl, x, y)
        for name in stock:
            calls = {"gloo": partial(stock[name], group=gloo)}
            calls |= {format: partial(ours[name], format=format) for format in formats}
            times = median_times(calls, rounds)
            shared = {"collective": name, "type": str(dtype), "bytes": x.nbytes}
            shared["baseline_us"] = 1e6 * times["gloo"]
            results += [shared | {"format": f, "time_us": 1e6 * times[f]} for f in formats]
    if dist.get_rank() == 0:
        report.write_text(json.dumps({"ranks": 2, "results": results}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", dest="rounds", type=int, default=9)
    parser.add_argument("-J", dest="report", type=Path, required=True)
    options = parser.parse_args()
    run_ranks(2, partial(sweep, options.rounds, options.report))


if __name__ == "__main__":
    main()
