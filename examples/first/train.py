import torch
import torch.distributed as dist
from torch import nn

import qccl

dist.init_process_group("gloo")
torch.manual_seed(0)
teacher = nn.Linear(256, 256).requires_grad_(False)  # What the model is to learn.
model = nn.parallel.DistributedDataParallel(nn.Linear(256, 256))
qccl.compress(model, "int8")  # The one added line.

optimizer = torch.optim.SGD(model.parameters(), lr=2.0)
torch.manual_seed(1 + dist.get_rank())
for step in range(101):
    x = torch.randn(512, 256)
    loss = nn.functional.mse_loss(model(x), teacher(x))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 50 == 0 and dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.2f}")

ranks = dist.get_world_size()
if dist.get_rank() == 0 and ranks > 1:
    int8 = qccl.stats()["int8"]
    plain = int8["logical_bytes"] * 2 * (ranks - 1) / ranks  # What a plain all_reduce sends.
    print(f"sent {plain / int8['wire_bytes']:.1f} times fewer bytes")
dist.destroy_process_group()
