"""What every recipe trains: the first two layers of MiniLM learn to tell Python's code from its
documentation. Each step takes all the lines, so every recipe should end at the same loss.

Run by itself, this trains in one plain process and prints that loss.
"""

import inspect
import os
import pydoc_data.topics

import torch
from torch import nn
from transformers import AutoModelForSequenceClassification, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
STEPS, LEARNING_RATE, LINES, TOKENS = 8, 3e-4, 32, 12
RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def model() -> nn.Module:
    torch.manual_seed(0)
    return AutoModelForSequenceClassification.from_pretrained(
        NAME, num_hidden_layers=2, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0
    )


def optimizer(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), LEARNING_RATE)


def _batch() -> dict[str, torch.Tensor]:
    tokenizer, lines = AutoTokenizer.from_pretrained(NAME), []
    for text in (inspect.getsource(inspect.Signature), pydoc_data.topics.topics["execmodel"]):
        tokens = tokenizer(text.splitlines(), truncation=True, max_length=TOKENS)["input_ids"]
        lines += [line for line in tokens if len(line) == TOKENS][-LINES // 2 :]
    return {"input_ids": torch.tensor(lines), "labels": torch.arange(LINES) // (LINES // 2)}


batch = _batch()
dataset = torch.utils.data.StackDataset(**batch)
# A rank that missed the others' gradients would see only one of the two labels.
share = {name: values.chunk(RANKS)[RANK] for name, values in batch.items()}


def step(model: nn.Module, optimizer: torch.optim.Optimizer, lines: dict = share) -> None:
    optimizer.zero_grad()
    model(**lines).loss.backward()
    optimizer.step()


def report(model: nn.Module) -> None:
    with torch.no_grad():
        print(f"final loss {model(**batch).loss:.5f}", flush=True)


if __name__ == "__main__":
    plain = model()
    adam = optimizer(plain)
    for _ in range(STEPS):
        step(plain, adam)
    report(plain)
