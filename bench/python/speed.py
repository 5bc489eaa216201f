"""Times the qccl backend against stock Gloo, in turn, on ranks of this machine.

tools/shaped-link 1gbit python bench/python/speed.py all_reduce
tools/shaped-link 1gbit python bench/python/speed.py ddp
tools/shaped-link 1gbit python bench/python/speed.py ddp --autocast --format none int8
tools/shaped-link none python bench/python/speed.py exact
tools/shaped-link none python bench/python/speed.py pending
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from launch import run_ranks
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.nn.parallel import DistributedDataParallel

import qccl

VALUES = 16 << 20  # 64 MiB of float32.


def say(text: str) -> None:
    if dist.get_rank() == 0:
        print(text, flush=True)


def median_times(calls: dict[str, Callable], rounds: int, repeats: int = 1) -> dict[str, float]:
    """Seconds a call on the slowest rank, after a round to warm up."""
    times = torch.zeros(rounds + 1, len(calls), dtype=torch.float64)
    for row in times:
        for column, call in enumerate(calls.values()):
            dist.barrier()
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            row[column] = (time.perf_counter() - start) / repeats
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return dict(zip(calls, map(statistics.median, times[1:].t().tolist()), strict=True))


def kernel_bytes() -> int:
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.split()[0] == "lo:")


def bytes_ratio(call: Callable) -> str:
    """What the kernel saw on loopback, which must carry nothing else, against qccl.stats()."""
    dist.barrier()
    qccl.reset_stats()
    before = kernel_bytes()
    call()
    counted = torch.tensor(sum(counters["wire_bytes"] for counters in qccl.stats().values()))
    dist.all_reduce(counted)
    return f"kernel bytes / stats {(kernel_bytes() - before) / int(counted):.3f}"


def compare(calls: dict[str, Callable], formats: list[str], rounds: int) -> None:
    times = median_times(calls, rounds)
    baselines = [name for name in calls if name not in formats]
    for name, seconds in times.items():
        notes = []
        if name in formats:
            notes = [f"{times[other] / seconds:.2f}x {other}" for other in baselines]
            notes.append(bytes_ratio(calls[name]))
        say(f"{name:<10}{1000 * seconds:8.1f} ms  {', '.join(notes)}")


def all_reduce(options: argparse.Namespace) -> None:
    x, gloo = torch.randn(VALUES), dist.new_group(backend="gloo")
    calls = {"gloo": partial(dist.all_reduce, x, group=gloo)}
    calls |= {format: partial(qccl.all_reduce, x, format=format) for format in options.format}
    compare(calls, options.format, options.rounds)


def ddp(options: argparse.Namespace) -> None:
    """A whole step: forward, backward and SGD, on one sample a rank."""

    def step_of(group: dist.ProcessGroup | None, attach: Callable) -> Callable:
        layers = (nn.Linear(1024, 1024, bias=False) for _ in range(VALUES >> 20))
        model = DistributedDataParallel(nn.Sequential(*layers), process_group=group)
        attach(model)
        optimizer, x = torch.optim.SGD(model.parameters(), 1e-3), torch.randn(1, 1024)

        def step() -> None:
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, enabled=options.autocast):
                loss = model(x).sum()
            loss.backward()
            optimizer.step()

        step()  # DDP has one bucket in its first step.
        return step

    gloo = dist.new_group(backend="gloo")
    calls = {
        "gloo": step_of(gloo, lambda model: None),
        "fp16 hook": step_of(
            gloo, lambda model: model.register_comm_hook(gloo, fp16_compress_hook)
        ),
    }
    for name in options.format:
        attach = partial(qccl.compress, format=name) if name != "none" else lambda model: None
        calls[name] = step_of(None, attach)
    compare(calls, options.format, options.rounds)


def send_back_and_forth(x: torch.Tensor, group: dist.ProcessGroup | None) -> None:
    if (rank := dist.get_rank()) < 2:
        for transfer in (dist.send, dist.recv)[:: 1 - 2 * rank]:
            transfer(x, 1 - rank, group)


EXACT: dict[str, Callable] = {
    "all_reduce": lambda x, parts, group: dist.all_reduce(x, group=group),
    "async": lambda x, parts, group: dist.all_reduce(x, group=group, async_op=True).wait(),
    "all_gather": lambda x, parts, group: dist.all_gather(parts, x, group),
    "reduce_scatter": lambda x, parts, group: dist.reduce_scatter(x, parts, group=group),
    "broadcast": lambda x, parts, group: dist.broadcast(x, 0, group),
    "send": lambda x, parts, group: send_back_and_forth(x, group),
}


def exact(options: argparse.Namespace) -> None:
    gloo = dist.new_group(backend="gloo")
    for name in options.collective:
        say(f"{name}\n{'bytes':>10}{'gloo us':>12}{'qccl us':>12}{'ratio':>8}")
        for count in (4**power for power in range(13)):
            x, parts = torch.zeros(count), list(torch.zeros(dist.get_world_size(), count))
            groups = {"gloo": gloo, "qccl": None}
            calls = {key: partial(EXACT[name], x, parts, group) for key, group in groups.items()}
            repeats = max(1, min(20, (1 << 18) // count))
            theirs, ours = median_times(calls, options.rounds, repeats).values()
            say(f"{x.nbytes:>10}{1e6 * theirs:>12.0f}{1e6 * ours:>12.0f}{ours / theirs:>8.2f}")


def receive_past_pending(count: int, group: dist.ProcessGroup | None) -> None:
    """`count` receives of one tag stay pending while as many messages of another arrive."""
    x = torch.zeros(2, count, 1)
    if dist.get_rank() == 0:
        works = [dist.irecv(each, 1, group, tag) for tag in (0, 1) for each in x[tag]]
    elif dist.get_rank() == 1:
        works = [dist.isend(each, 0, group, tag) for tag in (1, 0) for each in x[tag]]
    else:
        return
    for work in works:
        work.wait()


def pending(options: argparse.Namespace) -> None:
    groups = {"gloo": dist.new_group(backend="gloo"), "qccl": None}
    say(f"{'pending':>10}{'gloo us':>12}{'qccl us':>12}  a message")
    for count in (1_000, 10_000, 100_000):
        calls = {key: partial(receive_past_pending, count, group) for key, group in groups.items()}
        theirs, ours = median_times(calls, options.rounds).values()
        say(f"{count:>10}{5e5 * theirs / count:>12.1f}{5e5 * ours / count:>12.1f}")


def main() -> None:
    benchmarks = {function.__name__: function for function in (all_reduce, ddp, exact, pending)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--format", nargs="+", default=["int8"], help="`none` is ddp as it is")
    parser.add_argument("--autocast", action="store_true", help="for ddp")
    parser.add_argument(
        "--collective", nargs="+", choices=EXACT, default=["all_reduce"], help="for exact"
    )
    options = parser.parse_args()
    run_ranks(options.ranks, partial(benchmarks[options.benchmark], options))


if __name__ == "__main__":
    main()
