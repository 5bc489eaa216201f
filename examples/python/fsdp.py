"""FSDP2 with compressed gradients.

torchrun --standalone --nproc-per-node 2 fsdp.py [FORMAT]
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import qccl

format = sys.argv[1] if len(sys.argv) > 1 else "int8"
device = torch.device("cpu")
if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)

dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
torch.manual_seed(0)
teacher = nn.Linear(64, 16, device=device).requires_grad_(False)
model = nn.Sequential(nn.Linear(64, 512), nn.GELU(), nn.Linear(512, 16))
mesh = init_device_mesh(device.type, (dist.get_world_size(),))
for module in (model[0], model[2], model):
    fully_shard(module, mesh=mesh)
qccl.compress(model, format)  # The one added line. Parameters still travel exact.

optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
torch.manual_seed(1 + dist.get_rank())
for step in range(101):
    x = torch.randn(64, 64, device=device)
    loss = nn.functional.mse_loss(model(x), teacher(x))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 25 == 0 and dist.get_rank() == 0:
        print(f"step {step:3}: loss {loss.item():.4f}")

if dist.get_rank() == 0:
    for name, total in qccl.stats().items():
        print(f"{name}: {total['logical_bytes']:,} bytes of tensors, {total['wire_bytes']:,} sent")
dist.destroy_process_group()
