"""Makes the backend for a process group, and finds it again."""

import atexit
import contextlib
import functools
import multiprocessing.util
import os
import weakref
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from . import _native


@dataclass(frozen=True)
class Options:
    """For `pg_options` of `init_process_group` and `new_group`. New groups do not inherit them.

    Attributes:
        format: For every float collective of the group, whatever it carries. Leave the default
            group exact: losses, metrics and parameters pass through it.
        gpu: Whether GPU tensors travel over NCCL, or compressed through host memory.
    """

    format: str = "exact"
    _: KW_ONLY
    gpu: Literal["nccl", "host"] = "nccl"

    def __post_init__(self) -> None:
        _native.canonical_format(self.format)
        if self.gpu not in ("nccl", "host"):
            raise ValueError(f"gpu is {self.gpu!r}: expected 'nccl' or 'host'")


def create(group: Any, options: object) -> _native.Backend:
    """Called by PyTorch, with its description of the group and the user's `pg_options`."""
    if options is None:
        options = Options()
    if not isinstance(options, Options):
        raise TypeError(f"a qccl group takes qccl.Options, not {type(options).__name__}")
    _install_hooks(os.getpid())

    inner = _connect_gloo(group.store, group.group_rank, group.group_size, group.timeout)
    route = getattr(_native.GpuRoute, options.gpu)
    format = "" if options.format == "exact" else options.format
    return _native.Backend(inner, _connect_gloo, route, group.timeout, format)


def _connect_gloo(store: dist.Store, rank: int, size: int, timeout: timedelta) -> Any:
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
    options._timeout = timeout
    return gloo(store, rank, size, options)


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


def find_backend(group: dist.ProcessGroup) -> _native.Backend | None:
    for device in group._device_types:
        backend = group._get_backend(device)
        backend = getattr(backend, "wrapped_pg", backend)  # TORCH_DISTRIBUTED_DEBUG=DETAIL
        if isinstance(backend, _native.Backend):
            return backend
    return None


def all_backends() -> list[_native.Backend]:
    found = map(find_backend, dist.distributed_c10d._world.pg_map)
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
        backend = backend_of(group).with_format(format)
        twin = dist.ProcessGroup(group.get_group_store(), group.rank(), group.size())
        twin._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
        for device in ("cpu", "cuda"):
            twin._register_backend(
                torch.device(device), dist.ProcessGroup.BackendType.CUSTOM, backend
            )
        known[format] = twin
    return known[format]


def is_member(group: dist.ProcessGroup | None) -> bool:
    return group != dist.GroupMember.NON_GROUP_MEMBER


@functools.cache
def _install_hooks(process: int) -> None:
    def leave_groups() -> None:
        """Tells peers that this is no crash. It also stops the workers: one that freed a tensor
        while Python was finalizing would end the process."""
        if os.getpid() == process:
            for backend in all_backends():
                backend.abandon()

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
