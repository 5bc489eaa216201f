"""FSDP2 with distributed checkpoints. Halfway, a new model takes over from a checkpoint."""

import task
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import qccl

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (task.RANKS,))


def start() -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    model = task.model()
    for module in (*model.bert.encoder.layer, model):
        fully_shard(module, mesh=mesh)
    qccl.compress(model, "int8")
    return model, task.optimizer(model)


model, optimizer = start()
for _ in range(task.STEPS // 2):
    task.step(model, optimizer)

weights, moments = get_state_dict(model, optimizer)
dcp.save({"model": weights, "optimizer": moments}, checkpoint_id="checkpoint")

model, optimizer = start()
weights, moments = get_state_dict(model, optimizer)
dcp.load({"model": weights, "optimizer": moments}, checkpoint_id="checkpoint")
set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)

for _ in range(task.STEPS // 2):
    task.step(model, optimizer)
task.report(model)
dist.destroy_process_group()
