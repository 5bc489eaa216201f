"""What qccl.compress does as its model changes, and what it says of mistakes."""

import gc
import weakref

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks, sample
from test_ddp import backward, perceptron
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import qccl


@pytest.mark.parametrize("format", ["int8", "int4", None])
@on_ranks(4)
def test_gradients_follow_the_model_to_another_group(rank, size, format):
    """With no format it is plain DDP on stock Gloo."""
    backend = "qccl" if format else "gloo"
    four, two = dist.new_group(backend=backend), dist.new_group([0, 1], backend=backend)
    model = DistributedDataParallel(nn.Linear(128, 128, bias=False), process_group=four)
    if format:
        qccl.compress(model, format)

    def check_mean(mean):
        model.zero_grad()
        model(torch.full((1, 128), 10.0 * rank)).sum().backward()
        gradient = model.module.weight.grad
        assert_close(gradient, torch.full_like(gradient, mean), rtol=0.01, atol=0)

    check_mean(15)
    model._update_process_group(two)
    if rank < 2:
        check_mean(5)
        assert not format or qccl.stats(two)[format]["wire_bytes"] < 20_000
    model._update_process_group(four)
    check_mean(15)


@on_ranks(2)
def test_residuals_belong_to_their_group(rank, size):
    model = DistributedDataParallel(perceptron())
    compression = qccl.compress(model, "int4", error_feedback=True)
    backward(model, sample(rank, (8, 64)))
    state = compression.state_dict()
    model._update_process_group(dist.new_group())
    assert not compression.state_dict()["replicas"][""]["residuals"]
    compression.load_state_dict(state)
    assert_close(compression.state_dict(), state, rtol=0, atol=0)


@on_ranks(2)
def test_the_state_outlives_its_model(rank, size):
    model = DistributedDataParallel(perceptron())
    compression = qccl.compress(model, "int4", error_feedback=True)
    backward(model, sample(rank, (8, 64)))
    state, wrapper = compression.state_dict(), weakref.ref(model)
    del model
    gc.collect()
    assert wrapper() is None and state["replicas"][""]["residuals"]
    assert_close(compression.state_dict(), state, rtol=0, atol=0)
    compression.load_state_dict(state)


@on_ranks(2)
def test_arguments_of_the_wrong_type_are_named(rank, size):
    model = DistributedDataParallel(perceptron())
    for call in [
        lambda: qccl.compress(model, torch.int8),
        lambda: qccl.compress(model, parameter_format=torch.int8),
        lambda: qccl.all_reduce(torch.ones(1), format=torch.int8),
        lambda: qccl.Options(format=torch.int8),
        lambda: qccl.error_bound(torch.int8),
    ]:
        with pytest.raises(TypeError, match='format is torch.int8, .* such as "int8"'):
            call()
    with pytest.raises(TypeError, match="one nn.Module, not a list"):
        qccl.compress([model, model])


@on_ranks(2)
def test_compress_on_one_rank_only_is_named(rank, size):
    model = DistributedDataParallel(perceptron())
    if rank == 0:
        qccl.compress(model, "int8")
    message = ["does every rank call qccl.compress", "rank 0 has int8, rank 1 has exact"][rank]
    with pytest.raises(RuntimeError, match=message):
        backward(model, sample(rank, (8, 64)))
