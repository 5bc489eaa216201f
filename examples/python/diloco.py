"""DiLoCo: ranks train alone, and now and then average how far they have moved, in 2 bits a value.

torchrun --standalone --nproc-per-node 2 diloco.py [FORMAT...]

The model predicts each byte of Python's language reference from the eight before it.
"""

import sys
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import qccl

CONTEXT, OUTER_STEPS, INNER_STEPS = 8, 40, 15

text = torch.tensor(list("".join(topics.values()).encode("ascii", "ignore")))
training, validation = text.tensor_split([len(text) * 9 // 10])


def loss_on(model: nn.Module, text: torch.Tensor, count: int) -> torch.Tensor:
    windows = text[torch.randint(len(text) - CONTEXT, (count, 1)) + torch.arange(CONTEXT + 1)]
    return nn.functional.cross_entropy(model(windows[:, :-1]), windows[:, -1])


def train(format: str) -> float:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(128, 16),
        nn.Flatten(),
        nn.Linear(16 * CONTEXT, 128),
        nn.GELU(),
        nn.Linear(128, 128),
    )
    shared = parameters_to_vector(model.parameters()).detach()
    inner = torch.optim.AdamW(model.parameters(), 1e-2, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(inner, 1, 0, OUTER_STEPS)
    outer = torch.optim.SGD([shared], 0.7, momentum=0.6, nesterov=True)
    feedback = qccl.ErrorFeedback()  # What one outer step drops, the next makes up for.

    torch.manual_seed(1 + dist.get_rank())
    for _ in range(OUTER_STEPS):
        for _ in range(INNER_STEPS):
            inner.zero_grad()
            loss_on(model, training, 64).backward()
            inner.step()
        schedule.step()
        shared.grad = shared - parameters_to_vector(model.parameters()).detach()
        qccl.all_reduce(shared.grad, dist.ReduceOp.AVG, format=format, feedback=feedback)
        outer.step()
        vector_to_parameters(shared.clone(), model.parameters())

    torch.manual_seed(0)
    return loss_on(model, validation, 20_000).item()


dist.init_process_group("qccl")
for format in sys.argv[1:] or ["exact", "int2"]:
    qccl.reset_stats()
    loss, sent = train(format), sum(total["wire_bytes"] for total in qccl.stats().values())
    if dist.get_rank() == 0:
        print(f"{format}: validation loss {loss:.4f}, {sent:,} bytes sent")
dist.destroy_process_group()
