"""Tensors that are already quantized."""

import io

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same_everywhere, gloo, on_ranks, sample
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import qccl

SHAPE = (6, 40, 50)
DTYPES = [torch.qint8, torch.quint8, torch.qint32]


def quantized(rank, dtype=torch.qint8, axis=None, zero_points=torch.int64):
    """Each rank has its own scales and zero points."""
    values = sample(rank, SHAPE)
    if axis is None:
        return torch.quantize_per_tensor(values, 0.1 / (rank + 1), 3 * rank + 20, dtype)
    channels = torch.arange(SHAPE[axis])
    scales = (channels.double() + 1 + rank) / 300
    return torch.quantize_per_channel(
        values, scales, (channels + rank).to(zero_points), axis, dtype
    )


def placeholder(dtype=torch.qint8):
    return torch.empty(SHAPE, dtype=dtype)


def assert_identical(tensor, truth):
    def parts(q):
        if q.qscheme() == torch.per_tensor_affine:
            return q.int_repr(), q.q_scale(), q.q_zero_point()
        scales, zero_points = q.q_per_channel_scales(), q.q_per_channel_zero_points()
        return q.int_repr(), scales, zero_points, q.q_per_channel_axis()

    assert (tensor.dtype, tensor.qscheme()) == (truth.dtype, truth.qscheme())
    assert_close(parts(tensor), parts(truth), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@on_ranks(4)
def test_four_ranks_all_gather_with_their_own_scales(rank, size, dtype):
    for axes in ([None] * 4, [1] * 4, [None, 0, 1, 2]):
        inputs = [quantized(r, dtype, axis) for r, axis in enumerate(axes)]
        for outputs in (
            [placeholder(dtype) for _ in inputs],
            [inputs[rank].clone() for _ in inputs],
        ):
            dist.all_gather(outputs, inputs[rank])
            for output, truth in zip(outputs, inputs, strict=True):
                assert_identical(output, truth)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@on_ranks(2)
def test_broadcast_send_and_recv(rank, size, dtype):
    kinds = [quantized(1, dtype), quantized(1, dtype, 2), quantized(1, dtype).transpose(1, 2)]
    if dtype != torch.qint32:
        kinds.append(quantized(1, dtype, 0, zero_points=torch.float32))
    for truth in kinds:
        first, second = (
            truth if rank == 1 else torch.empty(truth.shape, dtype=dtype) for _ in "12"
        )
        dist.broadcast(first, 1, async_op=True).wait()
        dist.send(second, 0) if rank == 1 else dist.recv(second)
        assert_identical(first, truth)
        assert_identical(second, truth)


@pytest.mark.parametrize("axis", [None, 1])
@on_ranks(4)
def test_all_reduce_requantizes(rank, size, axis):
    for dtype in DTYPES:
        x = quantized(rank, dtype, axis)
        sharing_parameters = x.clone()
        dist.all_reduce(x)
        truth = sum(quantized(r, dtype, axis).dequantize() for r in range(size))
        step = (truth.max() - truth.min()) / 255
        assert (x.dequantize() - truth).abs().max() <= 0.51 * step
        assert_same_everywhere(x.int_repr(), x.dequantize())
        assert_identical(sharing_parameters, quantized(rank, dtype, axis))


@on_ranks(2)
def test_faults_reach_every_rank(rank, size):
    x = quantized(rank)
    for call, message in [
        (lambda: dist.broadcast(x[rank:].clone(), 0), "disagree on count"),
        (lambda: dist.broadcast(x if rank else quantized(0, torch.quint8), 0), "disagree on dtype"),
        (lambda: dist.broadcast(x if rank else x.dequantize(), 0), "disagree on dtype"),
        (lambda: dist.broadcast(x if rank else placeholder(), 0), "on rank 0, .*no scale"),
        (lambda: dist.all_reduce(x, dist.ReduceOp.MAX), "SUM or AVG"),
    ]:
        with pytest.raises(qccl.ArgumentError, match=message):
            call()
        assert_identical(x, quantized(rank))


@on_ranks(2)
def test_other_backends_still_raise(rank, size):
    x, group = quantized(rank), gloo()
    for call in [
        lambda: dist.all_gather([placeholder(), placeholder()], x, group),
        lambda: dist.all_reduce(x, group=group),
        lambda: dist.broadcast(x, 0, group),
        lambda: dist.send(x, 1 - rank, group),
        lambda: dist.recv(x, 1 - rank, group),
        lambda: dist.recv(x, group=group),
    ]:
        with pytest.raises(NotImplementedError, match="needs the qccl backend"):
            call()


@on_ranks(2)
def test_ddp_refuses_quantized_buffers_unless_it_ignores_them(rank, size):
    module = torch.nn.Linear(2, 2)
    module.register_buffer("table", quantized(rank))
    with pytest.raises(ValueError, match="cannot synchronize 'table'"):
        DistributedDataParallel(module)
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(module, ["table"])
    assert_identical(DistributedDataParallel(module).module.table, quantized(rank))


def codes(seed):
    scale, zero_point = sample(seed, (6,)).abs() + 0.1, sample(seed + 9, (6,), torch.int32)
    return qccl.Quantized(sample(seed, (6, 50), torch.int8), scale, zero_point, axis=0)


@on_ranks(4)
def test_plain_codes(rank, size):
    outputs, mine = [codes(50) for _ in range(size)], codes(rank)
    qccl.all_gather(outputs, mine)
    assert_close([vars(x) for x in outputs], [vars(codes(r)) for r in range(size)], rtol=0, atol=0)

    floats = torch.empty(size, 6, 50)
    qccl.all_gather(list(floats), mine, async_op=True).wait()
    assert_close(
        list(floats), [(x.data - x.zero_point[:, None]) * x.scale[:, None] for x in outputs]
    )

    qccl.broadcast(mine, 2)
    assert_close(vars(mine), vars(codes(2)), rtol=0, atol=0)
    mine.scale[0] = torch.nan if rank == 3 else 1
    with pytest.raises(qccl.ArgumentError, match="on rank 3, .*scale"):
        qccl.all_gather(list(floats), mine)
    qccl.all_gather(outputs, mine)
    assert outputs[3].scale[0].isnan()


@on_ranks(4)
def test_a_qint8_tensor_is_dequantized_into_float_outputs(rank, size):
    floats = torch.empty(size, *SHAPE)
    qccl.all_gather(list(floats), quantized(rank, axis=1))
    assert_close(list(floats), [quantized(r, axis=1).dequantize() for r in range(size)])


ALIASES = {
    "state_dict": lambda module: module.state_dict()["table"],
    "data": lambda module: module.table.data,
    "view": lambda module: module.table.view(2, 2),
    "slice": lambda module: module.table[1:],
}


def holder(scale):
    module = torch.nn.Module()
    table = torch.quantize_per_tensor(torch.tensor([1.0, 2, 3, 4]), scale, 0, torch.qint8)
    module.register_buffer("table", table)
    return module


@pytest.mark.parametrize("kind", ALIASES)
@on_ranks(2)
def test_no_alias_is_left_with_new_codes_and_its_old_scale(rank, size, kind):
    scale = [0.1, 1.0][rank]
    module = holder(scale)
    alias = ALIASES[kind](module)
    for call in [
        lambda: dist.broadcast(alias, 0),
        lambda: dist.broadcast(module.table, 0),
        lambda: dist.all_gather([alias, alias.clone()], alias.clone()),
        lambda: dist.all_reduce(alias),
    ]:
        with pytest.raises(qccl.ArgumentError, match="would keep the old scale"):
            call()
        assert_identical(module.table, holder(scale).table)
    if rank == 0:
        dist.send(alias, 1)
    else:
        with pytest.raises(qccl.ArgumentError, match="would keep the old scale"):
            dist.recv(alias, 0)
    assert_identical(module.table, holder(scale).table)


@on_ranks(2)
def test_an_output_is_taken_where_no_alias_can_go_wrong(rank, size):
    same_scale, saved = holder(0.1), holder([0.1, 1.0][rank])
    if rank == 1:
        same_scale.table.copy_(torch.zeros(4))
    dist.broadcast(same_scale.state_dict()["table"], 0)
    torch.save(saved.state_dict(), io.BytesIO())
    dist.broadcast(saved.table, 0)
    for module in (same_scale, saved):
        assert_identical(module.table, holder(0.1).table)
