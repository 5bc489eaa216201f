"""Tensor parallelism, whose activations and their gradients travel compressed."""

import task
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import qccl

dist.init_process_group("gloo")
model = task.model()
plan = {"intermediate.dense": ColwiseParallel(), "output.dense": RowwiseParallel()}

mesh = init_device_mesh(
    "cpu", (task.RANKS,), mesh_dim_names=("tp",), backend_override={"tp": qccl.Options("int8")}
)
for layer in model.bert.encoder.layer:
    parallelize_module(layer, mesh, plan)

optimizer = task.optimizer(model)
for _ in range(task.STEPS):
    task.step(model, optimizer, task.batch)
task.report(model)
dist.destroy_process_group()
