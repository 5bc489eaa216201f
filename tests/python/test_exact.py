"""The exact backend against stock Gloo, and where Gloo is at fault, against arithmetic."""

import itertools

import pytest
import torch
import torch.distributed as dist
from ranks import gloo, on_ranks, sample
from torch.distributed import ReduceOp
from torch.testing import assert_close

import qccl

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64, torch.bool]
DTYPES = [*FLOATS, *INTEGERS, torch.complex64, torch.complex128]
OPS = ["SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"]


def all_reduce(x, group, op):
    dist.all_reduce(x, op, group)
    return x


def all_reduce_coalesced(x, group, op):
    dist.all_reduce_coalesced([x[0], x[1:]], op, group)
    return x


def reduce(x, group, op):
    dist.reduce(x, 1, op, group)
    return x if group.rank() == 1 else None


def reduce_scatter(x, group, op):
    output = torch.empty_like(x[0])
    dist.reduce_scatter(output, list(x), op, group)
    return output


def reduce_scatter_tensor(x, group, op):
    output = torch.empty_like(x[:1])
    dist.reduce_scatter_tensor(output, x, op, group)
    return output


def broadcast(x, group):
    dist.broadcast(x, 1, group)
    return x


def all_gather(x, group):
    outputs = [torch.empty_like(x) for _ in x]
    dist.all_gather(outputs, x, group)
    return outputs


def all_gather_into_tensor(x, group):
    output = torch.empty_like(x)
    dist.all_gather_into_tensor(output, x[:1], group)
    return output


def all_gather_coalesced(x, group):
    outputs = [[torch.empty_like(x[0]), torch.empty_like(x)] for _ in x]
    dist.all_gather_coalesced(outputs, [x[0], x], group)
    return outputs


def gather(x, group):
    outputs = [torch.empty_like(x) for _ in x] if group.rank() == 1 else None
    dist.gather(x, outputs, 1, group)
    return outputs


def scatter(x, group):
    output = torch.empty_like(x[0])
    dist.scatter(output, list(x) if group.rank() == 1 else None, 1, group)
    return output


def all_to_all_single(x, group):
    output = torch.empty_like(x)
    dist.all_to_all_single(output, x, group=group)
    return output


def all_to_all_uneven(x, group):
    rank, size = group.rank(), group.size()
    output = x.new_empty(rank * size, *x.shape[1:])
    rows = x[: sum(range(size))]
    dist.all_to_all_single(output, rows, [rank] * size, list(range(size)), group)
    return output


def send_and_recv(x, group):
    rank, size, output = group.rank(), group.size(), torch.empty_like(x)
    sent = dist.isend(x, (rank + 1) % size, group)
    dist.recv(output, (rank - 1) % size, group)
    sent.wait()
    return output


def gloo_takes(op, dtype):
    if op.startswith("B"):
        return dtype in INTEGERS
    if dtype.is_complex:
        return op in ("SUM", "AVG")
    return op != "AVG" or dtype in FLOATS


@on_ranks(2)
def test_a_long_bitwise_reduction(rank, size):
    first, second = (sample(seed, (2_500_001,), torch.uint8) for seed in range(size))
    x = [first, second][rank].clone()
    dist.all_reduce(x, ReduceOp.BXOR)
    assert torch.equal(x, first ^ second)


@pytest.mark.parametrize(
    "collective", [all_reduce, all_reduce_coalesced, reduce, reduce_scatter, reduce_scatter_tensor]
)
@on_ranks(3)
def test_reductions_match_gloo(rank, size, collective):
    for name, dtype, count in itertools.product(OPS, DTYPES, [7, 9_000]):
        if not gloo_takes(name, dtype):
            continue
        op, x = getattr(ReduceOp, name), sample(rank, (size, count), dtype)
        ours = collective(x.clone(), dist.group.WORLD, op)
        theirs = collective(x.clone(), gloo(), op)
        rounding = 0 if dtype in INTEGERS else 4 * torch.finfo(dtype).eps
        assert_close(
            ours, theirs, rtol=rounding, atol=rounding, msg=f"{name} of {dtype}: {{}}".format
        )


@pytest.mark.parametrize(
    "collective",
    [
        broadcast,
        all_gather,
        all_gather_into_tensor,
        all_gather_coalesced,
        gather,
        scatter,
        all_to_all_single,
        all_to_all_uneven,
        send_and_recv,
    ],
)
@on_ranks(3)
def test_movement_matches_gloo(rank, size, collective):
    for dtype, count in itertools.product(DTYPES, [1, 7, 20_000]):
        if collective is gather and dtype.is_complex:
            continue  # Gloo does not take it.
        x = sample(rank, (size, count), dtype)
        ours, theirs = collective(x.clone(), dist.group.WORLD), collective(x.clone(), gloo())
        assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.skipif(not hasattr(dist, "gather_single"), reason="new in PyTorch 2.14")
@on_ranks(3)
def test_gather_single(rank, size):
    for dtype, count in itertools.product([torch.float32, torch.complex64], [0, 7]):
        inputs = torch.stack([sample(peer, (count,), dtype) for peer in range(size)])
        output = torch.zeros_like(inputs) if rank == 1 else None
        dist.gather_single(inputs[rank], output, 1)
        assert rank != 1 or torch.equal(output, inputs)
    with pytest.raises(qccl.ArgumentError, match="count of 3 inputs"):
        dist.gather_single(torch.ones(2), torch.empty(5), 1)


@on_ranks(3)
def test_sparse_all_reduce_matches_gloo(rank, size):
    dense = sample(rank, (10, 4)) * (sample(rank + 9, (10, 1)) > 0) * (rank > 0)
    for sparse_dim in (1, 2):
        ours, theirs = dense.to_sparse(sparse_dim), dense.to_sparse(sparse_dim)
        dist.all_reduce(ours)
        dist.all_reduce(theirs, group=gloo())
        assert ours.is_sparse and ours._nnz() > 0
        assert_close(ours.to_dense(), theirs.to_dense())


@pytest.mark.parametrize("shape", [(), (0,), (1,), (7,), (255,), (257,), (20, 30, 40, 5)])
@on_ranks(3)
def test_shapes(rank, size, shape):
    inputs = [sample(r, shape, torch.int32) for r in range(size)]
    outputs = [torch.empty_like(x) for x in inputs]
    dist.all_gather(outputs, inputs[rank])
    assert_close(outputs, inputs)
    for op, expected in [
        (ReduceOp.SUM, sum(inputs)),
        (ReduceOp.BOR, inputs[0] | inputs[1] | inputs[2]),
    ]:
        x = inputs[rank].clone()
        dist.all_reduce(x, op)
        assert_close(x, expected)


@pytest.mark.parametrize("rows", [5, 20_000])
@on_ranks(3)
def test_nothing_outside_a_view_is_written(rank, size, rows):
    matrices = [sample(r, (rows, 3), torch.int32) for r in range(size)]
    x, expected = matrices[rank].clone(), matrices[rank].clone()
    dist.broadcast(x[:, 0], 1)
    dist.all_reduce(x[:, 2])
    expected[:, 0], expected[:, 2] = matrices[1][:, 0], sum(matrices)[:, 2]
    assert_close(x, expected)


@on_ranks(3)
def test_channels_last_arrives_in_contiguous_outputs(rank, size):
    inputs = [sample(r, (8, 16, 12, 12)) for r in range(size)]
    outputs = [torch.empty_like(x) for x in inputs]
    dist.all_gather(outputs, inputs[rank].to(memory_format=torch.channels_last))
    assert_close(outputs, inputs, rtol=0, atol=0)


@on_ranks(3)
def test_dtypes_that_gloo_rejects(rank, size):
    x = torch.full((5,), 100 * rank, dtype=torch.int16)
    dist.all_reduce(x)
    assert x.tolist() == [300] * 5
    for dtype in (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.uint16):
        inputs = [sample(r, (6,), torch.uint8).view(dtype) for r in range(size)]
        outputs = [torch.empty_like(x) for x in inputs]
        dist.all_gather(outputs, inputs[rank])
        assert_close([x.view(torch.uint8) for x in outputs], [x.view(torch.uint8) for x in inputs])


@on_ranks(3)
def test_premul_sum(rank, size):
    for factor in (0.25, torch.tensor([0.25])):
        op = dist._make_nccl_premul_sum(factor)
        x, part = torch.full((size,), rank + 1.0), torch.empty(1)
        dist.reduce_scatter_tensor(part, x, op)
        assert part.item() == 1.5 and x.tolist() == [rank + 1] * size
        dist.all_reduce(x, op)
        assert x.tolist() == [1.5] * size


@on_ranks(3)
def test_bf16_accumulates_in_fp32(rank, size):
    x = torch.tensor([256 if rank == 0 else 1], dtype=torch.bfloat16)
    dist.all_reduce(x)
    assert x.item() == 258


@on_ranks(3)
def test_inputs_may_overlap_outputs(rank, size):
    def rows():
        return torch.arange(size * 2.0).view(size, 2) + 10 * rank

    for shift in (0, 1):
        x, row = rows(), (rank + shift) % size
        dist.all_gather_into_tensor(x.view(-1), x[row])
        assert x[:, 0].tolist() == [10 * r + 2 * ((r + shift) % size) for r in range(size)]
        x = rows()
        dist.reduce_scatter_tensor(x[row], x.view(-1))
        assert x[row].tolist() == [30 + 6 * rank, 33 + 6 * rank]
    x = rows()
    dist.all_to_all_single(x, x)
    assert x[:, 0].tolist() == [10 * r + 2 * rank for r in range(size)]


@pytest.mark.parametrize("shift", [0, 3, 40_000])
@on_ranks(2)
def test_an_input_may_share_storage_with_its_output(rank, size, shift):
    count = 20_000
    data = [sample(seed, (4 * count,)) for seed in range(size)]
    x = data[rank].clone()
    dist.all_to_all_single(x[shift : shift + 2 * count], x[: 2 * count])
    parts = [each[rank * count : (rank + 1) * count] for each in data]
    assert torch.equal(x[shift : shift + 2 * count], torch.cat(parts))

    x = data[rank].clone()
    dist.all_gather_into_tensor(x[shift : shift + 2 * count], x[:count])
    assert torch.equal(x[shift : shift + 2 * count], torch.cat([each[:count] for each in data]))


@on_ranks(3)
def test_uneven_lists(rank, size):
    outputs = [torch.empty(r) for r in range(size)]
    dist.all_gather(outputs, torch.full((rank,), float(rank)))
    assert [x.tolist() for x in outputs] == [[], [1], [2, 2]]
    part = torch.empty(rank)
    dist.reduce_scatter(part, outputs)
    assert part.tolist() == [size * rank] * rank
    dist.all_to_all(outputs, [torch.full((rank,), 10.0 * rank + r) for r in range(size)])
    assert [x.tolist() for x in outputs] == [[], [10 + rank], [20 + rank] * 2]


@on_ranks(3)
def test_object_collectives(rank, size):
    gathered, sent, scattered = [None] * size, [{"from": rank}], [None]
    dist.all_gather_object(gathered, "x" * rank)
    assert gathered == ["", "x", "xx"]
    dist.broadcast_object_list(sent, 2)
    assert sent == [{"from": 2}]
    dist.scatter_object_list(scattered, ["a", "bb", "ccc"], 1)
    assert scattered == [["a", "bb", "ccc"][rank]]
    dist.gather_object(rank, gathered if rank == 0 else None)
    assert rank != 0 or gathered == [0, 1, 2]
