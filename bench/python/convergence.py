"""Trains a small GPT on four ranks with each method, and compares the validation losses.

The text is the source of Python's standard library, as bytes. Runs that the results file already
has are not repeated. The plot needs matplotlib.
"""

import argparse
import math
import sysconfig
from functools import cache
from pathlib import Path

import torch
import torch.distributed as dist
from runs import METHODS_HELP, Run, collect, gap, megabytes, parallelize, print_table
from torch import Tensor, nn

import qccl

RANKS, BATCH, CONTEXT, WIDTH, HEADS, LAYERS = 4, 4, 64, 128, 4, 2
STEPS, WARM_UP, EVALUATE_EVERY, RATE = 600, 40, 50, 2e-3
FORMATS, HOOKS = ["int8", "int4", "int3", "int2"], ["fp16-hook", "powersgd-16", "powersgd-4"]
METHODS = [*FORMATS, "int4+feedback", "int2+feedback", "fsdp-int4", *HOOKS]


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


@cache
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


def train(method: str, seed: int) -> list[float]:
    training, validation = corpus()
    held_out = windows(validation, 64, torch.Generator().manual_seed(1000))
    torch.manual_seed(seed)
    module, order = Gpt(), torch.Generator().manual_seed(seed)
    model = parallelize(module, method, module.layers[:LAYERS])
    optimizer = torch.optim.AdamW(model.parameters(), RATE, betas=(0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate_factor)

    losses = []
    qccl.reset_stats()
    for step in range(1, STEPS + 1):
        optimizer.zero_grad()
        model(windows(training, BATCH, order)).backward()
        optimizer.step()
        schedule.step()
        if step % EVALUATE_EVERY == 0:
            with torch.no_grad():
                loss = module(held_out)
            dist.all_reduce(loss, dist.ReduceOp.AVG)
            losses.append(loss.item())
    return losses


def plot(results: dict[str, list[Run]], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    by_step, by_bytes = figure.subplots(1, 2)
    steps = range(EVALUATE_EVERY, STEPS + 1, EVALUATE_EVERY)
    for method, runs in results.items():
        # FSDP2 sends parameters too, so its bytes do not compare.
        if method.startswith("fsdp-"):
            continue
        hook = method.startswith(("fp16-hook", "powersgd-"))
        curve = torch.tensor([run["losses"] for run in runs]).mean(0)
        (line,) = by_step.plot(steps, curve, "--" if hook else "-", linewidth=1, label=method)
        # A hook's bytes are those that it would send on PyTorch's own backends.
        sent = megabytes(runs) + (megabytes(runs, "saved_bytes") if hook else 0)
        mean, error = gap(runs, results["exact"])
        by_bytes.errorbar(sent, mean, error, fmt="s" if hook else "o", color=line.get_color())
    by_step.set(xlabel="step", ylabel="validation loss (nats a byte)", title="Mean of the seeds")
    by_bytes.set(xlabel="MB sent by a rank", ylabel="final loss above exact (%)", xscale="log")
    by_bytes.set_title("Mean and standard error")
    by_bytes.grid(alpha=0.3, which="both")
    figure.legend(loc="outside right center")
    figure.savefig(file, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file with a line of JSON for each run")
    parser.add_argument("--methods", nargs="+", default=METHODS, help=METHODS_HELP)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    parser.add_argument("--plot", type=Path, help="an image to write")
    options = parser.parse_args()

    methods = list(dict.fromkeys(["exact", *options.methods]))
    results = collect(options.results, RANKS, methods, options.seeds, train)
    print_table(results)
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
