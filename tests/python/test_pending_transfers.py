"""Sends and receives that stay pending: their clocks, their number, their memory and their peers.

A test with a `backend` runs on stock Gloo too, which shows that it asks for nothing unfair.
"""

import functools
import inspect
import os
import random
import signal
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import Ranks, on_ranks

import qccl

TIMEOUT = timedelta(seconds=0.6)
SMALL, LARGE = 3, 300_000  # A small tensor travels with its notice, and a large one after it.
both_backends = pytest.mark.parametrize("backend", ["qccl", "gloo"])


def on_both_routes(function):
    """Ranks 0 and 1 share memory in a world of two, and talk over TCP in one of three."""
    runs = {"shm": on_ranks(2)(function), "tcp": on_ranks(3)(function)}

    @functools.wraps(function)
    def test(route, **arguments):
        runs[route](**arguments)

    route = inspect.Parameter("route", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    test.__signature__ = inspect.Signature([route, *runs["shm"].__signature__.parameters.values()])
    return pytest.mark.parametrize("route", runs)(test)


def impatient_group(backend="qccl"):
    group = dist.new_group(backend=backend)
    dist.barrier(group)
    group.set_timeout(TIMEOUT)
    return group


@pytest.mark.parametrize("count", [SMALL, LARGE])
@both_backends
@on_both_routes
def test_a_transfer_keeps_the_memory_that_its_tensor_had(rank, size, backend, count):
    group = dist.new_group(backend=backend)
    p = torch.nn.Parameter(torch.full((count,), float(rank == 0)))
    old, works = p.data, []
    for turn in (0, 1):
        if rank == turn:
            works.append((dist.irecv if rank else dist.isend)(p, 1 - rank, group))
            p.data = torch.full((count,), 7.0)
        dist.barrier(group)
    for work in works:
        work.wait()
    if rank < 2:
        assert (old == 1).all() and (p == 7).all()
    dist.destroy_process_group(group)


@both_backends
@on_both_routes
def test_no_clock_runs_for_a_transfer_that_nobody_waits_for(rank, size, backend):
    """Four transfers of rank 0 outlast the timeout while nobody waits for them."""
    group = impatient_group(backend)
    sent = [torch.ones(count) for count in (SMALL, LARGE)]
    received = [torch.zeros(count) for count in (SMALL, LARGE)]

    def start():
        return [dist.isend(x, 1 - rank, group) for x in sent] + [
            dist.irecv(x, 1 - rank, group) for x in received
        ]

    works = start() if rank == 0 else []
    for _ in range(20):
        time.sleep(TIMEOUT.total_seconds() / 12)
        dist.all_reduce(torch.ones(1), group=group)
    for work in start() if rank == 1 else works:
        work.wait()
    assert rank == 2 or all(x.all() for x in received)
    dist.barrier()
    dist.destroy_process_group(group)


@both_backends
@on_both_routes
def test_each_wait_has_the_whole_timeout(rank, size, backend):
    group, messages = impatient_group(backend), torch.zeros(8, 1)
    if rank == 0:
        for work in [dist.irecv(x, 1, group) for x in messages]:
            work.wait()
        assert messages.flatten().tolist() == list(range(8))
    for i in range(8 if rank == 1 else 0):
        time.sleep(TIMEOUT.total_seconds() / 5)
        dist.send(messages[i] + i, 0, group)
    dist.barrier()
    dist.destroy_process_group(group)


@both_backends
@on_both_routes
def test_the_timeout_of_a_wait_replaces_that_of_the_group(rank, size, backend):
    group, x = impatient_group(backend), torch.full((LARGE,), float(rank))
    if rank == 0:
        for work in (dist.irecv(x, 1, group), dist.isend(torch.ones(LARGE), 1, group)):
            work.wait(timedelta(seconds=60))
    elif rank == 1:
        time.sleep(1.5 * TIMEOUT.total_seconds())
        dist.send(x, 0, group)
        dist.recv(x, 0, group)
    assert x.all()
    dist.barrier()
    dist.destroy_process_group(group)


@pytest.mark.parametrize("call", ["send", "recv"])
@on_both_routes
def test_a_timeout_is_the_cause_of_every_later_error(rank, size, call):
    group, x = impatient_group(), torch.ones(LARGE)
    if rank == 0:
        bystander = dist.irecv(torch.ones(1), 1, group, tag=5)
        time.sleep(TIMEOUT.total_seconds() / 2)
        start = time.monotonic()
        with pytest.raises(qccl.TimeoutError, match="after 600 ms waiting for (rank 1|any rank)"):
            dist.send(x, 1, group) if call == "send" else dist.recv(x, None, group)
        assert time.monotonic() - start >= TIMEOUT.total_seconds()
        for later in (bystander.wait, lambda: dist.barrier(group), lambda: dist.send(x, 1, group)):
            with pytest.raises(qccl.TransportError, match="timed out after 600 ms"):
                later()
    dist.barrier()
    dist.destroy_process_group(group)


@pytest.mark.parametrize("count", [SMALL, LARGE])
@on_both_routes
def test_a_callback_may_wait_for_later_receives(rank, size, count):
    first, second, third = torch.zeros(3, count)
    if rank == 0:
        works = [dist.irecv(x, 1) for x in (first, second)]
        future = works[0].get_future().then(lambda _: (works[1].wait(), dist.recv(third, 1)))
    dist.barrier()
    if rank == 0:
        future.wait()
        assert first.all() and second.all() and third.all()
    for _ in range(3 if rank == 1 else 0):
        dist.send(torch.ones(count), 0)


@on_both_routes
def test_a_callback_may_wait_for_the_future_of_a_send(rank, size):
    x = torch.zeros(LARGE)
    if rank == 0:
        passed_on = (
            dist.irecv(x, 1).get_future().then(lambda _: dist.isend(x, 1).get_future().wait())
        )
    dist.barrier()
    if rank == 0:
        passed_on.wait()
    if rank == 1:
        dist.send(torch.ones(LARGE), 0)
        dist.recv(x, 0)
        assert x.all()


@pytest.mark.parametrize("seed", range(3))
@on_both_routes
def test_each_receive_gets_the_oldest_message_of_its_source_and_tag(rank, size, seed):
    """Rank 0 takes messages of every route in a random order, some of them from any rank."""
    choose = random.Random(seed)
    counts = [choose.choice([1, SMALL, 20_000, 70_000, 1_100_000]) for _ in range(6)]
    messages = [(choose.randrange(1, size), choose.randrange(6)) for _ in range(60)]

    def empty(tag):
        return torch.empty(counts[tag], choose.choice([1, 2]))[:, 0]

    if rank != 0:
        mine = [(i, tag) for i, (source, tag) in enumerate(messages) if source == rank]
        for work in [dist.isend(empty(tag).fill_(i), 0, tag=tag) for i, tag in mine]:
            work.wait()
        return
    receives = []
    for source, tag in choose.sample(messages, len(messages)):
        x = empty(tag)
        receives.append((x, tag, dist.irecv(x, source if tag % 2 else None, tag=tag)))
        if choose.random() < 0.3:
            choose.choice(receives)[2].wait()
    for x, tag, work in receives:
        work.wait()
        oldest = messages.index((work._source_rank(), tag))
        messages[oldest] = None
        assert (x == oldest).all()


@both_backends
@on_ranks(2)
def test_many_pending_receives_do_not_slow_the_others(rank, size, backend):
    """It takes a second or two. A search of the pending receives for each message takes minutes."""
    group, count = dist.new_group(backend=backend), 20_000
    values = torch.arange(2 * count).view(2, count, 1) * rank
    deadline = time.monotonic() + 60
    if rank == 0:
        works = [dist.irecv(x, 1, group, tag=0) for x in values[0]]
    dist.barrier(group)
    if rank == 0:
        works += [dist.irecv(x, 1, group, tag=1) for x in values[1]]
    else:
        works = [dist.isend(x, 0, group, tag=tag) for tag in (1, 0) for x in values[tag]]
    for work in works:
        work.wait(timedelta(seconds=max(deadline - time.monotonic(), 0.001)))
    assert values.flatten().equal(torch.arange(2 * count))
    dist.barrier(group)
    dist.destroy_process_group(group)


def fork_a_child(rank, size):
    """Like a data loader's worker, it inherits the sockets and so keeps them open."""
    if rank != 1:
        return None
    if (child := os.fork()) == 0:
        time.sleep(60)
        os._exit(0)
    return child


def wait_for_rank_1(rank, size, call):
    if rank == 1:
        time.sleep(60)
    with pytest.raises(qccl.TransportError, match="rank 1 (has )?died"):
        if call == "send":
            dist.send(torch.ones(LARGE), 1)
        else:
            dist.irecv(torch.ones(SMALL), 1 if call == "recv" else None).wait(timedelta(seconds=10))
    return time.monotonic()


@pytest.mark.parametrize("call", ["send", "recv", "recv from any"])
def test_a_child_does_not_hide_the_death_of_its_rank(call):
    with Ranks(2) as ranks:
        child = ranks.run(fork_a_child)[1]
        try:
            ranks.start(wait_for_rank_1, call=call)
            ranks.processes[1].kill()
            killed = time.monotonic()
            assert ranks.results([0])[0] < killed + 2
        finally:
            os.kill(child, signal.SIGKILL)


@pytest.mark.parametrize("source", [1, None])
@on_both_routes
def test_a_rank_that_has_left_is_heard_out_and_then_named(rank, size, source):
    group, x = dist.new_group(), torch.full((SMALL,), rank)
    if rank == 0:
        dist.recv(x, source, group)
    else:
        for _ in range(2 if rank == 1 else 0):  # Rank 0 makes room for a second message.
            dist.send(x, 0, group)
        dist.destroy_process_group(group)
    dist.barrier()
    if rank == 0:
        dist.recv(x.zero_(), source, group)
        assert x.all()
        with pytest.raises(qccl.TransportError, match="has (left the group|closed its transport)"):
            dist.recv(x, source, group)
        dist.destroy_process_group(group)
