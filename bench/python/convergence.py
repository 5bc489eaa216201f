"""Trains a small GPT on four ranks in each format, and compares the validation losses.

The text is the source of Python's standard library, as bytes. Runs that the results file already
has are not repeated. The plot needs matplotlib.
"""

import argparse
import json
import math
import statistics
import sysconfig
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from launch import run_ranks
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import qccl

RANKS, BATCH, CONTEXT, WIDTH, HEADS, LAYERS = 4, 4, 64, 128, 4, 2
STEPS, WARM_UP, EVALUATE_EVERY, RATE = 600, 40, 50, 2e-3
FORMATS, SEEDS = ["exact", "int8", "int4"], [0, 1, 2]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor) -> Tensor:
        heads = self.mix(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.feed(x)


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        nn.init.normal_(self.tokens.weight, std=0.02)
        blocks = (Block() for _ in range(LAYERS))
        self.layers = nn.Sequential(*blocks, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))

    def forward(self, windows: Tensor) -> Tensor:
        """The loss of predicting each byte from those before it."""
        logits = self.layers(self.tokens(windows[:, :-1]) + self.positions)
        return nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def corpus() -> tuple[Tensor, Tensor]:
    """Every tenth file is for validation."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    parts = bytearray(), bytearray()
    for index, file in enumerate(files):
        parts[index % 10 == 0].extend(file.read_bytes())
    training, validation = (torch.frombuffer(part, dtype=torch.uint8) for part in parts)
    return training, validation


def windows(text: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """This rank's share of `count` random windows for each rank."""
    starts = torch.randint(len(text) - CONTEXT, (RANKS, count, 1), generator=generator)
    return text[starts[dist.get_rank()] + torch.arange(CONTEXT + 1)].long()


def rate_factor(step: int) -> float:
    return min((step + 1) / WARM_UP, (1 + math.cos(math.pi * step / STEPS)) / 2)


def train(format: str, seed: int, file: Path) -> None:
    training, validation = corpus()
    held_out = windows(validation, 64, torch.Generator().manual_seed(1000))
    torch.manual_seed(seed)
    model, order = DistributedDataParallel(Gpt()), torch.Generator().manual_seed(seed)
    qccl.compress(model, format)
    optimizer = torch.optim.AdamW(model.parameters(), RATE, betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate_factor)

    losses = []
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        model(windows(training, BATCH, order)).backward()
        optimizer.step()
        schedule.step()
        if step % EVALUATE_EVERY == 0:
            with torch.no_grad():
                loss = model.module(held_out)
            dist.all_reduce(loss, dist.ReduceOp.AVG)
            losses.append(loss.item())

    if dist.get_rank() == 0:
        run = {"format": format, "seed": seed, "losses": losses, **qccl.stats()[format]}
        with file.open("a") as results:
            print(json.dumps(run), file=results)


def read(file: Path) -> dict[tuple[str, int], dict]:
    lines = file.read_text().splitlines() if file.exists() else []
    return {(run["format"], run["seed"]): run for run in map(json.loads, lines)}


def plot(curves: dict[str, Tensor], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    loss, gap = figure.subplots(1, 2)
    steps = range(EVALUATE_EVERY, STEPS + 1, EVALUATE_EVERY)
    for (format, curve), style in zip(curves.items(), ["-", "--", ":"], strict=False):
        loss.plot(steps, curve.mean(0), style, label=format)
        percent = 100 * (curve / curves["exact"] - 1)
        (line,) = gap.plot(steps, percent.mean(0), style)
        gap.fill_between(steps, *percent.aminmax(dim=0), color=line.get_color(), alpha=0.15)
    loss.set(xlabel="step", ylabel="validation loss (nats a byte)", title="Mean of the seeds")
    gap.set(xlabel="step", ylabel="above exact (%)", title="Mean and range of the seeds")
    loss.legend()
    figure.savefig(file, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file with a line of JSON for each run")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--plot", type=Path, help="an image to write")
    options = parser.parse_args()

    curves = {}
    for format in FORMATS:
        for seed in options.seeds:
            if (format, seed) not in read(options.results):
                run_ranks(RANKS, partial(train, format, seed, options.results))
        runs = [read(options.results)[format, seed] for seed in options.seeds]
        curves[format] = torch.tensor([run["losses"] for run in runs], dtype=torch.float64)
        final, exact = (float(curves[name][:, -1].mean()) for name in (format, "exact"))
        wire = statistics.mean(run["wire_bytes"] for run in runs)
        print(
            f"{format:<6} loss {final:.4f}, {100 * (final / exact - 1):+.3f}% against exact; "
            f"{wire / 1e6:.0f} MB sent by rank 0; "
            f"{sum(run['exact_calls'] for run in runs)} buckets fell back to exact"
        )
    if options.plot:
        plot(curves, options.plot)


if __name__ == "__main__":
    main()
