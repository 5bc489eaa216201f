"""A call is agreed on and refused as a whole, and a failure keeps its first cause."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks
from torch.distributed import ReduceOp

import qccl

E4M3, E5M2 = torch.float8_e4m3fnuz, torch.float8_e5m2fnuz


def assert_usable(size):
    x = torch.ones(1)
    dist.all_reduce(x)
    assert x.item() == size


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([(2, 3), (2,)], "number of tensors: rank 0 has 2, rank 1 has 1"),
        ([(2,), (2, 3)], "number of tensors: rank 0 has 1, rank 1 has 2"),
        ([(2, 3), (2, 4)], "count of tensor 1: rank 0 has 3, rank 1 has 4"),
        ([(2, 3), (3, 2)], "count of tensor 0: rank 0 has 2, rank 1 has 3"),
    ],
)
@pytest.mark.parametrize("collective", ["all_gather", "reduce_scatter", "all_reduce"])
@on_ranks(2)
def test_coalesced_calls_must_have_the_same_tensors(rank, size, collective, counts, message):
    parts = [torch.full((count,), 1.0 + rank) for count in counts[rank]]
    wholes = [torch.full((size * count,), 5.0) for count in counts[rank]]
    with pytest.raises(qccl.ArgumentError, match=message), dist._coalescing_manager():
        for part, whole in zip(parts, wholes, strict=True):
            if collective == "all_gather":
                dist.all_gather_into_tensor(whole, part)
            elif collective == "reduce_scatter":
                dist.reduce_scatter_tensor(part, whole)
            else:
                dist.all_reduce(part)
    assert (torch.cat(parts) == 1 + rank).all() and (torch.cat(wholes) == 5).all()
    assert_usable(size)


@on_ranks(2)
def test_a_bad_last_tensor_leaves_the_first_unchanged(rank, size):
    first, last = torch.zeros(size), torch.zeros(1).expand(size) if rank else torch.zeros(size)
    with pytest.raises(qccl.ArgumentError, match="on rank 1.*overlaps"), dist._coalescing_manager():
        dist.all_gather_into_tensor(first, torch.ones(1))
        dist.all_gather_into_tensor(last, torch.ones(1))
    assert not first.any()
    assert_usable(size)


MOVES = {
    # dist.broadcast would pass fp8 to any backend as uint8.
    "broadcast": lambda x: dist.group.WORLD.broadcast([x]).wait(),
    "all_gather": lambda x: dist.all_gather_into_tensor(x, x[:2].clone()),
    "all_to_all": lambda x: dist.all_to_all_single(x, x.clone()),
    "scatter": lambda x: dist.scatter(x, None if dist.get_rank() else [x.clone(), x.clone()]),
}


@pytest.mark.parametrize("dtypes", [(E4M3, E5M2), (torch.uint8, E5M2)])
@pytest.mark.parametrize("call", MOVES)
@on_ranks(2)
def test_dtypes_that_the_core_has_no_name_for_are_compared(rank, size, call, dtypes):
    codes = torch.full((4,), rank, dtype=torch.uint8)
    names = [str(dtype).removeprefix("torch.") for dtype in dtypes]
    with pytest.raises(qccl.ArgumentError, match="rank 0 has {}, rank 1 has {}".format(*names)):
        MOVES[call](codes.view(dtypes[rank]))
    assert (codes == rank).all()
    assert_usable(size)


def expanded(dtype=torch.int32):
    return torch.ones(1, dtype=dtype).expand(4)


def scatter_into_its_input(bad):
    x = torch.ones(8)
    dist.reduce_scatter_tensor(x[:1].expand(4) if bad else torch.ones(4), x)


def requantize(bad):
    x = torch.quantize_per_tensor(torch.ones(1 if bad else 4), 1, 0, torch.qint32)
    x = x.expand(4) if bad else x
    dist.all_reduce(x)


def without_memory(bad):
    x = torch.ones(4)
    x.untyped_storage().resize_(0 if bad else 16)  # As FSDP frees a parameter.
    dist.all_reduce(x)


def premultiply(dtype):
    dist.all_reduce(torch.ones(4).to(dtype), dist._make_nccl_premul_sum(0.5))


def sparse(dtype):
    dist.all_reduce(
        torch.sparse_coo_tensor([[0]], torch.ones(1).to(dtype), (4,), is_coalesced=True)
    )


BAD = {
    "expanded, bitwise": lambda bad: dist.all_reduce(
        expanded() if bad else expanded().clone(), ReduceOp.BOR
    ),
    "expanded, bitwise at the root": lambda bad: dist.reduce(
        expanded() if bad else expanded().clone(), 1, ReduceOp.BOR
    ),
    "expanded, qint32": requantize,
    "expanded, inside the input": scatter_into_its_input,
    "no memory": without_memory,
    "PREMUL_SUM of fp8": lambda bad: premultiply(torch.float8_e4m3fn if bad else torch.float32),
    "sparse fp8": lambda bad: sparse(torch.float8_e4m3fn if bad else torch.float32),
    "outputs of another dtype": lambda bad: dist.all_gather_into_tensor(
        torch.empty(4, dtype=E5M2 if bad else E4M3), torch.empty(2, dtype=E4M3)
    ),
}


@pytest.mark.parametrize("bad_ranks", [(1,), (0, 1)])
@pytest.mark.parametrize("case", BAD)
@on_ranks(2)
def test_no_bad_argument_aborts_the_group(rank, size, case, bad_ranks):
    with pytest.raises(qccl.ArgumentError):
        BAD[case](rank in bad_ranks)
    assert_usable(size)


@pytest.mark.parametrize("first", ["all_reduce", "recv"])
@on_ranks(2)
def test_later_errors_name_the_first_cause(rank, size, first):
    group, x = dist.new_group(), torch.ones(1)
    group.set_timeout(timedelta(seconds=0.2))
    calls = {
        "all_reduce": lambda: dist.all_reduce(x, group=group),
        "recv": lambda: dist.recv(x, 1, group),
        "send": lambda: dist.send(x, 1, group),
        "barrier": lambda: dist.barrier(group, async_op=True).get_future().wait(),
    }
    if rank == 0:
        pending = dist.irecv(x.clone(), 1, group, tag=1)
        for call in (calls[first], pending.wait, *calls.values()):
            with pytest.raises(RuntimeError, match="timed out after 200 ms waiting for rank 1"):
                call()
    dist.barrier()
    dist.destroy_process_group(group)


@on_ranks(2)
def test_a_broadcast_tells_the_kinds_of_fp8_apart(rank, size):
    values = torch.tensor([1.0, -2.0]) * (rank + 1)
    same = values.to(E4M3)
    qccl.broadcast(same, 1)
    assert same.float().tolist() == [2.0, -4.0]
    with pytest.raises(qccl.ArgumentError, match="dtype"):
        qccl.broadcast(values.to(E5M2 if rank else E4M3), 1)
    assert_usable(size)
