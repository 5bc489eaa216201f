"""What the training benchmarks share: methods of averaging gradients, and a file of their runs."""

import json
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch.distributed as dist
from launch import run_ranks
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import qccl

METHODS_HELP = (
    "each a format, FORMAT+feedback, fsdp-FORMAT, or one of PyTorch's hooks: fp16-hook or "
    "powersgd-RANK"
)

Run = dict[str, Any]


def parallelize(model: nn.Module, method: str, blocks: Iterable[nn.Module]) -> nn.Module:
    """Wraps a model for a method. FSDP2 gathers each of the `blocks` by itself."""
    if method.startswith("fsdp-"):
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for module in (*blocks, model):
            fully_shard(module, mesh=mesh, reshard_after_forward=False)
        qccl.compress(model, method.removeprefix("fsdp-"))
        return model
    ddp = DistributedDataParallel(model, gradient_as_bucket_view=True)
    if method == "fp16-hook":
        ddp.register_comm_hook(None, default_hooks.fp16_compress_hook)
    elif method.startswith("powersgd-"):
        rank = int(method.removeprefix("powersgd-"))
        state = powerSGD_hook.PowerSGDState(None, rank, start_powerSGD_iter=2)
        ddp.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    else:
        format, plus, _ = method.partition("+feedback")
        qccl.compress(ddp, format, error_feedback=bool(plus))
    return ddp


def collect(
    file: Path,
    ranks: int,
    methods: Sequence[str],
    seeds: Sequence[int],
    train: Callable[[str, int], list[float]],
) -> dict[str, list[Run]]:
    """Each method's runs, in the order of the seeds. Makes those that the file lacks: `train`
    resets qccl's counters before its first step, and returns the validation losses."""

    def read() -> dict[tuple[str, int], Run]:
        lines = file.read_text().splitlines() if file.exists() else []
        return {(run["method"], run["seed"]): run for run in map(json.loads, lines)}

    def train_missing() -> None:
        for method, seed in missing:
            run = {"method": method, "seed": seed, "losses": train(method, seed)}
            if dist.get_rank() == 0:
                with file.open("a") as results:
                    print(json.dumps(run | {"stats": qccl.stats()}), file=results)

    done = read()
    if missing := [(m, seed) for seed in seeds for m in methods if (m, seed) not in done]:
        run_ranks(ranks, train_missing)
        done = read()
    return {method: [done[method, seed] for seed in seeds] for method in methods}


def gap(runs: Sequence[Run], exact: Sequence[Run]) -> tuple[float, float]:
    """How far the final losses are above those of the same seeds' exact runs: the mean in percent,
    and its standard error."""
    gaps = [100 * (a["losses"][-1] / b["losses"][-1] - 1) for a, b in zip(runs, exact, strict=True)]
    error = statistics.stdev(gaps) / math.sqrt(len(gaps)) if len(gaps) > 1 else math.nan
    return statistics.mean(gaps), error


def megabytes(runs: Sequence[Run], counter: str = "wire_bytes") -> float:
    """Rank 0's, as the mean of the runs."""
    totals = (sum(counters.get(counter, 0) for counters in run["stats"].values()) for run in runs)
    return statistics.mean(totals) / 1e6


def print_table(results: dict[str, list[Run]]) -> None:
    print(f"{'method':<16}{'loss':>8}{'above exact':>20}{'MB sent':>10}")
    for method, runs in results.items():
        loss = statistics.mean(run["losses"][-1] for run in runs)
        mean, error = gap(runs, results["exact"])
        print(f"{method:<16}{loss:>8.4f}{mean:>+10.3f}% ± {error:.3f}%{megabytes(runs):>10.1f}")
