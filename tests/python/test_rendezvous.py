"""Groups that meet in a store which others have used."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import Ranks

import qccl


def start_again(rank, size, path, late=None, absent=None, seconds=5):
    if dist.is_initialized():
        dist.destroy_process_group()
    if rank == absent:
        return None
    time.sleep(0.2 * (rank == late))
    store = dist.FileStore(path, -1)  # Without a size, nobody removes the file.
    try:
        dist.init_process_group(
            "qccl", store=store, rank=rank, world_size=size, timeout=timedelta(seconds=seconds)
        )
    except qccl.TimeoutError as error:
        return str(error)
    x = torch.tensor([rank + 1])
    dist.all_reduce(x)
    return x.item()


def test_a_group_can_start_again_on_the_same_store(tmp_path):
    with Ranks(3) as ranks:
        for late in (None, 0, 1, 2):
            assert ranks.run(start_again, path=str(tmp_path / "store"), late=late) == [6, 6, 6]


@pytest.mark.parametrize("absent", [0, 2])
def test_a_start_that_lacks_a_rank_times_out_and_spoils_no_other(tmp_path, absent):
    path = str(tmp_path / "store")
    with Ranks(3) as ranks:
        assert ranks.run(start_again, path=path) == [6, 6, 6]
        errors = ranks.run(start_again, path=path, absent=absent, seconds=2)
        assert f"timed out after 2000 ms waiting for rank {absent}" in errors[0 if absent else 1]
    with Ranks(3) as ranks:  # PyTorch names the groups of a process differently after a failure.
        assert ranks.run(start_again, path=path, late=0) == [6, 6, 6]
