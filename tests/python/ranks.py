"""Runs a function on several ranks, each a real process.

Importing PyTorch takes seconds, so ranks fork from a server that has done it, and tests share them.
"""

import functools
import importlib
import inspect
import multiprocessing
import os
import resource
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from pathlib import Path

import torch
import torch.distributed as dist

os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["qccl", "pytest", "torch._dynamo", "torch.distributed.fsdp"])

PATIENCE = 120  # Seconds, for a busy machine.


def _serve(pipe: Connection, rank: int, size: int, store: str, environment: dict) -> None:
    os.environ.update({name: value.format(rank=rank) for name, value in environment.items()})
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Some tests make a rank abort.
    dist.set_debug_level_from_env()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", ".*deprecated.*")
    dist.init_process_group(
        "qccl", f"file://{store}", timedelta(seconds=PATIENCE), world_size=size, rank=rank
    )
    while request := pipe.recv():
        module, name, arguments = request
        torch.manual_seed(rank)
        try:
            function = inspect.unwrap(getattr(importlib.import_module(module), name))
            pipe.send((True, function(rank, size, **arguments)))
        except BaseException:
            pipe.send((False, traceback.format_exc()))


class Ranks:
    """`size` processes in a qccl group. "{rank}" in a value of `environment` becomes the rank."""

    def __init__(self, size: int, **environment: str) -> None:
        self._directory = tempfile.TemporaryDirectory()
        store = str(Path(self._directory.name, "store"))
        self.pipes, self.processes = [], []
        for rank in range(size):
            ours, theirs = _context.Pipe()
            arguments = (theirs, rank, size, store, environment)
            self.processes.append(_context.Process(target=_serve, args=arguments, daemon=True))
            self.processes[-1].start()
            self.pipes.append(ours)

    def __enter__(self) -> "Ranks":
        return self

    def __exit__(self, *error: object) -> None:
        for process in self.processes:
            process.kill()
            process.join()
        self._directory.cleanup()

    def start(self, function: Callable, **arguments: object) -> None:
        for pipe in self.pipes:
            pipe.send((function.__module__, function.__name__, arguments))

    def start_exit(self) -> None:
        """Has each rank end as a program does, once it has returned its results."""
        for pipe in self.pipes:
            pipe.send(None)

    def results(self, ranks: list[int] | None = None) -> list:
        """What the function returned on these ranks, or on all. Fails as soon as one has failed."""
        pipes = self.pipes if ranks is None else [self.pipes[rank] for rank in ranks]
        results, deadline = {}, time.monotonic() + PATIENCE
        while waiting := [pipe for pipe in pipes if pipe not in results]:
            ready = wait(waiting, deadline - time.monotonic())
            assert ready, f"ranks {[self.pipes.index(pipe) for pipe in waiting]} hang"
            for pipe in ready:
                rank = self.pipes.index(pipe)
                try:
                    succeeded, results[pipe] = pipe.recv()
                except (EOFError, ConnectionError):
                    self.processes[rank].join()
                    succeeded, results[pipe] = False, f"exit code {self.processes[rank].exitcode}"
                assert succeeded, f"on rank {rank}: {results[pipe]}"
        return [results[pipe] for pipe in pipes]

    def run(self, function: Callable, **arguments: object) -> list:
        self.start(function, **arguments)
        return self.results()


_shared: dict[int, Ranks] = {}
# So that the tests cover both: three ranks talk over Gloo, and other numbers through shared memory.
_ENVIRONMENTS = {3: {"QCCL_SHM": "0"}}


def on_ranks(size: int) -> Callable:
    """Makes a test of a function whose first two parameters are the rank and the size."""

    def decorate(function: Callable) -> Callable:
        @functools.wraps(function)
        def test(**arguments: object) -> None:
            ranks = _shared.pop(size, None) or Ranks(size, **_ENVIRONMENTS.get(size, {}))
            try:
                ranks.run(function, **arguments)
            except BaseException:
                ranks.__exit__()
                raise
            _shared[size] = ranks

        parameters = list(inspect.signature(function).parameters.values())
        test.__signature__ = inspect.Signature(parameters[2:])
        return test

    return decorate


@functools.cache
def gloo() -> dist.ProcessGroup:
    """Stock Gloo among the same ranks, as an oracle."""
    return dist.new_group(backend="gloo")


def everyones(value: object) -> list:
    """Each rank's value, by way of stock Gloo."""
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value, group=gloo())
    return values


def assert_same_everywhere(*tensors: torch.Tensor) -> None:
    mine = [
        tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes() for tensor in tensors
    ]
    assert all(theirs == mine for theirs in everyones(mine))


def relative_error(value: torch.Tensor, truth: torch.Tensor) -> float:
    return float((value.double() - truth.double()).norm() / truth.double().norm())


def sample(seed: int, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """The same values on every rank that asks with the same seed."""
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_floating_point or dtype.is_complex:
        drawn = torch.complex64 if dtype.is_complex else torch.float32
        return torch.randn(shape, generator=generator, dtype=drawn).to(dtype)
    return torch.randint(0, 2 if dtype == torch.bool else 100, shape, generator=generator).to(dtype)
