"""FSDP2, HSDP, DTensor and distributed checkpoints."""

import pytest
import torch
import torch.distributed.checkpoint as dcp
from ranks import on_ranks, relative_error, sample
from test_ddp import ERRORS, backward, perceptron
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

import qccl


def sharded(*mesh_shape, **options):
    names = ("replicate", "shard")[-len(mesh_shape) :]
    model, mesh = perceptron(), init_device_mesh("cpu", mesh_shape, mesh_dim_names=names)
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh, **options)
    return model


def gradient_error(model, rank, size):
    inputs = [sample(r, (8, 64)) for r in range(size)]
    model(inputs[rank]).square().mean().backward()
    whole = torch.cat([p.grad.full_tensor().flatten() for p in model.parameters()])
    return relative_error(whole, backward(perceptron(), torch.cat(inputs)))


@pytest.mark.parametrize("mesh", [(4,), (2, 2)], ids=["fsdp", "hsdp"])
@pytest.mark.parametrize("format", ERRORS)
@on_ranks(4)
def test_gradients(rank, size, mesh, format):
    model = sharded(*mesh)
    if format != "exact":
        qccl.compress(model, format)
    qccl.reset_stats()
    assert ERRORS[format][1] < gradient_error(model, rank, size) < ERRORS[format][0]
    if format != "exact":
        # For each of two layers, a reduce_scatter and under HSDP an all_reduce; no all_gather.
        counters = qccl.stats()[format]
        assert (counters["calls"], counters["exact_calls"]) == (2 * len(mesh), 0)


@on_ranks(4)
def test_parameters_are_a_separate_choice(rank, size):
    model, x = sharded(4), sample(0, (8, 64))
    qccl.compress(model, "int8")
    with torch.no_grad():
        assert torch.equal(model(x), perceptron()(x))
        qccl.compress(model, "exact", parameter_format="int8")
        assert 0.001 < relative_error(model(x), perceptron()(x)) < 0.02
    assert torch.equal(model[0].weight.full_tensor(), perceptron()[0].weight)
    with pytest.raises(ValueError, match="DDP only"):
        qccl.compress(model, "int4", error_feedback=True)


@on_ranks(2)
def test_mixed_precision_and_a_divide_factor(rank, size):
    model = sharded(2, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    qccl.compress(model, "int8")
    assert gradient_error(model, rank, size) < 0.03

    model = sharded(2)
    qccl.compress(model, "int8")
    for layer in (model[0], model[2]):
        layer.set_gradient_divide_factor(4.0)  # By PREMUL_SUM, to half the mean.
    assert gradient_error(model, rank, size) == pytest.approx(0.5, abs=0.01)


@on_ranks(3)
def test_an_empty_shard(rank, size):
    torch.manual_seed(0)
    layer = nn.Linear(4, 2, bias=False)
    weight = layer.weight.detach().clone()
    fully_shard(layer, mesh=init_device_mesh("cpu", (size,)))
    output = layer(torch.eye(4))
    output.sum().backward()
    assert_close(output.t(), weight)
    assert_close(layer.weight.grad.full_tensor(), torch.ones(2, 4))


@on_ranks(4)
def test_dtensor(rank, size):
    mesh, whole = init_device_mesh("cpu", (size,)), sample(0, (10, 8))
    x = distribute_tensor(sample(rank, (10, 8)), mesh, [Shard(0)])
    for placement in (Shard(1), Replicate()):
        x = x.redistribute(mesh, [placement])
        assert torch.equal(x.full_tensor(), whole)
    for placement in (Shard(0), Replicate()):
        total = DTensor.from_local(whole, mesh, [Partial()]).redistribute(mesh, [placement])
        assert_close(total.full_tensor(), size * whole)


@on_ranks(2)
def test_checkpoint(rank, size, tmp_path):
    dcp.save(sharded(2).state_dict(), checkpoint_id=tmp_path)
    state = {name: value.zero_() for name, value in sharded(2).state_dict().items()}
    dcp.load(state, checkpoint_id=tmp_path)
    assert_close({name: x.full_tensor() for name, x in state.items()}, perceptron().state_dict())


@on_ranks(2)
def test_zero_redundancy_optimizer_sends_exact_parameters(rank, size):
    model, expected = nn.parallel.DistributedDataParallel(perceptron()), perceptron()
    qccl.compress(model, "int4")
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=1.0)
    backward(model, sample(rank, (8, 64)))
    optimizer.step()
    for parameter, before in zip(model.parameters(), expected.parameters(), strict=True):
        assert torch.equal(parameter, before - parameter.grad)
