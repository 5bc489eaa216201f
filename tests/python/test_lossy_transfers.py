"""Sends and receives in a lossy format, and a lossy broadcast that leaves its source alone."""

import functools
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from gpus import new_rig
from ranks import on_ranks, sample
from torch.testing import assert_close

import qccl

# In int8 the first fits a notice, and the second does not.
MEDIUM, LARGE = 20_003, 300_007
LINKS = {
    "shared memory": {},
    "network": {"shared_memory": False, "round_trip": timedelta(microseconds=50)},
    "long network": {"shared_memory": False, "round_trip": timedelta(milliseconds=5)},
}


@functools.cache
def group_on(link, format="exact"):
    return dist.new_group(pg_options=qccl.Options(format=format, lossless=False, **LINKS[link]))


def assert_arrived(received, sent, format):
    """Within the format's bound for each block, and with the bits that any other call gives."""
    pad = functools.partial(torch.nn.functional.pad, pad=(0, -sent.numel() % 128))
    got, truth = (pad(x.flatten().double()).view(-1, 128) for x in (received, sent))
    bound = qccl.error_bound(format) + torch.finfo(sent.dtype).eps
    assert ((got - truth).abs().amax(1) <= bound * truth.abs().amax(1)).all()
    assert not received.equal(sent)
    if sent.dtype == torch.float32:
        assert received.flatten().equal(qccl._native.round_trip(sent.flatten(), format)[0])


@pytest.mark.parametrize("link", LINKS)
@on_ranks(2)
def test_a_send_is_compressed_and_its_tensor_unchanged(rank, size, link):
    group = group_on(link)
    for count in (MEDIUM, LARGE):
        for format, dtype, bits in [("int8", torch.float32, 8.25), ("int4", torch.bfloat16, 4.25)]:
            truth = sample(count, (count, 2), dtype)
            x = truth.t().contiguous().t() if format == "int4" else truth.clone()
            qccl.reset_stats()
            if rank == 0:
                qccl.send(x, 1, group, format=format)
                assert x.equal(truth)
            else:
                assert qccl.recv(x.zero_(), group=group, format=format) == 0
                assert_arrived(x, truth, format)
            counted = qccl.stats()[format]
            assert (counted["calls"], counted["exact_calls"]) == (1, 0)
            assert rank or 1 <= counted["wire_bytes"] / (x.numel() * bits / 8) < 1.01


@pytest.mark.parametrize("link", LINKS)
@on_ranks(2)
def test_tags_match_out_of_order_in_any_formats(rank, size, link):
    group = group_on(link)
    plan = [(LARGE, "int8"), (MEDIUM, "fp8"), (LARGE, "exact"), (LARGE, "int4"), (MEDIUM, "int8")]
    messages = [sample(tag, (count,)) for tag, (count, _) in enumerate(plan)]
    if rank == 0:
        send = functools.partial(qccl.isend, dst=1, group=group)
        for work in [send(x, tag=i, format=plan[i][1]) for i, x in enumerate(messages)]:
            work.wait()
        return
    for tag in (4, 3, 0, 2, 1):
        x, format = torch.empty(plan[tag][0]), plan[tag][1]
        qccl.recv(x, 0, group, tag, format=format)
        if format == "exact":
            assert x.equal(messages[tag])
        else:
            assert_arrived(x, messages[tag], format)


@pytest.mark.parametrize("link", LINKS)
@on_ranks(2)
def test_both_ends_hear_of_a_disagreement(rank, size, link):
    group, transfer = group_on(link), [qccl.send, qccl.recv][rank]
    for count in (3, MEDIUM, LARGE):
        for other in ("exact", "int4", "int8:32"):
            x = torch.full((count,), float(rank))
            with pytest.raises(qccl.ArgumentError, match=f"rank 0 has int8, rank 1 has {other}"):
                transfer(x, 1 - rank, group, format=["int8", other][rank])
            assert (x == rank).all()
        with pytest.raises(qccl.ArgumentError, match="disagree on count"):
            transfer(torch.ones(count + rank), 1 - rank, group, format="int8")
        # An exact send does not wait to hear.
        if rank == 0:
            dist.send(x, 1, group)
        else:
            with pytest.raises(qccl.ArgumentError, match="rank 0 has exact, rank 1 has int8"):
                qccl.recv(x, 0, group, format="int8")
    transfer(x, 1 - rank, group, format="int8")
    assert not x.any()


@on_ranks(2)
def test_what_cannot_be_compressed_is_exact_and_counted(rank, size):
    transfer = [qccl.send, qccl.recv][rank]
    for truth, format, reason in [
        (sample(0, (100,)), "int8", "size"),
        (sample(0, (LARGE,), torch.int64), "int8", "dtype"),
        (sample(0, (MEDIUM,)), "auto", "link"),
        (sample(0, (LARGE,)), "auto", "link"),
    ]:
        x = torch.zeros_like(truth) if rank else truth
        qccl.reset_stats()
        transfer(x, 1 - rank, format=format)
        assert x.equal(truth)
        assert qccl.stats()[format][f"exact_for_{reason}"] == 1


@pytest.mark.parametrize("link", LINKS)
@on_ranks(4)
def test_a_groups_format_applies_to_a_batch_and_to_any_source(rank, size, link):
    group = group_on(link, "int8")
    following, previous = (rank + 1) % size, (rank - 1) % size
    received = [torch.empty(count) for count in (MEDIUM, LARGE)]
    batch = [dist.P2POp(dist.isend, sample(rank, x.shape), following, group) for x in received]
    batch += [dist.P2POp(dist.irecv, x, previous, group) for x in received]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    for x in received:
        assert_arrived(x, sample(previous, x.shape), "int8")

    x = sample(rank, (LARGE,))
    if rank != 0:
        qccl.send(x, 0, group, tag=7)
    else:
        for _ in range(size - 1):
            assert_arrived(x, sample(dist.recv(x, group=group, tag=7), x.shape), "int8")


@on_ranks(2)
def test_a_send_that_nobody_waits_for_outlives_its_group(rank, size):
    group = dist.new_group(pg_options=qccl.Options(format="int8", shared_memory=False))
    x = sample(rank, (MEDIUM,))
    if rank == 0:
        dist.isend(x, 1, group)
    else:
        dist.recv(x, 0, group)
        assert_arrived(x, sample(0, x.shape), "int8")
    dist.destroy_process_group(group)


@pytest.mark.parametrize("aborts", [False, True])
@on_ranks(2)
def test_a_send_does_not_wait_for_ever_for_its_verdict(rank, size, aborts):
    group = dist.new_group(timeout=timedelta(seconds=60 if aborts else 1))
    work = None if rank else qccl.isend(sample(0, (MEDIUM,)), 1, group, format="int8")
    dist.barrier()
    if rank == 0:
        with pytest.raises(qccl.TransportError if aborts else qccl.TimeoutError, match="rank 1"):
            work.wait()
    elif aborts:
        group.abort()
    dist.barrier()
    dist.destroy_process_group(group)


@on_ranks(2)
def test_a_send_on_the_stock_backend_is_encoded(rank, size):
    rig, truth = new_rig("stand-in"), sample(0, (MEDIUM, 2))
    x = torch.zeros(2, MEDIUM).t() if rank else truth.clone()
    qccl.reset_stats()
    [qccl.send, qccl.recv][rank](x, 1 - rank, rig.group, format="int8")
    assert len(rig.stock) == 1
    if rank == 0:
        assert x.equal(truth) and qccl.stats()["int8"]["wire_bytes"] < 0.26 * x.nbytes
    else:
        assert_arrived(x, truth, "int8")


@on_ranks(4)
def test_a_lossy_broadcast_can_keep_its_source(rank, size):
    for count in (MEDIUM, LARGE):
        truth = sample(1, (count,))
        x = sample(rank, (count,))
        qccl.broadcast(x, 1, format="int8", keep_source=True)
        if rank == 1:
            assert_close(x, truth, rtol=0, atol=0)
        else:
            assert_arrived(x, truth, "int8")
