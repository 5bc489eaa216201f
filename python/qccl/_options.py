"""The settings of a process group."""

import functools
import numbers
from dataclasses import KW_ONLY, dataclass, fields, replace
from datetime import timedelta
from typing import Any, Literal

from torch._C._distributed_c10d import Backend

from . import _native, _workarounds

_SIZES = ("staging_bytes", "gpu_staging_bytes", "chunk_bytes", "exact_below_bytes")
_KINDS = {
    "link_speed": (numbers.Real, "a number of bits a second"),
    "round_trip": (timedelta, "a datetime.timedelta"),
    "host_id": (str, "a name"),
    "shared_memory": (bool, "True or False"),
    "lossless": (bool, "True or False"),
}


@dataclass(frozen=True)
class Options(Backend.Options):
    """For `pg_options` of `init_process_group`, `new_group` and `split_group`, and for
    `backend_override` of `init_device_mesh`. `new_group` does not inherit them.

    A setting that is None keeps its default. The sizes and the link's figures must be the same on
    all ranks.

    Attributes:
        format: For every float collective of the group but broadcast and scatter, whatever it
            carries. Leave the default group exact: losses and metrics pass through it.
        gpu: Whether GPU tensors travel over NCCL, or compressed through host memory.
        timeout: Replaces the group's, for the functions that take none. 30 minutes.
        exact_below_bytes: A smaller call travels exact although it names a format. 32 KiB.
        staging_bytes: The most staging memory that the group holds on the host. 64 MiB.
        gpu_staging_bytes: The same on the GPU. 256 MiB.
        chunk_bytes: The largest message of a pipeline. The transport's choice.
        link_speed: In bits a second, for each rank. Measured.
        round_trip: Between the farthest ranks. Measured.
        host_id: Ranks with the same one share a host. QCCL_HOST_ID, or else the host's name.
        shared_memory: Whether ranks of one host use it. They do, unless QCCL_SHM is 0.
        lossless: Whether this rank compresses what it sends without loss. Where that saves time.
    """

    format: str = "exact"
    _: KW_ONLY
    gpu: Literal["nccl", "host"] = "nccl"
    timeout: timedelta | None = None
    exact_below_bytes: int | None = None
    staging_bytes: int | None = None
    gpu_staging_bytes: int | None = None
    chunk_bytes: int | None = None
    link_speed: float | None = None
    round_trip: timedelta | None = None
    host_id: str | None = None
    shared_memory: bool | None = None
    lossless: bool | None = None

    def __post_init__(self) -> None:
        _native.canonical_format(self.format)
        if self.gpu not in ("nccl", "host"):
            raise ValueError(f"gpu is {self.gpu!r}: expected 'nccl' or 'host'")
        if not isinstance(self.timeout, timedelta | None):
            raise TypeError(f"timeout is {self.timeout!r}: expected a datetime.timedelta")
        if self.timeout is not None and self.timeout < timedelta(milliseconds=1):
            raise ValueError(f"timeout is {self.timeout!r}: expected a millisecond or more")
        settings_of(self)
        super().__init__("qccl", *filter(None, [self.timeout]))
        _workarounds.let_options_name_their_backend()

    # The base class has no state of its own to keep, and cannot be copied or pickled in every
    # version of PyTorch.

    def __copy__(self) -> "Options":
        return replace(self)

    def __deepcopy__(self, memo: object) -> "Options":
        return replace(self)

    def __reduce__(self) -> tuple[Any, ...]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return functools.partial(type(self), **values), ()


def settings_of(options: Options) -> _native.Settings:
    settings = _native.Settings()
    kinds = dict.fromkeys(_SIZES, (numbers.Integral, "a whole number of bytes")) | _KINDS
    for name, (kind, expected) in kinds.items():
        value = getattr(options, name)
        if value is None:
            continue
        if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
            raise TypeError(f"{name} is {value!r}: expected {expected}")
        if name in _SIZES and not 0 <= getattr(options, name) < 2**63:
            raise ValueError(f"{name} is {value!r}: expected {expected}, from 0 up")
        setattr(settings, name, value)
    return settings
