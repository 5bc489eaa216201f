"""Fine-tunes all of distilgpt2 on two ranks with each method, and compares the validation losses.

The text is Python's language reference. It needs transformers, and downloads the model from Hugging
Face. Runs that the results file already has are not repeated.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from runs import METHODS_HELP, collect, parallelize, print_table
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import qccl

MODEL, RANKS, TOKENS, STEPS, RATE, HELD_OUT = "distilbert/distilgpt2", 2, 32, 100, 1e-4, 32


def windows(text: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """This rank's share of `count` random windows for each rank."""
    starts = torch.randint(len(text) - TOKENS, (RANKS, count, 1), generator=generator)
    return text[starts[dist.get_rank()] + torch.arange(TOKENS)]


def train(method: str, seed: int) -> list[float]:
    # Some topics have the same text. Every tenth of the others is for validation.
    texts, tokenizer = list(dict.fromkeys(topics.values())), AutoTokenizer.from_pretrained(MODEL)
    training, validation = (
        torch.tensor(tokenizer("\n".join(part), verbose=False).input_ids)
        for part in ([text for i, text in enumerate(texts) if i % 10], texts[::10])
    )
    # With no dropout, runs of one seed differ only by their method.
    module = AutoModelForCausalLM.from_pretrained(MODEL, use_cache=False).eval()
    model = parallelize(module, method, module.transformer.h)
    optimizer = torch.optim.AdamW(model.parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
    order = torch.Generator().manual_seed(seed)
    qccl.reset_stats()
    for _ in range(STEPS):
        optimizer.zero_grad()
        batch = windows(training, 1, order)
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        schedule.step()

    with torch.no_grad():
        batch = windows(validation, HELD_OUT, torch.Generator().manual_seed(1000))
        loss = module(batch, labels=batch).loss
    dist.all_reduce(loss, dist.ReduceOp.AVG)
    return [loss.item()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file with a line of JSON for each run")
    parser.add_argument("--methods", nargs="+", default=["int8", "int4"], help=METHODS_HELP)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    options = parser.parse_args()
    methods = list(dict.fromkeys(["exact", *options.methods]))
    print_table(collect(options.results, RANKS, methods, options.seeds, train))


if __name__ == "__main__":
    main()
