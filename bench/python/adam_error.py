"""Measures the error in SmolLM2-135M's gradients as Adam sees it, with and without equalizing.

Four ranks take four steps of 256 tokens each. Every value of the last step's average is divided by
its own RMS over the steps, as Adam's update would be. It needs transformers, and downloads the
model from Hugging Face.
"""

import argparse
from functools import partial
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from launch import run_ranks
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

import qccl

MODEL, LAYERS = "HuggingFaceTB/SmolLM2-135M-Instruct", (2, 15, 28)
RANKS, STEPS, TOKENS = 4, 4, 256


class Replay(nn.Module):
    """Its gradients are its inputs."""

    def __init__(self, like: list[Tensor]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(map(torch.zeros_like, like))

    def forward(self, gradients: list[Tensor]) -> Tensor:
        return torch.stack(
            [(w * g).sum() for w, g in zip(self.weights, gradients, strict=True)]
        ).sum()


def own_gradients(autocast: bool) -> list[list[Tensor]]:
    """For each step."""
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
    chosen = [p.requires_grad_() for i in LAYERS for p in model.model.layers[i].parameters()]
    tokens = AutoTokenizer.from_pretrained(MODEL)("\n".join(topics.values()), verbose=False)
    text, order = torch.tensor(tokens.input_ids), torch.Generator().manual_seed(0)
    steps = []
    for starts in torch.randint(len(text) - TOKENS, (STEPS, RANKS), generator=order):
        batch = text[starts[dist.get_rank()] + torch.arange(TOKENS)][None]
        with torch.autocast("cpu", enabled=autocast):
            loss = model(batch, labels=batch).loss
        steps.append(list(torch.autograd.grad(loss, chosen)))
    return steps


def plain_average(gradients: list[Tensor], format: str) -> Tensor:
    flat = nn.utils.parameters_to_vector(gradients)
    qccl.all_reduce(flat, dist.ReduceOp.AVG, format=format)
    return flat


def compressed_average(steps: list[list[Tensor]], format: str) -> Tensor:
    # Looking for unused parameters keeps DDP from regrouping its buckets, so the scales are older.
    model = DistributedDataParallel(Replay(steps[0]), find_unused_parameters=True)
    qccl.compress(model, format)
    for gradients in steps:
        model.zero_grad()
        model(gradients).backward()
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])


def report(steps: list[list[Tensor]], formats: list[str]) -> None:
    means = torch.stack([plain_average(gradients, "exact") for gradients in steps])
    truth, rms = means[-1], means.square().mean(0).sqrt().clamp_min(1e-30)
    for format in formats:
        plain, equalized = (
            (((average - truth) / rms).double().norm() / (truth / rms).double().norm()).item()
            for average in (plain_average(steps[-1], format), compressed_average(steps, format))
        )
        if dist.get_rank() == 0:
            print(
                f"{format:<6} plain {plain:.4f}, compress {equalized:.4f}: {equalized / plain:.2f}x"
            )


def measure(options: argparse.Namespace) -> None:
    report(own_gradients(options.autocast), options.format)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", nargs="+", default=["int8", "fp8", "int4"])
    parser.add_argument("--autocast", action="store_true", help="slow on a CPU that lacks bf16")
    run_ranks(RANKS, partial(measure, parser.parse_args()))


if __name__ == "__main__":
    main()
