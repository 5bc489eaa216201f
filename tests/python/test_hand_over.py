"""Which GPU calls go to PyTorch's own backend, and what qccl checks beside them. The CPU stands in
for the GPU and Gloo for NCCL: see gpus.py."""

import itertools
import os
import signal
import time
from datetime import timedelta
from unittest.mock import Mock, patch

import pytest
import test_exact as exact
import torch
import torch.distributed as dist
from gpus import new_rig, shared_rig
from ranks import Ranks, on_ranks, sample
from torch.distributed import ReduceOp
from torch.testing import assert_close

import qccl

LARGE = 1 << 14  # Floats, enough to be compressed.


def coalesced(call):
    def both(x, group, *op):
        gathers = not op
        outputs = [x.new_empty(len(x) ** 2 if gathers else 1, x.shape[1]) for _ in range(2)]
        with dist._coalescing_manager(group):
            for output, input in zip(outputs, (x, torch.cat([x[1:], x[:1]])), strict=True):
                call(output, input, *op, group=group)
        return outputs

    return both


REDUCTIONS = {
    "all_reduce": exact.all_reduce,
    "all_reduce_coalesced": exact.all_reduce_coalesced,
    "reduce": exact.reduce,
    "reduce_scatter": exact.reduce_scatter,
    "reduce_scatter_tensor": exact.reduce_scatter_tensor,
    "reduce_scatter_coalesced": coalesced(dist.reduce_scatter_tensor),
}
MOVEMENTS = {
    "broadcast": exact.broadcast,
    "all_gather": exact.all_gather,
    "all_gather_into_tensor": exact.all_gather_into_tensor,
    "all_gather_coalesced": exact.all_gather_coalesced,
    "all_gather_tensors_coalesced": coalesced(dist.all_gather_into_tensor),
}


def layouts(x):
    """Copies of `x`: a contiguous one, and one whose rows are not."""
    return x.clone(), x.t().contiguous().t()


def calls_of_stock(rig, call):
    before = rig.stock_calls()
    result = call()
    return result, rig.stock_calls() - before


@pytest.mark.parametrize("name", REDUCTIONS)
@on_ranks(3)
def test_reductions_are_stocks_where_its_arithmetic_is_right(rank, size, name):
    rig, call = shared_rig("stand-in"), REDUCTIONS[name]
    for op, dtype, handed_over in [
        (ReduceOp.SUM, torch.float32, True),
        (ReduceOp.AVG, torch.float64, True),
        (ReduceOp.MAX, torch.int64, True),
        (dist._make_nccl_premul_sum(0.5), torch.float32, True),
        (ReduceOp.MAX, torch.float32, False),  # NCCL drops NaN.
        (ReduceOp.AVG, torch.int32, False),
        (ReduceOp.SUM, torch.int16, False),
        (ReduceOp.BOR, torch.int32, False),
    ]:
        x = (3 * sample(rank, (size, 5), torch.int32)).to(dtype)
        for ours in layouts(x):
            result, calls = calls_of_stock(rig, lambda: call(ours, rig.group, op))  # noqa: B023
            assert_close(result, call(x.clone(), dist.group.WORLD, op), rtol=0, atol=0)
            assert (calls > 0) == handed_over, (op, dtype)


@pytest.mark.parametrize("name", MOVEMENTS)
@on_ranks(3)
def test_movements_of_any_dtype_are_stocks(rank, size, name):
    rig, call = shared_rig("stand-in"), MOVEMENTS[name]
    dtypes = [torch.bfloat16, torch.bool, torch.int16, torch.uint32, torch.float8_e4m3fnuz]
    for dtype, count in itertools.product(dtypes, (0, 5)):
        x = sample(rank, (size, count), torch.uint8).to(dtype)
        for ours in layouts(x):
            result, calls = calls_of_stock(rig, lambda: call(ours, rig.group))  # noqa: B023
            assert_close(result, call(x.clone(), dist.group.WORLD), rtol=0, atol=0)
            assert (calls > 0) == (count > 0)


@pytest.mark.parametrize("shift", range(4))
@on_ranks(2)
def test_inputs_may_overlap_outputs(rank, size, shift):
    group, data = shared_rig("stand-in").group, [torch.arange(8.0) + 10 * r for r in range(size)]
    x = data[rank].clone()
    dist.all_gather_into_tensor(x[:4], x[shift : shift + 2], group)
    assert_close(x[:4], torch.cat([each[shift : shift + 2] for each in data]))
    x = data[rank].clone()
    dist.reduce_scatter_tensor(x[shift : shift + 2], x[:4], group=group)
    assert_close(x[shift : shift + 2], sum(data)[2 * rank : 2 * rank + 2])


@on_ranks(2)
def test_a_format_that_does_not_apply_is_handed_over_and_counted(rank, size):
    rig = new_rig("stand-in")
    qccl.all_reduce(torch.ones(LARGE), group=rig.group, format="int8")
    dist.all_gather([torch.empty(r) for r in range(size)], torch.ones(rank), rig.group)
    dist.barrier(rig.group)
    assert not rig.stock
    qccl.reset_stats(rig.group)

    qccl.all_reduce(torch.ones(4), group=rig.group, format="int8")
    qccl.broadcast(torch.ones(LARGE, dtype=torch.int32), 0, rig.group, format="int8")
    dist.all_reduce(torch.ones(100), group=rig.group)
    assert rig.stock_calls() == 3
    (dist.recv if rank else dist.send)(torch.ones(10), 1 - rank, rig.group)
    dist.barrier(rig.group)
    named = qccl.stats(rig.group)["int8"]
    assert (named["calls"], named["exact_for_size"], named["exact_for_dtype"]) == (2, 1, 1)
    counted = qccl.stats(rig.group, by="collective")
    assert {name: (each["calls"], each["logical_bytes"]) for name, each in counted.items()} == {
        "all_reduce": (2, 416),
        "broadcast": (1, 4 * LARGE),
        "recv" if rank else "send": (1, 40),
        "barrier": (1, 0),
    }
    dist.destroy_process_group(rig.group)


@on_ranks(3)
def test_transfers_need_no_third_rank(rank, size):
    rig, x = new_rig("stand-in"), torch.full((3, 2), 10 + rank)
    if rank == 0:
        dist.send(x[:, 0], 1, rig.group, tag=5)
    elif rank == 1:
        assert dist.recv(x[:, 1], None, rig.group, tag=5) == 0
        assert x.tolist() == [[11, 10]] * 3
    dist.barrier(rig.group)
    assert len(rig.stock) == (rank < 2)
    dist.destroy_process_group(rig.group)


@on_ranks(3)
def test_each_pair_of_each_group_connects_apart(rank, size):
    x = torch.tensor([7 * (rank == 0)])
    for pair in ([0, 1], [1, 2], [0, 2]):
        group = new_rig("stand-in", ranks=pair).group
        if rank in pair:
            dist.send(x, pair[1], group) if rank == pair[0] else dist.recv(x, pair[0], group)
            dist.destroy_process_group(group)
    assert x.item() == 7


@on_ranks(2)
def test_a_bound_device_connects_a_group_and_its_splits(rank, size):
    rig = new_rig("stand-in")
    rig.group._get_backend(rig.device).eager_connect_single_device(rig.device)
    assert len(rig.stock) == 1
    rig.group.split_group([0, 1], timedelta(seconds=60), group_name="both").shutdown()
    assert len(rig.stock) == 2
    dist.destroy_process_group(rig.group)


@on_ranks(2)
def test_an_argument_that_is_bad_everywhere_leaves_the_group_usable(rank, size):
    group, x = shared_rig("stand-in").group, torch.ones(4)
    for total in (2, 4):
        with pytest.raises(qccl.ArgumentError, match="overlaps itself"):
            dist.all_reduce(x[:1].expand(4), group=group, async_op=True)
        dist.all_reduce(x, group=group)
        assert (x == total).all()


@on_ranks(2)
def test_ranks_that_disagree_on_their_first_call_connect_nothing(rank, size):
    rig = new_rig("stand-in")
    with pytest.raises(qccl.ArgumentError, match="format: rank 0 has exact, rank 1 has int8"):
        qccl.all_reduce(torch.ones(LARGE), group=rig.group, format=["exact", "int8"][rank])
    assert not rig.stock
    dist.barrier(rig.group)
    dist.destroy_process_group(rig.group)


@on_ranks(2)
def test_a_result_future_completes_once_the_call_has_settled(rank, size):
    group, x = shared_rig("stand-in").group, torch.ones(1)
    works = [dist.all_reduce(x, group=group, async_op=True) for _ in range(2)]
    assert [work.get_future_result().wait() for work in works] == [0, 0]  # WorkResult.SUCCESS


def in_reverse(x, odd, group):
    if odd:
        dist.recv(x, 0, group, tag=2)
    else:
        for work in [dist.isend(x, 1, group, tag=tag) for tag in (1, 2)]:
            work.wait()


def half_batched(x, odd, group):
    if odd:
        dist.batch_isend_irecv([dist.P2POp(dist.irecv, x, 0, group)])[0].wait()
    else:
        dist.send(x, 1, group)


def send_to_odd(sent, x, odd, group):
    dist.recv(x, 0, group) if odd else dist.send(sent, 1, group)


# What a rank does, the odd one being rank 1, and what that one is told.
FAULTS = {
    "dtype": (
        lambda x, odd, g: dist.all_reduce(x.view(torch.int32) if odd else x, group=g),
        "all_reduce: ranks disagree on dtype: rank 0 has float32, rank 1 has int32",
    ),
    "count, on which only one is compressed": (
        lambda x, odd, g: qccl.all_reduce(x[:4] if odd else x, group=g, format="int8"),
        f"count: rank 0 has {LARGE}, rank 1 has 4",
    ),
    "root": (lambda x, odd, g: dist.broadcast(x, int(odd), g), "root: rank 0 has 0, rank 1 has 1"),
    "a call on the host": (
        lambda x, odd, g: dist.barrier(g) if odd else dist.all_reduce(x, group=g),
        "collective: rank 0 has all_reduce, rank 1 has barrier",
    ),
    "a bad argument": (
        lambda x, odd, g: dist.all_reduce(x[:1].expand(4) if odd else x[:4], group=g),
        "on rank 1, the output overlaps itself",
    ),
    "dtype of a send": (
        lambda x, odd, g: send_to_odd(x.int(), x, odd, g),
        "recv: ranks disagree on dtype: rank 0 has int32, rank 1 has float32",
    ),
    "a quantized send": (
        lambda x, odd, g: send_to_odd(torch.quantize_per_tensor(x, 1, 0, torch.qint8), x, odd, g),
        "recv: ranks disagree on device",
    ),
    "tag": (
        lambda x, odd, g: dist.recv(x, 0, g) if odd else dist.send(x, 1, g, tag=1),
        "recv: ranks disagree on tag: rank 0 has 1, rank 1 has 0",
    ),
    "order of tags": (in_reverse, "recv: ranks disagree on tag: rank 0 has 1, rank 1 has 2"),
    "batching": (half_batched, "batching: rank 0 has none, rank 1 has a batch"),
}


def err(rank, size, fault, directory):
    os.dup2(os.open(directory / f"stderr{rank}", os.O_WRONLY | os.O_CREAT), 2)
    group, x = new_rig("stand-in").group, torch.zeros(LARGE)
    for format in ("exact", "int8") * 20:
        qccl.all_reduce(x, group=group, format=format)
    FAULTS[fault][0](x, rank == 1, group)
    dist.barrier(group)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_disagreement_is_named_long_before_the_timeout(tmp_path, fault):
    """A rank whose call is under way ends its process. One that has not begun may raise."""
    with Ranks(2) as ranks:
        ranks.start(err, fault=fault, directory=tmp_path)
        with pytest.raises(AssertionError, match="exit code -6|qccl._native") as error:
            ranks.results([1])
        assert FAULTS[fault][1] in str(error.value) + (tmp_path / "stderr1").read_text()


def wait_for_a_rank_that_fails(rank, size, call, how, directory):
    os.dup2(os.open(directory / f"stderr{rank}", os.O_WRONLY | os.O_CREAT), 2)
    group, x = new_rig("stand-in").group, torch.ones(1)
    dist.all_reduce(x, group=group)
    dist.barrier()
    if rank == 0:
        dist.all_reduce(x, group=group) if call == "all_reduce" else dist.recv(x, 1, group)
    elif rank == 2:
        time.sleep(0.3)
        group.abort() if how == "abort" else os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(600)


@pytest.mark.parametrize(("call", "how"), [("all_reduce", "abort"), ("recv", "death")])
def test_a_failure_that_only_the_host_link_sees_ends_the_wait(tmp_path, call, how):
    """Gloo's connections outlast an abort, and its recv does not notice a third rank."""
    with Ranks(3) as ranks:
        ranks.start(wait_for_a_rank_that_fails, call=call, how=how, directory=tmp_path)
        with pytest.raises(AssertionError, match="exit code -6"):
            ranks.results([0])
    assert "rank 2" in (tmp_path / "stderr0").read_text()


def abort_beside_a_call(rank, size):
    group, x = new_rig("stand-in").group, torch.ones(1)
    (dist.recv if rank else dist.send)(x, 1 - rank, group)
    dist.barrier(group)
    dist.barrier()
    if rank == 0:
        work = dist.isend(x, 1, group)
        group.abort()
        assert work.get_future_result().wait() == 2  # WorkResult.COMM_ERROR
        assert work.is_completed()
        with pytest.raises(qccl.TransportError, match="the application called abort"):
            work.wait()
    dist.barrier()


def test_the_applications_own_abort_ends_no_process():
    with Ranks(2) as ranks:
        ranks.run(abort_beside_a_call)


def outlive_a_peer(rank, size):
    group = new_rig("stand-in").group
    dist.all_reduce(torch.ones(1), group=group)
    dist.barrier(group)
    time.sleep(0.2)
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(1)


def test_a_death_after_the_last_call_ends_no_process():
    with Ranks(2) as ranks:
        ranks.start(outlive_a_peer)
        ranks.results([0])


def disagree_in_a_blocking_wait(rank, size):
    group, x = new_rig("stand-in").group, torch.ones(1, dtype=torch.int32)
    dist.all_reduce(x, group=group)
    with pytest.raises(qccl.ArgumentError, match="op: rank 0 has SUM, rank 1 has MAX"):
        dist.all_reduce(x, [ReduceOp.SUM, ReduceOp.MAX][rank], group)
    with pytest.raises(RuntimeError, match="op: rank 0 has SUM"):
        dist.barrier(group)


def test_blocking_wait_raises_from_the_call():
    with Ranks(2, TORCH_NCCL_BLOCKING_WAIT="1") as ranks:
        ranks.run(disagree_in_a_blocking_wait)


def use_pytorchs_nccl_with_no_gpu(rank, size):
    dist.group.WORLD.bound_device_id = device = torch.device("cuda", 3)
    member = qccl._backend.Membership(
        dist.HashStore(), "alone", "", 0, [rank], timedelta(seconds=9)
    )
    nccl = dist.ProcessGroupNCCL
    if nccl is getattr(dist, "ProcessGroupNCCL2", None):
        # With no driver, making one of these ends the process.
        made = Mock(Options=nccl.Options)
        with patch.multiple(dist, ProcessGroupNCCL=made, ProcessGroupNCCL2=made):
            qccl._backend._stock_nccl(member, device)
        assert made.call_args.args[4] == device
    else:
        # Its constructor has then taken its arguments.
        with pytest.raises(ValueError, match="no GPUs found"):
            qccl._backend._stock_nccl(member, device)
        if torch.__version__ < "2.15":
            with pytest.raises(ValueError, match="no GPUs found"):
                dist.new_group(backend="nccl")

    # As DeviceMesh does for a group with a device.
    with patch("torch.accelerator.is_available", lambda: True):
        halves = dist.split_group(split_ranks=[[0, 1], [2, 3]])
    x = torch.tensor([rank])
    dist.all_reduce(x, group=halves)
    return x.item()


@pytest.mark.skipif(not dist.is_nccl_available(), reason="this PyTorch has no NCCL")
def test_nccl_groups_and_splits_can_be_made_with_a_bound_device():
    with Ranks(4, CUDA_VISIBLE_DEVICES="") as ranks:
        assert ranks.run(use_pytorchs_nccl_with_no_gpu) == [1, 1, 5, 5]
