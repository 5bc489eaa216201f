"""Attaches compression to a model's gradients."""

import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from . import _native
from ._ddp import DdpCompression, Scaler

_STATE_VERSION = 1


class Compression:
    """What `compress` has attached. Its state is the residuals of error feedback, and differs from
    rank to rank, so each rank saves and loads its own."""

    def __init__(self, format: str, replicas: Mapping[str, DdpCompression]) -> None:
        self.format = format
        self._replicas = replicas

    def state_dict(self) -> dict[str, Any]:
        """A copy of the state, which `torch.load` reads with `weights_only=True`."""
        replicas = {name: replica.state() for name, replica in self._replicas.items()}
        return {"version": _STATE_VERSION, "replicas": replicas}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Raises ValueError, and changes nothing, if the state is not this rank's of this model."""
        if state.get("version") != _STATE_VERSION:
            raise ValueError(
                f"the state has version {state.get('version')}, and this qccl reads version "
                f"{_STATE_VERSION}; is it from Compression.state_dict()?"
            )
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
    error_feedback: bool | None = None,
    scaler: Scaler | None = None,
    parameter_format: str = "exact",
) -> Compression:
    """Makes the gradients of a DDP, FSDP2 or HSDP model travel in `format`. Every rank calls it,
    and may call it again between steps to change the settings.

    Args:
        model: A model that is already wrapped or sharded, on a qccl group. It may be compiled.
        format: Such as "int8", or "int4:64" for blocks of 64.
        error_feedback: Whether what quantization drops is added to the next step, for 4 bytes of
            memory a parameter. DDP only; by default on below 8 bits.
        scaler: The GradScaler in use, so that the residuals follow its scale.
        parameter_format: FSDP2 only: the format in which parameters are all-gathered. The shards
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
    if error_feedback is None:
        error_feedback = 0 < _native.code_bits(format) < 8

    attached = {name: DdpCompression.of(ddp) for name, ddp in replicas.items()}
    for name, ddp in replicas.items():
        attached[name].configure(format, error_feedback, scaler)
        gradients = [(p.dtype, p.numel()) for p in ddp.parameters() if p.requires_grad]
        _warn_if_exact(format, ddp.process_group.size(), gradients)
    if sharded:
        from ._fsdp import compress_sharded

        _warn_if_exact(format, *compress_sharded(sharded, format, parameter_format))
    return Compression(format, attached)


def why_exact(dtype: torch.dtype, count: int, format: str, ranks: int) -> str | None:
    """Why an average of so many values would travel exact despite `format`: "dtype" or "size"."""
    like = torch.empty((), dtype=dtype, device="cpu").expand(count)
    return _native.why_exact(like, format, ranks)


def _warn_if_exact(format: str, ranks: int, gradients: Iterable[tuple[torch.dtype, int]]) -> None:
    if format == "exact":
        return
    counts: Counter[torch.dtype] = Counter()
    for dtype, count in gradients:
        counts[dtype] += count
    # At best, all the gradients of a dtype travel in one call.
    reasons = {dtype: why_exact(dtype, count, format, ranks) for dtype, count in counts.items()}
    if ranks == 1 and all(reasons.values()):
        reason = "the gradients, because the group has one rank"
    elif dtypes := sorted(str(dtype) for dtype in reasons if reasons[dtype] == "dtype"):
        reason = f"gradients of dtype {' or '.join(dtypes)}"
    elif all(reasons.values()):
        reason = f"the gradients, because they are smaller than {_native.exact_below_bytes} bytes"
    else:
        return
    warnings.warn(f"qccl.compress: {format} does not apply to {reason}", stacklevel=3)
