"""DDP with error feedback under `torchrun --max-restarts 1`. One rank dies halfway."""

import os
from pathlib import Path

import task
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.parallel import DistributedDataParallel

import qccl

dist.init_process_group("qccl")
model = DistributedDataParallel(task.model())
optimizer, steps = task.optimizer(model), torch.tensor(0)
compression = qccl.compress(model, "int8", error_feedback=True)


def state() -> dict:
    weights, moments = get_state_dict(model, optimizer)
    residuals = {f"compression{dist.get_rank()}": compression}  # Each rank has its own.
    return {"model": weights, "optimizer": moments, "steps": steps, **residuals}


if Path("checkpoint/.metadata").exists():
    dcp.load(saved := state(), checkpoint_id="checkpoint")
    set_state_dict(
        model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"]
    )

while steps < task.STEPS:
    task.step(model, optimizer)
    steps += 1
    if steps == task.STEPS // 2:
        dcp.save(state(), checkpoint_id="checkpoint")
        if task.RANK == 1:
            os._exit(1)
task.report(model)
dist.destroy_process_group()
