"""Groups and their works: futures, coalescing, subgroups and PyTorch's modes."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import Ranks, on_ranks
from torch.distributed import ReduceOp

import qccl


@on_ranks(3)
def test_asynchronous_calls_finish_in_any_order(rank, size):
    tensors = [torch.full((10 ** (i % 6),), float(i + rank)) for i in range(12)]
    works = [dist.all_reduce(x, async_op=True) for x in tensors]
    blocking = torch.ones(1)
    dist.all_reduce(blocking)
    assert blocking.item() == size
    for i in reversed(range(12)):
        assert works[i].wait() and works[i].is_completed()
        assert works[i].get_future().value()[0] is tensors[i]
        assert (tensors[i] == 3 * i + 3).all()


@on_ranks(3)
def test_a_callback_may_wait_for_another_call(rank, size):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    first = dist.all_reduce(torch.ones(1 << 18), async_op=True).get_future()
    assert (first.then(again).wait() == size * size).all()


@pytest.mark.parametrize("device", [None, torch.device("cpu")])
@on_ranks(3)
def test_coalescing_manager(rank, size, device):
    x, y, gathered = torch.ones(2), torch.ones(3), torch.empty(2 * size)
    with dist._coalescing_manager(device=device, async_ops=True) as manager:
        dist.all_reduce(x)
        dist.all_reduce(y)
    manager.wait()
    with dist._coalescing_manager(device=device):
        dist.all_gather_into_tensor(gathered, x)
    dist.all_reduce(y)
    assert gathered.tolist() == [size] * 2 * size and y.tolist() == [size * size] * 3


@on_ranks(3)
def test_coalesced_work_tells_of_a_failure(rank, size):
    with dist._coalescing_manager(device=torch.device("cpu"), async_ops=True) as manager:
        dist.all_reduce(torch.ones(rank + 1))
    with pytest.raises(qccl.ArgumentError):
        manager.wait()
    assert not manager.works[0].is_success()


@on_ranks(3)
def test_subgroups(rank, size):
    made = dist.new_group([0, 2])
    split = dist.group.WORLD.split_group([0, 2], timedelta(seconds=60), group_name="ends")
    if rank == 1:
        assert qccl.all_reduce(torch.ones(1), group=made, format="int8") is None
        return
    x = torch.tensor([float(rank)])
    qccl.broadcast(x, 2, made, format="int8")
    split.allreduce([x]).wait()
    assert x.item() == 4
    dist.destroy_process_group(made)
    split.shutdown()


@on_ranks(3)
def test_inference_tensors_and_parameters(rank, size):
    parameter = torch.nn.Parameter(torch.ones(2))
    with torch.inference_mode():
        flags = torch.tensor([1 << rank])
        dist.all_reduce(flags, ReduceOp.BOR, async_op=True).wait()
    dist.all_reduce(parameter, async_op=True).wait()
    assert flags.item() == 7 and parameter.tolist() == [3, 3]


def under_debug_detail(rank, size):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(128, 128))
    qccl.compress(model, "int8")
    model(torch.ones(128)).sum().backward()
    return qccl.stats()["int8"]["calls"], model.module.bias.grad.mean().item()


def test_debug_wrapper():
    with Ranks(2, TORCH_DISTRIBUTED_DEBUG="DETAIL") as ranks:
        assert ranks.run(under_debug_detail) == [(1, pytest.approx(1, rel=0.02))] * 2
