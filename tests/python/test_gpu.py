"""The backend on CUDA tensors, against stock NCCL. Ranks share a GPU if there are too few.

Each test also runs on the CPU against Gloo, so that a machine with no GPU checks the test itself.
"""

import contextlib
import functools

import pytest
import torch
import torch.distributed as dist
from ranks import Ranks, assert_same_everywhere, relative_error, sample
from test_ddp import ERRORS, backward, perceptron
from test_quantized import assert_identical, quantized
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import qccl

needs_gpu = pytest.mark.skipif(torch.cuda.device_count() == 0, reason="there is no GPU")
# NCCL lets ranks share a GPU if it takes them for separate hosts.
SEPARATE_HOSTS = {"NCCL_HOSTID": "{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}


@functools.cache
def groups(route):
    """This rank's device, a qccl group, and a group of PyTorch's own."""
    if route == "cpu":
        return torch.device("cpu"), dist.new_group(), dist.new_group(backend="gloo")
    device = torch.device("cuda", dist.get_rank() % torch.cuda.device_count())
    torch.cuda.set_device(device)
    ours = dist.new_group(pg_options=qccl.Options(gpu=route))
    return device, ours, dist.new_group(backend="nccl")


def delay(device):
    """Keeps the current stream busy, so that work which fails to wait for it runs too early."""
    if device.type == "cuda":
        torch.cuda._sleep(20_000_000)


def another_stream(device):
    if device.type == "cpu":
        return contextlib.nullcontext()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    return torch.cuda.stream(stream)


def qint8_arrives_bit_for_bit(rank, size, route):
    device, group, _ = groups(route)
    for axis in (None, 1):
        mine = quantized(rank, axis=axis).to(device)
        outputs = [mine.clone() for _ in range(size)]
        dist.all_gather(outputs, mine, group)
        for source, output in enumerate(outputs):
            assert output.device == device
            assert_identical(output.cpu(), quantized(source, axis=axis))


def exact_calls_match(rank, size, route):
    device, *both = groups(route)
    results = []
    for group in both:
        x = sample(rank, (size, 50_000), torch.int32).to(device)
        total, part, swapped, passed = x.clone(), x[:1].clone(), x.clone(), x.clone()
        dist.all_reduce(total, group=group)
        dist.reduce_scatter_tensor(part, x, dist.ReduceOp.MAX, group)
        dist.all_to_all_single(swapped, x, group=group)
        send = dist.P2POp(dist.isend, x, (rank + 1) % size, group)
        receive = dist.P2POp(dist.irecv, passed, (rank - 1) % size, group)
        for work in dist.batch_isend_irecv([send, receive]):
            work.wait()
        dist.broadcast(x, 1, group)
        results.append([tensor.cpu() for tensor in (total, part, swapped, passed, x)])
    assert_close(*results, rtol=0, atol=0)


def freed_inputs_are_not_reused_too_early(rank, size, route):
    device, group, _ = groups(route)
    count = 1 << 20
    with another_stream(device):
        for step in range(1, 6):
            output = torch.empty(size, count, device=device)
            delay(device)
            mine = torch.full((1, count), float(step * (rank + 1)), device=device)
            work = qccl.all_gather_into_tensor(output, mine, group, True, format="int8")
            future = work.get_future()
            del mine, work
            for _ in range(4):  # The caching allocator would hand out the input's memory first.
                torch.full((count,), -1.0, device=device)
            with another_stream(device):
                means = future.wait()[0].mean(1).tolist()
            assert means == pytest.approx([step * (r + 1) for r in range(size)], rel=0.01)


def ddp_steps_match(rank, size, route):
    device, group, stock = groups(route)
    for format, (most, least) in ERRORS.items():
        ours, theirs = (
            DistributedDataParallel(perceptron().to(device), process_group=g, bucket_cap_mb=0.05)
            for g in (group, stock)
        )
        qccl.compress(ours, format)
        for step in range(3):
            delay(device)
            x = sample(10 * step + rank, (8, 64)).to(device)
            gradients = backward(ours, x).cpu()
            assert least < relative_error(gradients, backward(theirs, x).cpu()) < most
            assert_same_everywhere(gradients)


def fsdp_steps_match(rank, size, route):
    device, group, stock = groups(route)

    def sharded(group):
        model, mesh = perceptron(), DeviceMesh.from_group(group, device.type)
        for module in (model[0], model[2], model):
            fully_shard(module, mesh=mesh)
        return model

    def gradients(model, x):
        model.zero_grad()
        delay(device)
        model(x).square().mean().backward()
        return torch.cat([p.grad.to_local().flatten() for p in model.parameters()]).cpu()

    for format, (most, least) in ERRORS.items():
        ours, theirs = sharded(group), sharded(stock)
        qccl.compress(ours, format)
        for step in range(3):
            x = sample(10 * step + rank, (8, 64)).to(device)
            assert least < relative_error(gradients(ours, x), gradients(theirs, x)) < most


@pytest.fixture(scope="module")
def ranks():
    with Ranks(2, **SEPARATE_HOSTS) as started:
        yield started


@pytest.mark.parametrize(
    "case",
    [
        qint8_arrives_bit_for_bit,
        exact_calls_match,
        freed_inputs_are_not_reused_too_early,
        ddp_steps_match,
        fsdp_steps_match,
    ],
)
@pytest.mark.parametrize(
    "route", [pytest.param("nccl", marks=needs_gpu), pytest.param("host", marks=needs_gpu), "cpu"]
)
def test_against_stock(ranks, route, case):
    ranks.run(case, route=route)
