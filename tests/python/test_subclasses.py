"""Tensor subclasses move with their whole meaning, or are refused on all ranks."""

import time
from dataclasses import dataclass

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import gloo, on_ranks, sample
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.testing import assert_close

import qccl


class Wrapped(torch.Tensor):
    """A subclass in the manner of torchao's, which implements no operator."""

    def __new__(cls, context=None, shape=(4,), **parts):
        return cls._make_wrapper_subclass(cls, shape, dtype=torch.bfloat16)

    def __init__(self, context=None, shape=(4,), **parts):
        self.context, self.inner_names = context, list(parts)
        vars(self).update(parts)

    def __tensor_flatten__(self):
        return self.inner_names, self.context

    @staticmethod
    def __tensor_unflatten__(parts, context, size, stride):
        return Wrapped(context, size, **parts)

    @classmethod
    def __torch_dispatch__(cls, function, types, args, kwargs=None):
        raise NotImplementedError(function)


class Other(Wrapped):
    pass


@dataclass
class State:
    scale: object


class Labelled(torch.nn.Parameter):
    """In the manner of bitsandbytes' parameters, it has attributes and does not declare them."""

    def __new__(cls, data, **attributes):
        self = torch.Tensor._make_subclass(cls, data)
        vars(self).update(attributes)
        return self


def codes(seed):
    return torch.full((4,), seed, dtype=torch.int8)


@on_ranks(2)
def test_inner_tensors_move_by_name(rank, size):
    def wrapped(seed):
        parts = {"low": codes(seed), "high": codes(seed + 50), "scale": sample(seed, ()).half()}
        inner = Wrapped(**dict(sorted(parts.items(), reverse=rank == 1)))
        context = {"state": State(0.5), "token": object(), "hook": lambda: rank}
        return Wrapped(context, inner=inner, scale=sample(seed, (4,)))

    def leaves(x):
        return x.inner.low, x.inner.high, x.inner.scale, x.scale

    outputs, mine = [wrapped(9), wrapped(9)], wrapped(rank)
    qccl.all_gather(outputs, mine)
    qccl.broadcast(mine, 1, async_op=True).wait()
    for tensor, seed in zip([*outputs, mine], [0, 1, 1], strict=True):
        assert_close(leaves(tensor), leaves(wrapped(seed)), rtol=0, atol=0)


def qint8(scale):
    return torch.quantize_per_tensor(torch.ones(4), scale, 0, torch.qint8)


# Each makes rank r's tensor around its codes c.
UNLIKE = {
    "float scale": (lambda r, c: Wrapped({"scale": 0.1 + r}, c=c), "tensor.scale = 1.1"),
    "in an object": (lambda r, c: Wrapped([State(r)], c=c), r"tensor.0.scale = 1"),
    "long array": (lambda r, c: Wrapped(torch.eye(50)[49 - r].numpy(), c=c), r"tensor = \[0"),
    "member": (lambda r, c: Wrapped(c=c, scale=0.1 + r), "scale = 1.1"),
    "name": (lambda r, c: Wrapped(c=c, **{["bias", "zero"][r]: codes(0)}), "tensor.bias"),
    "class": (lambda r, c: [Wrapped, Other][r](c=c), "Other of"),
    "shape": (lambda r, c: Wrapped(shape=(7 + r,), c=c), r"\[8\]"),
    "inner qint8": (lambda r, c: Wrapped(c=c, q=qint8(0.1 + r)), "own scale would be left"),
    "plain on one rank": (lambda r, c: Wrapped(c=c) if r else c, "disagree"),
    "undeclared": (lambda r, c: Labelled(c, state=State(torch.ones(1))), "no __tensor_flatten__"),
    "undeclared on one rank": (lambda r, c: Labelled(c, s=None) if r else c, "Labelled has"),
}


@pytest.mark.parametrize("kind", UNLIKE)
@on_ranks(2)
def test_what_cannot_move_is_refused(rank, size, kind):
    make, message = UNLIKE[kind]
    inner = [codes(rank) for _ in range(3)]
    mine, *outputs = (make(rank, each) for each in inner)
    for call in (lambda: qccl.broadcast(mine, 0), lambda: qccl.all_gather(outputs, mine)):
        with pytest.raises(qccl.ArgumentError, match=message):
            call()
        assert_close(inner, [codes(rank)] * 3)


@on_ranks(2)
def test_every_collective_refuses_undeclared_scales(rank, size):
    x, whole = Labelled(torch.ones(2), state=State(torch.ones(1))), torch.ones(4)
    for call in [
        lambda: qccl.all_reduce(x),
        lambda: qccl.reduce(x, 0),
        lambda: qccl.reduce_scatter(x, list(whole.chunk(2))),
        lambda: qccl.reduce_scatter_tensor(x, whole),
        lambda: qccl.all_gather_into_tensor(whole, x),
        lambda: qccl.all_to_all(list(whole.chunk(2)), [x, x]),
        lambda: qccl.all_to_all_single(whole[:2], x),
    ]:
        with pytest.raises(qccl.ArgumentError, match="Labelled has attributes"):
            call()


@on_ranks(2)
def test_floats_with_labels_are_plain(rank, size):
    x = Labelled(torch.full((4,), float(rank)), shard=rank, loader=print)
    qccl.broadcast(x, 1)
    assert x.tolist() == [1] * 4 and x.shard == rank


def pending_sum(rank, dtype=torch.float32):
    """Of 1 and 2, which on rank 0 is still under way."""
    group = gloo()
    time.sleep(0.2 * rank)
    return functional.all_reduce(torch.full((1,), 1 + rank, dtype=dtype), "sum", group)


@pytest.mark.parametrize("on_gloo", [False, True])
@on_ranks(2)
def test_a_pending_result_is_waited_for(rank, size, on_gloo):
    library, group = (dist, dist.new_group(backend="gloo")) if on_gloo else (qccl, None)
    outputs = torch.zeros(2, 1)
    library.all_gather(list(outputs), pending_sum(rank), group)
    assert outputs.tolist() == [[3], [3]]
    x = pending_sum(rank) if rank == 0 else pending_sum(rank).wait().zero_()
    library.broadcast(x, 0, group)
    assert x.tolist() == [3]


@on_ranks(2)
def test_a_pending_part_is_waited_for(rank, size):
    outputs = [Wrapped(scale=torch.zeros(1)) for _ in range(size)]
    qccl.all_gather(outputs, Wrapped(scale=pending_sum(rank)))
    assert [output.scale.item() for output in outputs] == [3, 3]
    floats = torch.zeros(2, 1)
    qccl.all_gather(list(floats), qccl.Quantized(pending_sum(rank, torch.int8), pending_sum(rank)))
    assert floats.tolist() == [[9], [9]]


@on_ranks(2)
def test_a_dtensor_moves_only_among_its_replicas(rank, size):
    mesh = DeviceMesh("cpu", [0, 1])
    replica, shard = (
        DTensor.from_local(torch.tensor([rank]), mesh, [placement], run_check=False)
        for placement in (Replicate(), Shard(0))
    )
    qccl.broadcast(replica, 1)
    with pytest.raises(qccl.ArgumentError, match=r"shard = '\[1\]'"):
        qccl.broadcast(shard, 0)
    assert (replica.to_local().item(), shard.to_local().item()) == (1, rank)
