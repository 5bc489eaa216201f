"""Finds the ranks of a group a part of its store that nobody has used."""

import time
from datetime import timedelta

import torch.distributed as dist

from . import _native

_LONGEST_PAUSE = 0.05  # Seconds.


def fresh_store(store: dist.Store, rank: int, size: int, timeout: timedelta) -> dist.Store:
    """All ranks call this together, and get `store` under the same new prefix.

    A store outlives its group when a job restarts or calls `init_process_group` again, and Gloo
    would connect to the old addresses in it. So rank 0 opens a numbered meeting, and starts it once
    every rank has joined. The others keep joining the latest until one starts: an old meeting has
    either had its rank of this number already, or will never start.
    """
    store = dist.PrefixStore(f"qccl/{size}", store)
    deadline = time.monotonic() + timeout.total_seconds()
    pause = _LONGEST_PAUSE / 256

    def wait_for(absent: int) -> None:
        nonlocal pause
        if time.monotonic() >= deadline:
            raise _native.TimeoutError(
                f"connect: timed out after {timeout // timedelta(milliseconds=1)} ms waiting for "
                + (f"rank {absent}" if absent else "rank 0, or a rank that it waits for")
            )
        time.sleep(pause)
        pause = min(1.25 * pause, _LONGEST_PAUSE)

    # Adding 0 reads a number without waiting for it to exist.
    if rank == 0:
        meeting = store.add("latest", 1)
        for other in range(1, size):
            while not store.add(f"{meeting}/joined/{other}", 0):
                wait_for(other)
        store.add(f"{meeting}/started", 1)
    else:
        meeting, joined = 0, False
        while not (joined and store.add(f"{meeting}/started", 0)):
            if (latest := store.add("latest", 0)) == meeting:
                wait_for(0)
            else:
                meeting, joined = latest, store.add(f"{latest}/joined/{rank}", 1) == 1
    return dist.PrefixStore(f"{meeting}/connections", store)
