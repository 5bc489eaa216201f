"""Makes the backend for a process group, and finds it again."""

import atexit
import contextlib
import functools
import multiprocessing.util
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from . import _futures, _native, _workarounds  # noqa: F401  (_futures extends works)
from ._options import Options, settings_of
from ._rendezvous import fresh_store


@dataclass(frozen=True)
class Membership:
    """A rank's place in a new group."""

    store: dist.Store
    name: str
    description: str
    rank: int
    global_ranks: list[int]
    timeout: timedelta


def create(group: Any, options: object) -> _native.Backend:
    """Called by PyTorch, with its description of the group and the user's `pg_options`."""
    return connect_with(membership_of(group), options)


def membership_of(group: Any) -> Membership:
    ranks = list(group.global_ranks_in_group or range(group.group_size))
    description = getattr(group, "group_desc", "")  # Only the flight recorder of 2.16 shows it.
    return Membership(
        group.store, group.group_id, description, group.group_rank, ranks, group.timeout
    )


def connect_with(group: Membership, options: object) -> _native.Backend:
    if options is None:
        options = Options()
    if not isinstance(options, Options):
        raise TypeError(f"a qccl group takes qccl.Options, not {type(options).__name__}")
    group = replace(group, timeout=options.timeout or group.timeout)
    stock = _stock_nccl if options.gpu == "nccl" else None
    return connect(group, options, stock, torch.device("cuda"))


def connect(
    group: Membership,
    options: Options,
    make_stock: Callable[[Membership, torch.device], Any] | None,
    stock_device: torch.device,
) -> _native.Backend:
    """`make_stock` makes the backend of PyTorch's that takes exact calls on `stock_device`, at the
    first of them. Without one, GPU tensors travel through host memory."""
    _install_hooks(os.getpid())
    _workarounds.install()
    _workarounds.record_format(group.name, options.format)
    store = fresh_store(group.store, group.rank, len(group.global_ranks), group.timeout)

    def split(store: dist.Store, ranks: list[int], given: Any) -> _native.Backend:
        members = [group.global_ranks[rank] for rank in ranks]
        description, rank = getattr(given, "group_desc", ""), ranks.index(group.rank)
        part = Membership(store, given.group_name, description, rank, members, given._timeout)
        if isinstance(given, Options):
            return connect_with(part, given)
        return connect(part, options, make_stock, stock_device)

    for_stock = replace(group, store=dist.PrefixStore("stock", store))
    return _native.Backend(
        _link_gloo(replace(group, store=store)),
        split,
        functools.partial(_make_stock_for, make_stock, for_stock) if make_stock else None,
        stock_device,
        group.timeout,
        "" if options.format == "exact" else options.format,
        settings_of(options),
        _native.GroupLabel(group.name, group.description, group.global_ranks),
    )


def _make_stock_for(
    make: Callable[[Membership, torch.device], Any],
    group: Membership,
    device: torch.device,
    peer: int | None,
) -> Any:
    """For the whole group, or for this rank and a peer."""
    if peer is None:
        return make(group, device)
    ends = sorted((group.rank, peer))
    name = f"{group.name}:{ends[0]}-{ends[1]}"
    members = [group.global_ranks[end] for end in ends]
    store = dist.PrefixStore(name, group.store)
    rank = ends.index(group.rank)
    return make(replace(group, store=store, name=name, rank=rank, global_ranks=members), device)


def _stock_nccl(group: Membership, device: torch.device) -> Any:
    nccl: Any = dist.ProcessGroupNCCL
    options = nccl.Options()
    options._timeout = group.timeout
    options.group_name = group.name
    options.global_ranks_in_group = group.global_ranks
    # In PyTorch 2.16 this class is the second implementation, which would guess a GPU by the rank.
    bound = [device] if nccl is getattr(dist, "ProcessGroupNCCL2", None) else []
    return nccl(group.store, group.rank, len(group.global_ranks), options, *bound)


def _link_gloo(group: Membership) -> Any:
    gloo: Any = dist.ProcessGroupGloo
    # One interface, and no lazy connections: a lost connection is how ranks learn of a failure.
    interface = os.environ.get("GLOO_SOCKET_IFNAME", "").split(",")[0]
    options = gloo._Options()
    with _new_threads_do_not_preempt():
        if interface:
            options._devices = [gloo.create_device(interface=interface, lazy_init=False)]
        else:
            options._devices = [gloo.create_default_device(lazy_init=False)]
    options._threads = 0  # They serve only Gloo's own collectives.
    options._timeout = group.timeout
    return gloo(group.store, group.rank, len(group.global_ranks), options)


@contextlib.contextmanager
def _new_threads_do_not_preempt() -> Iterator[None]:
    """Where cores are short, Gloo's I/O thread preempts a thread that holds one of its locks, and
    then spins on that lock for milliseconds. A thread inherits its creator's scheduling policy."""
    with contextlib.ExitStack() as restore:
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            with contextlib.suppress(OSError):  # Some sandboxes forbid it.
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                restore.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def backends_in(group: dist.ProcessGroup) -> Iterator[Any]:
    for device in group._device_types:
        backend = group._get_backend(device)
        yield getattr(backend, "wrapped_pg", backend)  # TORCH_DISTRIBUTED_DEBUG=DETAIL


def find_backend(group: dist.ProcessGroup) -> _native.Backend | None:
    for backend in backends_in(group):
        if isinstance(backend, _native.Backend):
            return backend
    return None


unlisted: weakref.WeakSet[dist.ProcessGroup] = weakref.WeakSet()
"""The qccl groups that are not in PyTorch's tables."""


def all_backends() -> list[_native.Backend]:
    found = map(find_backend, [*dist.distributed_c10d._world.pg_map, *unlisted])
    return [backend for backend in found if backend is not None]


def resolve(group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    return dist.distributed_c10d._get_default_group() if group is None else group


def backend_of(group: dist.ProcessGroup | None) -> _native.Backend:
    backend = find_backend(resolve(group))
    if backend is None:
        raise ValueError(
            f"this needs a qccl process group, but the group's backend is {dist.get_backend(group)}"
            '; use dist.init_process_group("qccl") or dist.new_group(backend="qccl")'
        )
    return backend


_formatted: weakref.WeakKeyDictionary[dist.ProcessGroup, dict[str, dist.ProcessGroup]] = (
    weakref.WeakKeyDictionary()
)


def with_format(group: dist.ProcessGroup | None, format: str) -> dist.ProcessGroup:
    """`group` as a second object, whose collectives use `format`. PyTorch's tables of groups do not
    know it, so ranks must be given to it as ranks of the group."""
    group = resolve(group)
    if not is_member(group):
        return group
    known = _formatted.setdefault(group, {})
    if format not in known:
        known[format] = as_group(backend_of(group).with_format(format), group.get_group_store())
    return known[format]


def as_group(backend: _native.Backend, store: dist.Store) -> dist.ProcessGroup:
    group = dist.ProcessGroup(store, backend.rank(), backend.size())
    group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
    for device in ("cpu", "cuda"):
        group._register_backend(torch.device(device), dist.ProcessGroup.BackendType.CUSTOM, backend)
    return group


def is_member(group: dist.ProcessGroup | None) -> bool:
    return group != dist.GroupMember.NON_GROUP_MEMBER


@functools.cache
def _install_hooks(process: int) -> None:
    def leave_groups() -> None:
        """Tells peers that this is no crash. It also stops the workers: one that freed a tensor
        while Python was finalizing would end the process."""
        if os.getpid() == process:
            for backend in all_backends():
                backend.abandon(not hasattr(sys, "last_value"))  # Set by an uncaught exception.

    atexit.register(leave_groups)
    multiprocessing.util.Finalize(None, leave_groups, exitpriority=0)  # Forked ranks skip atexit.
    torch.nn.modules.module.register_module_module_registration_hook(_refuse_quantized_state)


def _refuse_quantized_state(parent: torch.nn.Module, name: str, module: Any) -> None:
    """DDP concatenates buffers before it broadcasts them, which gives them all the same scale."""
    if not isinstance(parent, DistributedDataParallel) or name != "module":
        return
    if find_backend(parent.process_group) is None:
        return
    for key, tensor in (*module.named_parameters(), *module.named_buffers()):
        if tensor.is_quantized and key not in parent.parameters_to_ignore:
            raise ValueError(
                f"DDP cannot synchronize '{key}', of dtype {tensor.dtype}: it would mix up the "
                "scales. Name it in DistributedDataParallel._set_params_and_buffers_to_ignore_for_"
                "model, and send it with dist.broadcast."
            )
