"""send and recv, with Gloo's tags and any-source matching."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks, sample
from torch.testing import assert_close

import qccl


@pytest.mark.parametrize("count", [0, 3, 100_000])
@on_ranks(2)
def test_tags_match_out_of_order(rank, size, count):
    tags = [1, 2, 1, 3]
    messages = [sample(i, (count + i, 2)) for i in range(len(tags))]
    if rank == 0:
        for work in [dist.isend(x, 1, tag=tag) for x, tag in zip(messages, tags, strict=True)]:
            work.wait()
        return
    for i in (3, 0, 2, 1):
        strided = torch.empty(2, count + i).t()
        dist.recv(strided, 0, tag=tags[i])
        assert_close(strided, messages[i], rtol=0, atol=0)


@on_ranks(2)
def test_small_tensors_pass_large_ones_and_are_counted(rank, size):
    counts = [300_000, 1, 65_536, 65_537, 0, 300_001]
    messages = [sample(tag, (count,)) for tag, count in enumerate(counts)]
    qccl.reset_stats()
    if rank == 0:
        for work in [dist.isend(x, 1, tag=tag) for tag, x in enumerate(messages)]:
            work.wait()
    else:
        for tag in (2, 5, 1, 4, 0, 3):
            x = torch.empty(counts[tag])
            dist.recv(x, 0, tag=tag)
            assert_close(x, messages[tag], rtol=0, atol=0)
    counted = qccl.stats(by="collective")["recv" if rank else "send"]
    assert (counted["calls"], counted["logical_bytes"]) == (len(counts), 4 * sum(counts))


@on_ranks(2)
def test_a_small_send_ends_while_a_large_one_ahead_is_unwanted(rank, size):
    large, small = torch.full((100_000,), float(rank)), torch.tensor([rank])
    if rank == 1:
        work = dist.isend(large, 0, tag=0)
        dist.send(small, 0, tag=1)
        dist.barrier()
        work.wait()
    else:
        dist.recv(small, 1, tag=1)
        dist.barrier()
        dist.recv(large, 1, tag=0)
    assert large.all() and small.all()


@on_ranks(2)
def test_a_sender_cannot_run_far_ahead_of_its_receiver(rank, size):
    x, stop, messages = torch.zeros(1 << 15), torch.zeros(1), 200
    if rank == 0:
        works = [dist.isend(x + i, 1) for i in range(messages)]
        works[0].wait()
        with pytest.raises(qccl.TimeoutError):
            works[-1].wait(timedelta(seconds=0.3))
        dist.barrier()
        dist.send(stop, 1, tag=1)
        return
    listening = dist.irecv(stop, 0, tag=1)
    dist.barrier()
    for i in range(messages):
        dist.recv(x, 0)
        assert (x == i).all()
    listening.wait()


@on_ranks(2)
def test_a_dtype_that_pytorch_cannot_copy(rank, size):
    x = torch.full((5,), 3 * rank, dtype=torch.uint8)
    (dist.send if rank else dist.recv)(x.view(torch.uint4), 1 - rank)
    assert (x == 3).all()


@on_ranks(2)
def test_an_output_that_overlaps_itself_leaves_the_message_waiting(rank, size):
    x = torch.arange(4) * (1 - rank)
    if rank == 0:
        dist.send(x, 1)
        return
    with pytest.raises(qccl.ArgumentError, match="overlaps itself"):
        dist.recv(x[:1].expand(4), 0)
    dist.recv(x, 0)
    assert x.tolist() == [0, 1, 2, 3]


@on_ranks(3)
def test_any_source(rank, size):
    x = torch.tensor([rank])
    if rank != 0:
        dist.send(x, 0, tag=7)
        return
    assert sorted((dist.recv(x, tag=7), x.item()) for _ in range(2)) == [(1, 1), (2, 2)]


@on_ranks(3)
def test_a_batch_may_send_before_it_receives(rank, size):
    received = torch.empty(300_000)
    operations = [
        dist.P2POp(dist.isend, sample(rank, received.shape), (rank + 1) % size),
        dist.P2POp(dist.irecv, received, (rank - 1) % size),
    ]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    assert_close(received, sample((rank - 1) % size, received.shape), rtol=0, atol=0)


@on_ranks(2)
def test_transfers_finish_unwaited_and_beside_collectives(rank, size):
    x = torch.tensor([5 * rank])
    work = dist.irecv(x, 1) if rank == 0 else None
    dist.barrier()
    if rank == 1:
        dist.isend(x, 0)
    while work and not work.is_completed():
        time.sleep(0.001)
    assert x.item() == 5


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ((4,), torch.float32, "count: rank 0 has 8, rank 1 has 4"),
        ((8,), torch.int32, "dtype: rank 0 has float32, rank 1 has int32"),
    ],
)
@on_ranks(2)
def test_the_receiver_refuses_a_mismatch(rank, size, shape, dtype, message):
    if rank == 0:
        dist.send(torch.ones(8), 1)
        dist.send(torch.ones(shape, dtype=dtype), 1)
        return
    x = torch.zeros(shape, dtype=dtype)
    with pytest.raises(qccl.ArgumentError, match=message):
        dist.recv(x, 0)
    assert not x.any()
    dist.recv(x, 0)
    assert x.all()
