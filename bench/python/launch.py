"""Starts the ranks of a benchmark on this machine."""

import os
import tempfile
from collections.abc import Callable

import torch
import torch.distributed as dist


def run_ranks(size: int, function: Callable[[], None]) -> None:
    """Calls `function` in each of `size` single-threaded processes of a qccl group."""

    def rank_main(rank: int) -> None:
        torch.set_num_threads(1)
        dist.init_process_group("qccl", f"file://{directory}/store", world_size=size, rank=rank)
        function()
        dist.barrier()
        dist.destroy_process_group()

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as directory:
        torch.multiprocessing.start_processes(rank_main, nprocs=size, start_method="fork")
