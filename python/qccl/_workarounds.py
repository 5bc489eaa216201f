"""Corrects what PyTorch assumes of a backend that is not one of its own."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from . import _native

_formats: dict[str, str] = {}  # Of the groups that have one, by name.


@functools.cache
def install() -> None:
    _keep_new_groups_from_splitting()
    # PyTorch 2.11's split_group copies these, and with None takes those of the C++ backend.
    if not hasattr(_native.Backend, "options"):
        _native.Backend.options = None  # type: ignore[assignment, misc]
    # Code such as ShardedTensor.gather takes any device of a backend's but the CPU to be there.
    if torch.cuda.device_count() == 0:
        dist.Backend.backend_capability["qccl"] = ["cpu"]
    # PyTorch's own entries would double those of src/torch/flight_log.cpp, and have no format.
    if _native.feeds_flight_recorder:
        getattr(dist.distributed_c10d, "_FR_SELF_RECORDING_BACKENDS", set[str]()).add("qccl")


@functools.cache
def let_options_name_their_backend() -> None:
    """Given options alone, a mesh keeps the job's backend, and Gloo would ignore qccl's."""
    meshes: Any = dist.device_mesh
    normalize = meshes._normalize_backend_override

    def named(*args: Any, **kwargs: Any) -> Iterator[tuple[str | None, Any]]:
        for backend, options in normalize(*args, **kwargs):
            is_ours = getattr(options, "backend", None) == "qccl"
            yield backend or ("qccl" if is_ours else None), options

    meshes._normalize_backend_override = named


def _keep_new_groups_from_splitting() -> None:
    """With `device_id`, PyTorch makes an NCCL group by splitting the default one if that can be
    split at all, and then finds that it is not NCCL's. DeviceMesh does need qccl's to be split."""
    c10d: Any = dist.distributed_c10d
    split_source = c10d._get_split_source

    def unless_qccl(*arguments: Any) -> Any:
        backend = split_source(*arguments)
        return None if isinstance(backend, _native.Backend) else backend

    c10d._get_split_source = unless_qccl


def record_format(group_name: str, format: str) -> None:
    if format == "exact":
        _formats.pop(group_name, None)
    else:
        _tell_meshes_apart_by_format()
        _formats[group_name] = format


@functools.cache
def _tell_meshes_apart_by_format() -> None:
    """Meshes over the same ranks compare equal, and DTensor's caches then put the first in place of
    the second, with its groups."""
    same_ranks = DeviceMesh.__eq__

    def formats(mesh: Any) -> dict[int, str]:
        names = enumerate(getattr(mesh, "_dim_group_names", ()))
        return {dimension: _formats[name] for dimension, name in names if name in _formats}

    def equal(mesh: DeviceMesh, other: object) -> bool:
        return mesh is other or (same_ranks(mesh, other) and formats(mesh) == formats(other))

    DeviceMesh.__eq__ = equal  # type: ignore[method-assign, assignment]
