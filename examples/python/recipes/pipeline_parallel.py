"""A pipeline of two stages, whose activations and their gradients travel compressed."""

import task
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

import qccl

dist.init_process_group("gloo")
model, rank, device = task.model(), dist.get_rank(), torch.device("cpu")
first, second = model.bert.encoder.layer
parts = (model.bert.embeddings, first), (second, model.bert.pooler, model.classifier)
part = nn.Sequential(*parts[rank])

group = dist.new_group(backend="qccl", pg_options=qccl.Options("int8"))
stage = PipelineStage(part, rank, 2, device, group=group)
schedule = ScheduleGPipe(stage, n_microbatches=2, loss_fn=nn.functional.cross_entropy)

optimizer = task.optimizer(part)
for _ in range(task.STEPS + 1):  # The last gives the final loss.
    optimizer.zero_grad()
    if rank == 0:
        schedule.step(task.batch["input_ids"])
    else:
        schedule.step(target=task.batch["labels"], losses=(losses := []))
    optimizer.step()
if rank == 1:
    print(f"final loss {torch.stack(losses).mean():.5f}")
dist.destroy_process_group()
