"""Calls and waits inside callbacks and signal handlers."""

import os
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import assert_same_everywhere, gloo, on_ranks, sample
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

import qccl

on_both = pytest.mark.parametrize("backend", ["qccl", "gloo"])


def group_of(backend):
    return dist.group.WORLD if backend == "qccl" else gloo()


def start_sum(value, group=None):
    return dist.all_reduce(torch.tensor([value]), group=group, async_op=True)


@on_ranks(2)
def test_power_sgd_gives_equal_gradients(rank, size):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(8)))
    model = DistributedDataParallel(layers, bucket_cap_mb=1)
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    for step in range(6):
        model.zero_grad()
        loss = model(sample(10 * step + rank, (4, 512))).square().sum()
        time.sleep(0.05 * (rank == step % size))
        loss.backward()
        assert_same_everywhere(*(parameter.grad for parameter in model.parameters()))


@pytest.mark.parametrize(
    "attached", ["at once", "after another call", "to a descendant", "to collect_all"]
)
@on_ranks(2)
def test_a_callbacks_calls_have_one_order(rank, size, attached):
    """Rank 0 attaches the callback before its future completes, and rank 1 afterwards."""

    def callback(_):
        return start_sum(100).get_future().wait()[0].item()

    dist.barrier()
    time.sleep(0.1 * rank)
    first = start_sum(1).get_future()
    time.sleep(0.1 * rank)
    if attached == "to a descendant":
        first = first.then(lambda _: None)
    if attached == "to collect_all":
        first = torch.futures.collect_all([first])
    if attached == "at once":
        third, second = first.then(callback), start_sum(10)
    else:
        second, third = start_sum(10), first.then(callback)
    assert (second.get_future().wait()[0].item(), third.wait()) == (20, 200)


@on_ranks(2)
def test_callbacks_run_in_the_order_attached(rank, size):
    seen, finished = [], start_sum(1)
    finished.wait()
    time.sleep(0.1 * rank)
    earlier = start_sum(10).get_future().then(lambda _: seen.append("earlier"))
    later = finished.get_future().then(lambda _: seen.append("later"))
    torch.futures.wait_all([earlier, later])
    assert seen == ["earlier", "later"]


@pytest.mark.parametrize("way", ["work", "future", "future from before", "collect_all"])
@on_both
@on_ranks(2)
def test_a_callback_may_wait_for_a_later_call(rank, size, backend, way):
    group = group_of(backend)
    dist.barrier(group)
    time.sleep(0.1 * rank)
    first, second = start_sum(1, group).get_future(), start_sum(10, group)
    known = second.get_future()
    waits = {"future": lambda: second.get_future().wait(), "future from before": known.wait}
    if way == "collect_all":
        first = torch.futures.collect_all([first])
    first.then(lambda _: waits.get(way, second.wait)()).wait()
    assert known.value()[0].item() == 20


@on_both
@on_ranks(2)
def test_a_wait_outlasts_the_callbacks(rank, size, backend):
    group, seen = group_of(backend), []
    time.sleep(0.1 * rank)
    first, second = start_sum(1, group), start_sum(10, group)
    first.get_future().add_done_callback(lambda _: time.sleep(0.05) or seen.append(True))
    first.wait()
    assert seen
    second.wait()


@on_ranks(2)
def test_a_callback_may_wait_for_its_own_work_and_hears_of_errors(rank, size):
    time.sleep(0.1 * rank)
    work = start_sum(1)
    assert work.get_future().then(lambda _: work.wait() and work.is_completed()).wait()
    time.sleep(0.1 * rank)
    refused = dist.all_reduce(torch.ones(1 + rank), async_op=True).get_future()
    with pytest.raises(RuntimeError, match="disagree on count"):
        refused.then(lambda future: future.value()).wait()


@on_ranks(2)
def test_a_tensor_may_be_given_other_memory_during_a_call(rank, size):
    time.sleep(0.1 * rank)
    ahead, parameter = start_sum(1), torch.nn.Parameter(torch.ones(4))
    old, work = parameter.data, dist.all_reduce(parameter, async_op=True)
    parameter.data = torch.full((4,), 10.0)
    assert ahead.wait() and work.wait()
    assert (old == size).all() and (parameter == 10).all()


def signal_in(seconds, number):
    threading.Timer(seconds, os.kill, (os.getpid(), number)).start()


@pytest.mark.parametrize("call", ["blocking", "waited", "sparse"])
@on_both
@on_ranks(3)
def test_a_handlers_calls_follow_the_interrupted_one(rank, size, backend, call):
    group, flag, grads = group_of(backend), torch.tensor([rank]), []

    def handler(*_):
        dist.barrier(group)
        dist.broadcast(flag, 1, group)
        weight = torch.ones(1, requires_grad=True)
        grads.extend(torch.autograd.grad(2 * weight.view(()), weight))

    signal.signal(signal.SIGUSR1, handler)
    dist.barrier(group)
    signal_in(0.1, signal.SIGUSR1) if rank < 2 else time.sleep(0.5)
    x = torch.ones(3).to_sparse() if call == "sparse" else torch.ones(3)
    work = dist.all_reduce(x, group=group, async_op=call == "waited")
    assert work is None or work.wait()
    if rank == 2:
        handler()
    dist.barrier(group)
    assert (x.to_dense() == size).all() and flag.item() == 1 and grads == [2]


@on_ranks(2)
def test_a_handler_may_raise_after_its_call_and_the_group_goes_on(rank, size):
    def save_and_stop(*_):
        dist.barrier()
        raise SystemExit

    signal.signal(signal.SIGUSR1, save_and_stop)
    dist.barrier()
    time.sleep(0.4) if rank else signal_in(0.1, signal.SIGUSR1)
    x = torch.ones(1)
    with pytest.raises(SystemExit):
        dist.all_reduce(x)
        save_and_stop()
    dist.all_reduce(x)
    assert x.item() == 4


@on_ranks(2)
def test_ctrl_c_ends_a_handlers_call_too(rank, size):
    group = dist.new_group(timeout=timedelta(hours=1))
    if rank == 0:
        signal.signal(signal.SIGUSR1, lambda *_: dist.barrier(group))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal_in(0.1, signal.SIGUSR1)
        signal_in(0.5, signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            dist.all_reduce(torch.ones(1), group=group)
        with pytest.raises(qccl.TransportError, match="a signal interrupted"):
            dist.barrier(group)
    dist.barrier()
    dist.destroy_process_group(group)
