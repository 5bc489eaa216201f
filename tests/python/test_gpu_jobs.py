"""`compress` on a job that stays on NCCL, so that two groups' communicators share each GPU. With no
GPU, the job is on Gloo and the gradients take the route "stand-in": see gpus.py."""

import contextlib
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from gpus import HOST, NCCL, SEPARATE_HOSTS, delay, device_of, gloo_that_connects_on_use
from ranks import Ranks, relative_error, sample
from test_ddp import ERRORS, perceptron
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import qccl


def sharded(model, device):
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    return model


def replicated(model, device):
    # The search makes a call on the job's group behind the last bucket.
    return DistributedDataParallel(model, bucket_cap_mb=0.05, find_unused_parameters=True)


def gradients(model, x):
    """The job's own calls are under way before, among and after those of the gradients."""
    model.zero_grad()
    counts, works = torch.ones(3, 1 << 16, device=x.device), []

    def count(_=None):
        works.append(dist.all_reduce(counts[len(works)], async_op=True))

    delay(x.device, 10 * dist.get_rank())
    count()
    x = x.clone().requires_grad_()
    x.register_hook(count)
    model(x).square().mean().backward()
    count()
    for work in works:
        work.wait()
    assert (counts == dist.get_world_size()).all()
    parts = (getattr(p.grad, "to_local", lambda p=p: p.grad)() for p in model.parameters())
    return torch.cat([part.flatten() for part in parts]).cpu()


def train(rank, size, route, store):
    device = device_of(route)
    dist.destroy_process_group()
    job = {"backend": "nccl", "device_id": device} if route == "nccl" else {"backend": "gloo"}
    dist.init_process_group(**job, init_method=f"file://{store}", rank=rank, world_size=size)
    most, least = ERRORS["int8"]
    for wrap in (replicated, sharded)[: 1 if route == "host" else 2]:
        ours, theirs = (wrap(perceptron().to(device), device) for _ in range(2))
        qccl.compress(ours, "int8")
        for step in range(4):
            x = sample(10 * step + rank, (8, 64)).to(device)
            assert least < relative_error(gradients(ours, x), gradients(theirs, x)) < most
    dist.destroy_process_group()


def train_on(rank, size, route, store):
    connect = qccl._backend.connect

    def standing_in(group, options, make_stock, device):
        return connect(group, options, gloo_that_connects_on_use, torch.device("cpu"))

    replaced = patch.object(qccl._backend, "connect", standing_in)
    with replaced if route == "stand-in" else contextlib.nullcontext():
        train(rank, size, route, store)


@pytest.mark.parametrize(
    ("route", "queues"),
    [
        pytest.param("nccl", "8", marks=NCCL.marks),
        # Then kernels start in the order of their launch, and ranks that differed on it would hang.
        pytest.param("nccl", "1", marks=NCCL.marks),
        pytest.param("host", "8", marks=HOST.marks),
        ("stand-in", "8"),
    ],
)
def test_the_one_added_line(tmp_path, route, queues):
    with Ranks(2, CUDA_DEVICE_MAX_CONNECTIONS=queues, **SEPARATE_HOSTS) as ranks:
        ranks.run(train_on, route=route, store=tmp_path / "store")
        ranks.start_exit()
        for process in ranks.processes:
            process.join(60)
            assert process.exitcode == 0
