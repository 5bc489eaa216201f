"""Attaches compression to a model's gradients."""

import contextlib
import math
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, Protocol

import torch
from torch import nn
from torch.distributed import ProcessGroup
from torch.nn.parallel import DistributedDataParallel

from . import _native
from ._backend import backend_of
from ._ddp import DdpCompression, Scaler
from ._feedback import check_version
from ._tally import Tally, real

_STATE_VERSION = 1
# What wrappers add to the names of their models' parameters.
_WRAPPERS = ("_orig_mod", "_checkpoint_wrapped_module")

Gradient = tuple[torch.dtype, Sequence[int], str | None]
"""Its dtype, its shape and any format of its own."""


class _Measurable(Protocol):
    tallies: dict[int, Tally] | None

    def collect(self) -> None: ...


class Compression:
    """What `compress` has attached. Its state is the residuals of error feedback, if that is on.
    They differ from rank to rank, and it is safe to resume without them."""

    def __init__(
        self,
        format: str,
        replicas: Mapping[str, DdpCompression],
        measurable: Sequence[_Measurable],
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
    """Makes the gradients of a DDP, FSDP2 or HSDP model travel in `format`. Every rank calls it,
    and may call it again between steps to change the settings.

    Args:
        model: A model that is already wrapped or sharded, on a qccl group. It may be compiled.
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
    model = getattr(model, "_orig_mod", model)  # What torch.compile wraps.
    replicas = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, DistributedDataParallel)
    }
    # No model is sharded unless this slow import has been made.
    fsdp = sys.modules.get("torch.distributed.fsdp")
    sharded = [module for module in model.modules() if fsdp and isinstance(module, fsdp.FSDPModule)]

    if not replicas and not sharded:
        raise TypeError(
            f"{type(model).__name__} has no DistributedDataParallel or fully_shard module in it: "
            "wrap or shard the model first, and pass the result"
        )
    if sharded and error_feedback:
        raise ValueError("error feedback applies to DDP only, and this model uses fully_shard")
    if not sharded and parameter_format != "exact":
        raise ValueError("parameter_format applies to FSDP2 only: DDP sends no parameters")
    names = {id(p): _plain_name(name, replicas) for name, p in model.named_parameters()}
    own = _own_formats(model, replicas, formats or {})

    attached = {name: DdpCompression.of(ddp) for name, ddp in replicas.items()}
    measurable: list[_Measurable] = [*attached.values()]
    for name, ddp in replicas.items():
        attached[name].configure(format, own, bool(error_feedback), scaler)
        gradients = [
            (p.dtype, real(p).shape, own.get(id(p))) for p in ddp.parameters() if p.requires_grad
        ]
        _warn_if_exact(format, [ddp.process_group], gradients)
    if sharded:
        from ._fsdp import ShardedCompression

        shards = ShardedCompression(sharded, format, own, parameter_format)
        measurable.append(shards)
        _warn_if_exact(format, shards.process_groups, shards.gradients())
    return Compression(format, attached, measurable, names)


def _plain_name(name: str, replicas: Iterable[str]) -> str:
    """A parameter's name as it was before its model was wrapped."""
    for replica in replicas:
        prefix = f"{replica}." if replica else ""
        if name.startswith(f"{prefix}module."):
            name = prefix + name.removeprefix(f"{prefix}module.")
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _own_formats(
    model: nn.Module, replicas: Iterable[str], formats: Mapping[str, str]
) -> dict[int, str]:
    """The formats that `formats` gives to parameters, by their ids."""
    named = [
        (spelling, parameter)
        for name, parameter in model.named_parameters(remove_duplicate=False)
        for spelling in (name, _plain_name(name, replicas))
    ]
    own: dict[int, str] = {}
    for key, format in formats.items():
        if not isinstance(key, str):
            raise TypeError(f"a key of formats must be a name, not a {type(key).__name__}")
        matches = [
            id(p) for name, p in named if fnmatchcase(name, key) or fnmatchcase(name, f"{key}.*")
        ]
        if not matches:
            raise ValueError(f"formats has {key!r}, which matches none of the model's parameters")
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


def _warn_if_exact(
    format: str, groups: Sequence[ProcessGroup], gradients: Sequence[Gradient]
) -> None:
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
    else:
        return
    warnings.warn(f"qccl.compress: {format} does not apply to {reason}", stacklevel=3)
