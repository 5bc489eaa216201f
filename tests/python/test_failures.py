"""Disagreements, bad arguments, timeouts, deaths and signals."""

import functools
import os
import random
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import Ranks, gloo, on_ranks
from torch.distributed import ReduceOp

import qccl


def gather_to(root, x):
    dist.gather(x, [x.clone() for _ in range(3)] if dist.get_rank() == root else None, root)


# What a rank does with a tensor of ones, the odd rank being rank 1, and what all ranks are told.
FAULTS = {
    "count": (
        lambda x, odd: dist.all_reduce(x[:4] if odd else x),
        r"count: rank 0 has \d+, rank 1 has 4",
    ),
    "dtype": (
        lambda x, odd: dist.broadcast(x.view(torch.int32) if odd else x, 0),
        "dtype: rank 0 has float32, rank 1 has int32",
    ),
    "op": (
        lambda x, odd: dist.all_reduce(x, ReduceOp.MAX if odd else ReduceOp.SUM),
        "op: rank 0 has SUM, rank 1 has MAX",
    ),
    "bitwise op": (
        lambda x, odd: dist.all_reduce(x.view(torch.int32), ReduceOp.BXOR if odd else ReduceOp.BOR),
        "op: rank 0 has BOR, rank 1 has BXOR",
    ),
    "root": (lambda x, odd: gather_to(int(odd), x), "root: rank 0 has 0, rank 1 has 1"),
    "collective": (
        lambda x, odd: dist.barrier() if odd else dist.all_reduce(x),
        "collective: rank 0 has all_reduce, rank 1 has barrier",
    ),
    "format": (
        lambda x, odd: qccl.all_reduce(x, format="int4" if odd else "int8"),
        "format: rank 0 has int8, rank 1 has int4",
    ),
    "sparse shape": (
        lambda x, odd: dist.all_reduce((x[:4] if odd else x[:5]).to_sparse()),
        r"rank 0 has .*\[5\].* rank 1 has .*\[4\]",
    ),
    "unknown format": (
        lambda x, odd: qccl.all_reduce(x, format="int9" if odd else "int8"),
        "on rank 1, .*int9",
    ),
    "short list": (
        lambda x, odd: dist.all_gather([x.clone() for _ in range(2 if odd else 3)], x),
        "on rank 1, .*2 tensors for 3 ranks",
    ),
    "overlap": (
        lambda x, odd: dist.all_reduce(x[:1].expand(len(x)) if odd else x),
        "on rank 1, .*overlaps itself",
    ),
    "splits": (
        lambda x, odd: dist.all_to_all_single(x[:3], x[3:6], None, [1, 1, 2] if odd else None),
        "on rank 1, .*split sizes",
    ),
    "bitwise floats": (lambda x, odd: dist.all_reduce(x, ReduceOp.BAND), "non-integral dtype"),
}


@pytest.mark.parametrize("fault", FAULTS)
@on_ranks(3)
def test_every_rank_hears_of_a_fault_and_carries_on(rank, size, fault):
    call, message = FAULTS[fault]
    for count in (8, 50_000):
        x = torch.ones(count)
        with pytest.raises(qccl.ArgumentError, match=message):
            call(x, rank == 1)
        assert (x == 1).all()
        dist.all_reduce(x)
        assert (x == size).all()


@on_ranks(2)
def test_an_asynchronous_fault_reaches_the_work_and_its_future(rank, size):
    work = dist.all_reduce(torch.ones(1 + rank), async_op=True)
    for wait in (work.wait, work.get_future().wait):
        with pytest.raises(RuntimeError, match="disagree on count"):
            wait()


@pytest.mark.parametrize("call", ["all_reduce", "recv", "send", "monitored_barrier"])
@on_ranks(3)
def test_a_silent_rank_is_named_at_the_timeout(rank, size, call):
    group, x, timeout = dist.new_group(), torch.ones(1), timedelta(seconds=0.3)
    if call != "monitored_barrier":
        group.set_timeout(timeout)
    if rank == 0:
        with pytest.raises(qccl.TimeoutError, match="after 300 ms waiting for (rank 1, )?rank 2"):
            if call == "all_reduce":
                dist.all_reduce(x, group=group)
            elif call == "monitored_barrier":
                group.monitored_barrier(timeout)
            else:
                getattr(dist, call)(x, 2, group)
        with pytest.raises(qccl.TransportError):
            dist.all_reduce(x, group=group)
    dist.barrier()
    with pytest.raises(qccl.TransportError):
        dist.barrier(group)
    dist.destroy_process_group(group)


@on_ranks(2)
def test_a_wait_may_time_out_while_the_call_goes_on(rank, size):
    x, oracle = torch.ones(1), gloo()
    if rank == 0:
        work = dist.all_reduce(x, async_op=True)
        with pytest.raises(qccl.TimeoutError, match="still under way"):
            work.wait(timedelta(seconds=0.3))
    dist.barrier(oracle)
    work.wait() if rank == 0 else dist.all_reduce(x)
    assert x.item() == 2


@pytest.mark.parametrize("async_op", [False, True])
@on_ranks(2)
def test_ctrl_c_ends_a_blocked_call(rank, size, async_op):
    group = dist.new_group()
    if rank == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            dist.all_reduce(torch.ones(1), group=group, async_op=async_op).wait()
    dist.barrier()
    with pytest.raises(qccl.TransportError):
        for _ in range(2):  # Rank 0's part of the first may have reached rank 1 already.
            dist.all_reduce(torch.ones(1), group=group)
    dist.destroy_process_group(group)


@pytest.mark.parametrize("async_op", [False, True])
@on_ranks(2)
def test_a_signal_handler_may_destroy_the_group_of_a_blocked_call(rank, size, async_op):
    group = dist.new_group(timeout=timedelta(hours=1))

    def shut_down(*_):
        dist.destroy_process_group(group)
        raise SystemExit

    if rank == 0:
        signal.signal(signal.SIGUSR1, shut_down)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        with pytest.raises(SystemExit):
            dist.all_reduce(torch.ones(1), group=group, async_op=async_op).wait()
    dist.barrier()
    if rank == 1:
        with pytest.raises(qccl.TransportError):
            for _ in range(2):
                dist.all_reduce(torch.ones(1), group=group)
        dist.destroy_process_group(group)


@on_ranks(2)
def test_destroying_a_group_ends_its_unmatched_transfers(rank, size):
    group, large = dist.new_group(), torch.ones(100_000)
    work = (dist.isend if rank == 0 else dist.irecv)(large, 1 - rank, group, tag=rank)
    dist.destroy_process_group(group)
    with pytest.raises(qccl.TransportError):
        work.wait()


@on_ranks(2)
def test_groups_leave_no_threads_or_descriptors_behind(rank, size):
    def use_a_group():
        group = dist.new_group()
        qccl.all_reduce(torch.ones(10_000), group=group, async_op=True, format="int8").wait()
        (dist.send if rank == 0 else dist.recv)(torch.ones(1), 1 - rank, group)
        dist.destroy_process_group(group)

    def in_use():
        return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

    use_a_group()
    before = in_use()
    for _ in range(10):
        use_a_group()
    # A joined thread may stay listed for a moment.
    assert all(now < then + 5 for now, then in zip(in_use(), before, strict=True))


@functools.cache
def compressed_model():
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 512))
    qccl.compress(model, "int4")
    return model


def prepare(rank, size):
    compressed_model()


def work_until_it_fails(rank, size, load):
    x, model = torch.ones(1 << 19), compressed_model()
    steps = {
        "blocking": lambda: dist.all_reduce(x, ReduceOp.MAX),
        "in flight": lambda: [
            w.wait() for w in [dist.broadcast(p, 0, async_op=True) for p in x.chunk(8)]
        ],
        "ddp": lambda: model(x[:512]).sum().backward(),
        "ring": lambda: [
            work.wait()
            for work in (dist.isend(x, (rank + 1) % size), dist.irecv(x.clone(), (rank - 1) % size))
        ],
    }
    with pytest.raises(RuntimeError):
        while True:
            steps[load]()
    return time.monotonic()


@pytest.mark.parametrize("trial", range(int(os.environ.get("QCCL_TEST_KILLS", "4"))))
def test_survivors_hear_of_a_death_within_two_seconds(trial):
    choose = random.Random(trial)
    size, load = choose.choice([3, 4]), ["blocking", "in flight", "ddp", "ring"][trial % 4]
    victim = choose.randrange(size)
    with Ranks(size, QCCL_SHM=str((trial + trial // 4) % 2)) as ranks:
        ranks.run(prepare)
        ranks.start(work_until_it_fails, load=load)
        time.sleep(choose.uniform(0, 0.3))
        ranks.processes[victim].kill()
        killed = time.monotonic()
        assert max(ranks.results([r for r in range(size) if r != victim])) < killed + 2


def wait_for_a_slow_rank(rank, size, seconds):
    x = torch.tensor([rank])
    if rank == 1:
        time.sleep(seconds)
        dist.send(x, 0)
    elif rank == 0:
        try:
            dist.recv(x, 1)
        except qccl.TransportError as error:
            return str(error)
    return x.item()


@pytest.mark.parametrize("shared_memory", ["0", "1"])
def test_a_death_reaches_a_rank_that_waits_for_another(shared_memory):
    with Ranks(3, QCCL_SHM=shared_memory) as ranks:
        ranks.run(prepare)
        ranks.start(wait_for_a_slow_rank, seconds=60)
        ranks.processes[2].kill()
        assert ranks.results([0]) == ["recv: rank 2 died or aborted"]


@pytest.mark.parametrize("shared_memory", ["0", "1"])
def test_a_rank_may_exit_while_others_carry_on(shared_memory):
    with Ranks(3, QCCL_SHM=shared_memory) as ranks:
        ranks.run(prepare)
        ranks.start(wait_for_a_slow_rank, seconds=1)
        ranks.pipes[2].send(None)
        assert ranks.results([0, 1]) == [1, 1]
        ranks.processes[2].join()
        assert ranks.processes[2].exitcode == 0
