"""A trainer that updates its samplers after every step, as in reinforcement learning.

torchrun --standalone --nproc-per-node 3 weight_sync.py

Rank 0 trains in fp32, and the others sample from bf16 copies. A small step moves few weights by
enough to change in bf16, so an update sends a small part of the model.
"""

import copy

import torch
import torch.distributed as dist
from torch import nn

import qccl

ACTIONS, PROMPTS = 16, 64

dist.init_process_group("qccl")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(rank)  # The first update replaces whatever the samplers start with.
master = nn.Sequential(nn.Linear(ACTIONS, 512), nn.GELU(), nn.Linear(512, 512), nn.GELU())
master.append(nn.Linear(512, ACTIONS))
optimizer = torch.optim.Adam(master.parameters(), lr=1e-5)
policy = copy.deepcopy(master).bfloat16().requires_grad_(False)
model_bytes = sum(tensor.nbytes for tensor in policy.state_dict().values())

sync = qccl.WeightSync(policy.state_dict(), src=0)
for step in range(101):
    report = sync.update()

    # Each rank samples an action for each of its prompts. Naming the prompt earns a reward.
    prompts = torch.randint(ACTIONS, (PROMPTS,))
    logits = policy(nn.functional.one_hot(prompts, ACTIONS).bfloat16()).float()
    rollouts = torch.stack([prompts, torch.multinomial(logits.softmax(1), 1)[:, 0]])
    gathered = [torch.empty_like(rollouts) for _ in range(size)] if rank == 0 else None
    dist.gather(rollouts, gathered, dst=0)
    if gathered is None:
        continue

    prompts, actions = torch.cat(gathered, 1)
    rewards = (actions == prompts).float()
    logits = master(nn.functional.one_hot(prompts, ACTIONS).float())
    surprise = nn.functional.cross_entropy(logits, actions, reduction="none")
    optimizer.zero_grad()
    (surprise * (rewards - rewards.mean())).mean().backward()
    optimizer.step()
    policy.load_state_dict(master.state_dict())  # In place, so `sync` sees it.
    if step % 25 == 0:
        print(f"step {step:3}: loss {surprise[rewards > 0].mean().item():.3f}, ", end="")
        print(f"sent {report.sent_bytes:,} bytes for a model of {model_bytes:,}")
dist.destroy_process_group()
