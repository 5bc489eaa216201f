"""Asynchronous calls overlap on a network, and a group's settings reach the core."""

import functools
import threading
from contextlib import contextmanager
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import PATIENCE, gloo, on_ranks, relative_error, sample

import qccl


@functools.cache
def far():
    """A group whose ranks are told that they are far apart."""
    options = qccl.Options(round_trip=timedelta(milliseconds=20), shared_memory=False)
    return dist.new_group(backend="qccl", pg_options=options)


@contextmanager
def queued_together(group):
    """On two ranks, no call that is made in the block starts before the block ends."""
    gate = threading.Event()
    # A callback holds the worker only if its call is still waiting for the other rank.
    if dist.get_rank() == 1:
        dist.barrier(gloo())
    works = [dist.barrier(group, async_op=True) for _ in range(1 + dist.get_rank())]
    works[-1].get_future().add_done_callback(lambda _: gate.wait(PATIENCE))
    if dist.get_rank() == 0:
        dist.barrier(gloo())
    dist.barrier(gloo())
    if dist.get_rank() == 0:
        dist.barrier(group, async_op=True)
    yield
    gate.set()


@on_ranks(2)
def test_queued_calls_share_their_exchanges(rank, size):
    group, tensors = far(), [torch.full([1024], float(rank + i)) for i in range(32)]
    peer_has_finished = threading.Event()
    with queued_together(group):
        works = [dist.all_reduce(x, group=group, async_op=True) for x in tensors]
        if rank == 0:
            # PyTorch's own future, whose callback stops the worker right after the first call.
            dist.Work.get_future(works[0]).add_done_callback(
                lambda _: peer_has_finished.wait(PATIENCE)
            )
    if rank == 1:
        works[-1].wait(timedelta(seconds=PATIENCE / 4))
    dist.barrier(gloo())
    peer_has_finished.set()
    for i, (work, x) in enumerate(zip(works, tensors, strict=True)):
        work.wait()
        assert x.tolist() == [2 * i + 1] * 1024


@on_ranks(2)
def test_queued_calls_see_the_results_of_earlier_ones(rank, size):
    group, count = far(), 100_000
    x, parts = torch.full([count], rank + 1.0), torch.zeros(2, count)
    options = {"group": group, "async_op": True}
    with queued_together(group):
        works = [
            dist.all_reduce(x, **options),  # 3
            dist.all_gather_into_tensor(parts.view(-1), x, **options),
            dist.all_reduce(x, dist._make_nccl_premul_sum(2.0), **options),  # 12, from a copy
            dist.all_reduce(parts, **options),  # 6
            dist.all_to_all_single(parts, parts, **options),  # From a copy too.
            dist.reduce_scatter_tensor(parts[1 - rank], parts.view(-1), **options),  # 12
        ]
    for work in works:
        work.wait()
    assert x.unique().tolist() == [12]
    assert parts[rank].unique().tolist() == [6] and parts[1 - rank].unique().tolist() == [12]


@pytest.mark.parametrize("position", [0, 2])
@pytest.mark.parametrize("mistake", ["count", "dtype", "list", "splits"])
@on_ranks(2)
def test_a_refused_call_spares_those_queued_around_it(rank, size, position, mistake):
    group, tensors = far(), [torch.full([20_000], float(i)) for i in range(5)]
    options, odd = {"group": group, "async_op": True}, torch.ones(6)
    if mistake == "splits":
        splits = [3, 4 if rank else 3]
        bad = functools.partial(dist.all_to_all_single, torch.zeros(6), odd, splits, splits)
    elif mistake == "list" and rank == 1:
        bad = functools.partial(dist.all_reduce_coalesced, list(odd.chunk(2)))
    elif mistake == "dtype":
        # The core has no name for the second, so only that rank compares the call beforehand.
        dtype = torch.float8_e4m3fnuz if rank else torch.uint8
        bad = functools.partial(dist.all_to_all_single, odd.to(dtype), odd.to(dtype))
    else:
        bad = functools.partial(dist.all_reduce, odd[: 6 - rank])

    with queued_together(group):
        works = [dist.all_reduce(x, **options) for x in tensors[:position]]
        refused = bad(**options)
        works += [dist.all_reduce(x, **options) for x in tensors[position:]]
    with pytest.raises(RuntimeError, match=r"disagree|split sizes"):
        refused.wait()
    for i, (work, x) in enumerate(zip(works, tensors, strict=True)):
        work.wait()
        assert x.unique().tolist() == [2 * i]
    assert odd.tolist() == [1] * 6


@on_ranks(2)
def test_options_set_the_size_below_which_calls_are_exact(rank, size):
    group = dist.new_group(backend="qccl", pg_options=qccl.Options("int8", exact_below_bytes=1024))
    for count, compressed in [(255, False), (256, True), (7168, True)]:
        x, truth = sample(rank, (count,)), sample(0, (count,)) + sample(1, (count,))
        dist.all_reduce(x, group=group)
        assert (0.001 < relative_error(x, truth) < 0.02) if compressed else x.equal(truth)
    dist.destroy_process_group(group)


@on_ranks(2)
def test_options_reach_the_link(rank, size):
    def sends_exact(**settings):
        group = dist.new_group(backend="qccl", pg_options=qccl.Options("auto", **settings))
        x = sample(rank, (8192,))
        dist.all_reduce(x, group=group)
        dist.destroy_process_group(group)
        return x.equal(sample(0, (8192,)) + sample(1, (8192,)))

    assert not sends_exact(link_speed=1e9, round_trip=timedelta(microseconds=10))
    assert sends_exact(link_speed=1e9, round_trip=timedelta(milliseconds=20))
    assert sends_exact(link_speed=10**13, round_trip=timedelta(microseconds=10))


@pytest.mark.parametrize(
    "name", ["staging_bytes", "gpu_staging_bytes", "chunk_bytes", "exact_below_bytes", "link_speed"]
)
@on_ranks(2)
def test_ranks_must_agree_on_options(rank, size, name):
    with pytest.raises(qccl.ArgumentError, match=f"disagree on {name}"):
        dist.new_group(backend="qccl", pg_options=qccl.Options(**{name: (1 + rank) << 21}))


def test_bad_options_are_named():
    with pytest.raises(TypeError, match=r"round_trip is 0\.02: expected a datetime\.timedelta"):
        qccl.Options(round_trip=0.02)
    with pytest.raises(TypeError, match="staging_bytes is '64M': expected a whole number"):
        qccl.Options(staging_bytes="64M")
    with pytest.raises(TypeError, match="shared_memory is 'no': expected True or False"):
        qccl.Options(shared_memory="no")
    with pytest.raises(ValueError, match="exact_below_bytes is -1"):
        qccl.Options(exact_below_bytes=-1)
