"""Pipeline parallelism: each rank holds some layers, and activations and their gradients pass
between the ranks in 8 bits a value.

torchrun --standalone --nproc-per-node 2 pipeline.py [FORMAT...]

The model predicts each byte of Python's language reference from the eight before it.
"""

import sys
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

import qccl

CONTEXT, WIDTH, STEPS, MICROBATCHES, MICROBATCH = 8, 128, 200, 4, 64

text = torch.tensor(list("".join(topics.values()).encode("ascii", "ignore")))
training, validation = text.tensor_split([len(text) * 9 // 10])


def batch_of(text: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    windows = text[torch.randint(len(text) - CONTEXT, (count, 1)) + torch.arange(CONTEXT + 1)]
    return windows[:, :-1].contiguous(), windows[:, -1].contiguous()


def train(format: str) -> float:
    """Returns the validation loss, on the last rank."""
    rank, stages = dist.get_rank(), dist.get_world_size()
    first, last = rank == 0, rank == stages - 1
    torch.manual_seed(rank)
    layers = nn.Sequential(
        *([nn.Embedding(128, WIDTH // CONTEXT), nn.Flatten()] if first else []),
        nn.Linear(WIDTH, WIDTH),
        nn.GELU(),
        *([nn.Linear(WIDTH, 128)] if last else []),
    )

    # All that a pipeline needs of qccl: the sends of this group are compressed.
    group = dist.new_group(pg_options=qccl.Options(format=format))
    stage = PipelineStage(layers, rank, stages, torch.device("cpu"), group=group)
    schedule = Schedule1F1B(stage, max(MICROBATCHES, stages), nn.functional.cross_entropy)
    optimizer = torch.optim.AdamW(layers.parameters(), 1e-2, fused=True)
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)

    torch.manual_seed(0)  # All ranks draw the same batches.
    for _ in range(STEPS):
        inputs, targets = batch_of(training, max(MICROBATCHES, stages) * MICROBATCH)
        optimizer.zero_grad()
        schedule.step(*([inputs] if first else []), target=targets if last else None)
        optimizer.step()
        decay.step()

    # Outside a schedule, qccl.send and qccl.recv take the group's format, or name one.
    inputs, targets = batch_of(validation, 20_000)
    with torch.no_grad():
        if not first:
            inputs = torch.empty(len(targets), WIDTH)
            qccl.recv(inputs, rank - 1, format=format)
        if last:
            return nn.functional.cross_entropy(layers(inputs), targets).item()
        qccl.send(layers(inputs), rank + 1, format=format)
    return float("nan")


dist.init_process_group("qccl")
for format in sys.argv[1:] or ["exact", "int8"]:
    qccl.reset_stats()
    loss, sent = train(format), sum(total["wire_bytes"] for total in qccl.stats().values())
    if dist.get_rank() == dist.get_world_size() - 1:
        print(f"{format}: validation loss {loss:.4f}, {sent:,} bytes sent")
dist.destroy_process_group()
