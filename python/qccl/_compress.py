"""Attaches compression to a model's gradients."""

import contextlib
import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Protocol

import torch
from torch import nn
from torch.distributed import ProcessGroup

from . import _native
from ._backend import backend_of
from ._ddp import DdpCompression, Scaler
from ._deepspeed import DeepSpeedCompression
from ._feedback import check_version
from ._flat import Gradient
from ._tally import Tally
from ._wrappers import Wrappers

_STATE_VERSION = 1


class _Attached(Protocol):
    tallies: dict[int, Tally] | None

    @property
    def process_groups(self) -> list[ProcessGroup]: ...
    def gradients(self) -> list[Gradient]: ...
    def collect(self) -> None: ...


class Compression:
    """What `compress` has attached. Its state is the residuals of error feedback, if that is on.
    They differ from rank to rank, and it is safe to resume without them."""

    def __init__(
        self,
        format: str,
        replicas: Mapping[str, DdpCompression],
        measurable: Sequence[_Attached],
        names: Mapping[int, str],
    ) -> None:
        self.format = format
        self._replicas, self._measurable, self._names = replicas, measurable, names

    @contextlib.contextmanager
    def measure(self) -> Iterator[dict[str, Tally]]:
        """Compares the gradients of the backward passes inside it with exact ones, which it also
        sends. All ranks enter it together. Once it ends, its dict has each parameter's Tally."""
        if any(part.tallies is not None for part in self._measurable):
            raise RuntimeError("this model's errors are already being measured")
        by_id: dict[int, Tally] = {}
        by_name: dict[str, Tally] = {}
        for part in self._measurable:
            part.tallies = by_id
        try:
            yield by_name
            for part in self._measurable:
                part.collect()
        finally:
            for part in self._measurable:
                part.tallies = None
        by_name.update((name, by_id[key]) for key, name in self._names.items() if key in by_id)

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state, which `torch.load` reads with `weights_only=True`."""
        replicas = {name: replica.state() for name, replica in self._replicas.items()}
        return {"version": _STATE_VERSION, "replicas": replicas}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Raises ValueError, and changes nothing, if the state is damaged or is another model's.
        Warns, and goes on with no residuals, if they are not this rank's."""
        check_version(state, _STATE_VERSION, "Compression")
        saved = state["replicas"]
        if saved.keys() != self._replicas.keys():
            raise ValueError(
                f"the state is of the DDP modules {list(saved)}, not of {list(self._replicas)}"
            )
        for name, replica in self._replicas.items():
            replica.check(saved[name])
        for name, replica in self._replicas.items():
            replica.load(saved[name])


def compress(
    model: nn.Module,
    format: str = "int8",
    *,
    formats: Mapping[str, str] | None = None,
    error_feedback: bool | None = None,
    scaler: Scaler | None = None,
    parameter_format: str = "exact",
) -> Compression:
    """Makes a model's gradients travel in `format`. The job may stay on Gloo or NCCL: qccl then
    makes a group of its own beside the model's, which ends with that one.

    Every rank of the model's group calls it, and no other need. Call it again between steps to
    change the settings. It raises where it cannot attach, and warns where nothing would shrink.

    Args:
        model: Under DistributedDataParallel, `fully_shard`, FullyShardedDataParallel or either
            `replicate`, or a DeepSpeed engine of ZeRO's stages 0 to 2. It may be compiled.
        format: Such as "int8", or "int4:64" for blocks of 64.
        formats: Other formats for some parameters, such as {"lm_head": "exact"}. A key is the name
            of a parameter or a module, and may have wildcards. The last one that matches counts.
        error_feedback: Whether what quantization drops is added to the next step, for 4 bytes of
            memory a parameter. DDP only, and off by default.
        scaler: The GradScaler in use, so that error feedback follows its scale.
        parameter_format: FSDP2 only: the format in which matrices are all-gathered. The shards
            that the optimizer updates stay exact.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"compress takes one nn.Module, not a {type(model).__name__}: call it once for each "
            "wrapped or sharded model"
        )
    format, parameter_format = map(_native.canonical_format, (format, parameter_format))
    found = Wrappers(model)
    if error_feedback and (found.fsdp2 or found.fsdp1 or found.deepspeed):
        raise ValueError("error feedback applies to DDP only, not to FSDP or DeepSpeed")
    if not found.fsdp2 and parameter_format != "exact":
        raise ValueError(
            "parameter_format applies to FSDP2 only, and this model has no fully_shard"
        )
    keys = found.named_keys()
    own = _own_formats([*keys, *((found.plain(name), key) for name, key in keys)], formats or {})

    replicas = {name: DdpCompression.of(ddp) for name, ddp in found.ddp.items()}
    for replica in replicas.values():
        replica.configure(format, own, bool(error_feedback), scaler)
    attached: list[_Attached] = [*replicas.values()]
    attached += (DeepSpeedCompression(engine, format, own) for engine in found.deepspeed.values())
    # These imports are slow, unless the program has made them to shard its model.
    if found.fsdp2:
        from ._fsdp import ShardedCompression

        attached.append(ShardedCompression([*found.fsdp2.values()], format, own, parameter_format))
    if found.fsdp1:
        from ._fsdp1 import Fsdp1Compression

        attached.append(Fsdp1Compression([*found.fsdp1.values()], format, own))

    for part in attached:
        _warn_if_exact(format, part)
    names: dict[int, str] = {}
    for name, key in keys:
        names.setdefault(key, found.plain(name))
    return Compression(format, replicas, attached, names)


def _own_formats(named: Sequence[tuple[str, int]], formats: Mapping[str, str]) -> dict[int, str]:
    """The formats that `formats` gives to parameters, by their keys."""
    own: dict[int, str] = {}
    for pattern, format in formats.items():
        if not isinstance(pattern, str):
            raise TypeError(f"a key of formats must be a name, not a {type(pattern).__name__}")
        matches = [
            key
            for name, key in named
            if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
        ]
        if not matches:
            raise ValueError(
                f"formats has {pattern!r}, which matches none of the model's parameters"
            )
        own |= dict.fromkeys(matches, _native.canonical_format(format))
    return own


def why_exact(
    dtype: torch.dtype,
    count: int,
    format: str,
    ranks: int,
    exact_below: int = _native.exact_below_bytes,
) -> str | None:
    """Why an average of so many values would travel exact despite `format`: "dtype" or "size"."""
    like = torch.empty((), dtype=dtype, device="cpu").expand(count)
    return _native.why_exact(like, format, ranks, exact_below)


def _warn_if_exact(format: str, part: _Attached) -> None:
    groups, gradients = part.process_groups, part.gradients()
    if format == "exact" or not groups:
        return
    ranks = max(group.size() for group in groups)
    least = min(backend_of(group).exact_below_bytes for group in groups)
    counts: Counter[torch.dtype] = Counter()
    for dtype, shape, _ in gradients:
        counts[dtype] += math.prod(shape)
    # At best, all the gradients of a dtype travel in one call.
    reasons = {
        dtype: why_exact(dtype, count, format, ranks, least) for dtype, count in counts.items()
    }
    if ranks == 1 and all(reasons.values()):
        reason = "the gradients, because the group has one rank"
    elif dtypes := sorted(str(dtype) for dtype in reasons if reasons[dtype] == "dtype"):
        reason = f"gradients of dtype {' or '.join(dtypes)}"
    elif all(reasons.values()):
        reason = f"the gradients, because they are smaller than {least} bytes"
    elif not any(own or _native.is_matrix(shape) for _, shape, own in gradients):
        reason = "the gradients, because none is a matrix; name those to compress in `formats`"
    elif not getattr(part, "saves_bytes", True):
        reason = "these gradients, because FSDP1's layout would cost all that it saves"
    else:
        return
    warnings.warn(f"qccl.compress: {format} does not apply to {reason}", stacklevel=3)
