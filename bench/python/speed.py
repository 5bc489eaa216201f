"""Times the qccl backend against stock Gloo, in turn, on ranks of this machine.

tools/shaped-link 1gbit python bench/python/speed.py all_reduce
tools/shaped-link 1gbit python bench/python/speed.py ddp
tools/shaped-link 1gbit python bench/python/speed.py fsdp
python bench/python/speed.py ddp --gpu
tools/shaped-link 1gbit python bench/python/speed.py ddp --autocast --format none int8
tools/shaped-link none python bench/python/speed.py exact
tools/shaped-link none python bench/python/speed.py pending
"""

import argparse
import os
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
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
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
            if not torch.cuda.is_initialized():
                notes.append(bytes_ratio(calls[name]))
        say(f"{name:<14}{1000 * seconds:8.1f} ms  {', '.join(notes)}")


def all_reduce(options: argparse.Namespace) -> None:
    x, gloo = torch.randn(VALUES), dist.new_group(backend="gloo")
    calls = {"gloo": partial(dist.all_reduce, x, group=gloo)}
    calls |= {format: partial(qccl.all_reduce, x, format=format) for format in options.format}
    compare(calls, options.format, options.rounds)


def training_step(model: nn.Module, options: argparse.Namespace) -> Callable:
    """Forward, backward and SGD, on one sample a rank."""
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    x = torch.randn(1, 1024, device=device_of(model))

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(x.device.type, torch.bfloat16, enabled=options.autocast):
            loss = model(x).sum()
        loss.backward()
        optimizer.step()
        if x.is_cuda:
            torch.cuda.synchronize()

    step()  # DDP has one bucket in its first step.
    return step


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def take_a_gpu() -> torch.device:
    if torch.cuda.device_count() < dist.get_world_size():
        # NCCL lets ranks share a GPU if it takes them for separate hosts.
        os.environ.update(
            NCCL_HOSTID=str(dist.get_rank()), NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1"
        )
    torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
    return torch.device("cuda", torch.cuda.current_device())


def compare_steps(wrap: Callable, options: argparse.Namespace, hook: bool = False) -> None:
    """Each format on the backend "qccl", and as the one added line of a job on Gloo or NCCL."""
    device, backend = (take_a_gpu(), "nccl") if options.gpu else ("cpu", "gloo")
    stock = dist.new_group(backend=backend)

    def model_on(group: dist.ProcessGroup) -> nn.Module:
        layers = (nn.Linear(1024, 1024, bias=False, device=device) for _ in range(VALUES >> 20))
        return wrap(nn.Sequential(*layers), group)

    models = {backend: model_on(stock)}
    if hook:
        models["fp16 hook"] = model_on(stock)
        models["fp16 hook"].register_comm_hook(stock, fp16_compress_hook)
    baselines = len(models)
    for format in options.format:
        models[format] = model_on(dist.group.WORLD)
        if format != "none":
            models[f"{format} on {backend}"] = model_on(stock)
            for name in (format, f"{format} on {backend}"):
                qccl.compress(models[name], format)
    steps = {name: training_step(model, options) for name, model in models.items()}
    compare(steps, list(models)[baselines:], options.rounds)


def ddp(options: argparse.Namespace) -> None:
    def wrap(model: nn.Module, group: dist.ProcessGroup) -> nn.Module:
        return DistributedDataParallel(model, process_group=group)

    compare_steps(wrap, options, hook=True)


def fsdp(options: argparse.Namespace) -> None:
    def wrap(model: nn.Module, group: dist.ProcessGroup) -> nn.Module:
        mesh = DeviceMesh.from_group(group, device_of(model).type)
        for module in (*model.children(), model):
            fully_shard(module, mesh=mesh)
        return model

    compare_steps(wrap, options)


def fsdp1(options: argparse.Namespace) -> None:
    def wrap(model: nn.Module, group: dist.ProcessGroup) -> nn.Module:
        policy, device = ModuleWrapPolicy([nn.Linear]), device_of(model)
        return FullyShardedDataParallel(model, group, auto_wrap_policy=policy, device_id=device)

    compare_steps(wrap, options)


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
    benchmarks = {
        function.__name__: function for function in (all_reduce, ddp, fsdp, fsdp1, exact, pending)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--format", nargs="+", default=["int8"], help="`none` leaves out compress")
    parser.add_argument("--autocast", action="store_true", help="for a training step")
    parser.add_argument("--gpu", action="store_true", help="likewise, beside NCCL")
    parser.add_argument(
        "--collective", nargs="+", choices=EXACT, default=["all_reduce"], help="for exact"
    )
    options = parser.parse_args()
    run_ranks(options.ranks, partial(benchmarks[options.benchmark], options))


if __name__ == "__main__":
    main()
