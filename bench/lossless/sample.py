"""Takes samples of a real model's tensors, for `qccl-perf --input` and the benchmarks here.

pip install transformers
python sample.py DIRECTORY [VALUES]

It writes weights.npy, gradients.npy and autocast_gradients.npy, in float32 with a row for each of
two ranks. The model is Hugging Face's SmolLM2-135M-Instruct (Apache-2.0), and each rank's text is
a different part of qccl's licence. The autocast_gradients.npy beside this file has 65,536 values a
row, and is what the demo sends.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS, TOKENS, RUN = 6, 64, 4096


def runs_of(tensors: Iterable[Tensor], values: int) -> Tensor:
    """Evenly spaced runs, which keep the way that the scale varies along a tensor."""
    flat = torch.cat([tensor.detach().flatten() for tensor in tensors])
    starts = torch.linspace(0, len(flat) - RUN, values // RUN).long()
    return torch.cat([flat[start : start + RUN] for start in starts])


def main() -> None:
    directory, values = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 1 << 18
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32).requires_grad_(False)
    parameters = list(model.model.layers[-LAYERS:].requires_grad_(True).parameters())
    text = " ".join((Path(__file__).parents[2] / "LICENSE").read_text().split())
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids
    np.save(directory / "weights.npy", runs_of(parameters, values)[None])
    for name, autocast in (("gradients", False), ("autocast_gradients", True)):
        rows = []
        for batch in tokens.split(TOKENS, 1)[1:3]:
            with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                loss = model(batch, labels=batch).loss
            rows.append(runs_of(torch.autograd.grad(loss, parameters), values))
        np.save(directory / f"{name}.npy", torch.stack(rows))


if __name__ == "__main__":
    main()
