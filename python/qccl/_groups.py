"""qccl groups that PyTorch has not made: from a store, or beside a group of Gloo's or NCCL's."""

import functools
import weakref
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed import ProcessGroup

from . import _backend, _native
from ._backend import Membership, as_group, find_backend, unlisted
from ._options import Options


def process_group(
    store: dist.Store, rank: int, size: int, options: Options | None = None
) -> ProcessGroup:
    """A qccl group of `size` ranks that meet at `store`. All call this together. It needs no
    `init_process_group`, and so suits libraries such as torchft that replace a group whenever its
    members change. A store may serve one group after another, but groups that start at the same
    time need a `PrefixStore` each.

    PyTorch's tables do not know the group. So name ranks by `group_src` and `group_dst`, and end it
    with its own `shutdown()` or `abort()`.
    """
    if not isinstance(store, dist.Store):
        raise TypeError(f"store must be a torch.distributed.Store, not {type(store).__name__}")
    if not 0 <= rank < size:
        raise ValueError(f"rank is {rank}, but must be from 0 to below the size, {size}")
    place = Membership(store, "qccl", "", rank, list(range(size)), dist.default_pg_timeout)
    return _connect(place, options)


def _connect(place: Membership, options: Options | None) -> ProcessGroup:
    group = as_group(_backend.connect_with(place, options), place.store)
    group._set_group_name(place.name)  # type: ignore[arg-type]
    unlisted.add(group)
    return group


@dataclass
class _Companion:
    group: ProcessGroup
    timeout: timedelta


_companions: weakref.WeakKeyDictionary[ProcessGroup, _Companion] = weakref.WeakKeyDictionary()


def carrier_of(group: ProcessGroup) -> ProcessGroup:
    """The qccl group that carries a model's gradients: the model's own, or else a companion with
    the same ranks and timeout. Making that takes all of those ranks, and no others.

    A companion stays out of PyTorch's tables. Groups are named by counting those, so an entry that
    only some ranks have would give later groups different names on different ranks.
    """
    if find_backend(group) is not None:
        return group
    stock = _stock_backends(group)
    timeout = max(backend.options._timeout for backend in stock)
    if (companion := _companions.get(group)) is None:
        on_nccl = any(backend.name().startswith("nccl") for backend in stock)
        companion = _Companion(_connect_beside(group, timeout, on_nccl), timeout)
        _companions[group] = companion
        _end_companions_with_their_groups()
    if companion.timeout != timeout:
        companion.group.set_timeout(timeout)
        companion.timeout = timeout
    return companion.group


def companion_if_any(group: ProcessGroup) -> ProcessGroup:
    """`group` itself if it has none."""
    return _companions[group].group if group in _companions else group


def _stock_backends(group: ProcessGroup) -> list[Any]:
    backends = list(_backend.backends_in(group))
    stock = [backend for backend in backends if backend.name().startswith(("gloo", "nccl"))]
    if not stock or group.get_group_store() is None:
        kind = backends[0].name() if backends else type(group).__name__
        raise ValueError(
            f"qccl.compress takes a model on a group of Gloo, NCCL or qccl, not of {kind}"
        )
    return stock


def _connect_beside(group: ProcessGroup, timeout: timedelta, on_nccl: bool) -> ProcessGroup:
    ranks = list(dist.distributed_c10d._world.pg_group_ranks.get(group, range(group.size())))
    # The parts of one split may have the same name, and so the same part of the store.
    store = dist.PrefixStore(f"companion/{ranks[0]}", group.get_group_store())
    name = f"{group.group_name}:qccl"
    place = Membership(store, name, group.group_desc, group.rank(), ranks, timeout)
    try:
        # A job that has chosen Gloo for its GPU tensors may be unable to use NCCL.
        return _connect(place, Options(gpu="nccl" if on_nccl else "host"))
    except _native.TimeoutError as error:
        hint = "does every rank of the model's group call qccl.compress?"
        raise _native.TimeoutError(f"{error}; {hint}") from None


@functools.cache
def _end_companions_with_their_groups() -> None:
    """`destroy_process_group` and `_abort_process_group` end each group by one of these methods."""
    shutdown_alone, abort_alone = ProcessGroup.shutdown, ProcessGroup.abort

    # pybind11 tells an override from a call of the base class by these functions' names.
    def shutdown(group: ProcessGroup) -> None:
        try:
            if (companion := _companions.get(group)) is not None:
                unlisted.discard(companion.group)
                shutdown_alone(companion.group)
        finally:
            shutdown_alone(group)

    def abort(group: ProcessGroup) -> None:
        if (companion := _companions.get(group)) is not None:
            abort_alone(companion.group)
        abort_alone(group)

    ProcessGroup.shutdown, ProcessGroup.abort = shutdown, abort  # type: ignore
