"""Compression of one DistributedDataParallel module. The hook is src/torch/compressor.cpp."""

import warnings
import weakref
import zlib
from collections.abc import Mapping
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from . import _native
from ._backend import backend_of
from ._flat import Gradient
from ._groups import carrier_of
from ._tally import Tally, real

# Beyond these, a residual that followed the scale would overflow or vanish.
_LOSS_SCALES = (1e-30, 1e30)


class Scaler(Protocol):
    def get_scale(self) -> float: ...


class DdpCompression:
    @classmethod
    def of(cls, ddp: DistributedDataParallel) -> "DdpCompression":
        if ddp.__dict__.get("_qccl") is None:
            ddp.__dict__["_qccl"] = cls(ddp)
        return ddp.__dict__["_qccl"]

    def __init__(self, ddp: DistributedDataParallel) -> None:
        if ddp._use_python_reducer:
            raise ValueError(
                'with optimize_ddp="python_reducer", DDP goes around its communication hook, so '
                "qccl cannot compress; use the default setting"
            )
        if ddp._delay_all_reduce_params:
            raise ValueError("qccl cannot compress DDP's delay_all_reduce_named_params")
        if ddp._comm_hooks:
            raise ValueError(
                "DDP takes one communication hook, and this model has one already (DDP's own "
                "mixed_precision installs one; use torch.autocast instead)"
            )
        # Weak, because the reducer holds `_begin_step` where the garbage collector cannot see it.
        self._ddp = weakref.ref(ddp)
        # What the state needs, which may be saved after the wrapper has gone.
        self._module, self._group = ddp.module, ddp.process_group
        begin_step = weakref.WeakMethod(self._begin_step)
        self._scaler: Scaler | None = None
        self._formats: Mapping[int, str] = {}
        # Each parameter's errors by its id, while they are being measured.
        self.tallies: dict[int, Tally] | None = None
        self._compressor = _native.Compressor(
            ddp.reducer,
            backend_of(carrier_of(ddp.process_group)),
            lambda: begin_step()(),  # type: ignore[misc]
        )

    def configure(
        self, format: str, formats: Mapping[int, str], feedback: bool, scaler: Scaler | None
    ) -> None:
        """`formats` has those of single parameters, by their ids."""
        self._follow_group()
        trained = {name: p for name, p in self._parameters().items() if p.requires_grad}
        own = [(p, formats[id(p)]) for p in trained.values() if id(p) in formats]
        if feedback and not self._compressor.has_residuals:
            # Some checkpointers load only what the state has a place for.
            zeros = {
                name: torch.zeros(()).expand(real(p).shape)
                for name, p in self._compressible(trained).items()
            }
            self._restore({"residuals": zeros, "loss_scale": 1.0})
        self._compressor.configure(format, feedback, own)
        self._scaler, self._formats = scaler, formats

    @property
    def process_groups(self) -> list[dist.ProcessGroup]:
        return [carrier_of(self._group)]

    def gradients(self) -> list[Gradient]:
        trained = (p for p in self._module.parameters() if p.requires_grad)
        return [(p.dtype, real(p).shape, self._formats.get(id(p))) for p in trained]

    def _compressible(self, parameters: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Those whose gradients DDP averages as dense floats of 32 bits or fewer."""
        sparse = {
            id(m.weight) for m in self._module.modules() if getattr(m, "sparse", None) is True
        }
        ignored = getattr(self._ddp(), "parameters_to_ignore", ())
        return {
            name: p
            for name, p in parameters.items()
            if p.dtype.to_real() != torch.float64 and id(p) not in sparse and name not in ignored
        }

    def __reduce__(self) -> tuple[type, tuple[()]]:
        warnings.warn(
            "a copy of a DDP model loses its communication hook, and its gradients travel exact: "
            "call qccl.compress on the copy before training it",
            stacklevel=2,
        )
        return type(None), ()

    def _follow_group(self) -> None:
        """An elastic job moves DDP to another group between steps, and tells no hook. The residuals
        were owed to the old group."""
        if (ddp := self._ddp()) is not None and ddp.process_group is not self._group:
            self._compressor.load([], self._compressor.loss_scale)
            self._group = ddp.process_group

    def _begin_step(self) -> _native.Step:
        self._follow_group()
        self._compressor.move_to(backend_of(carrier_of(self._group)))
        ddp, gain = self._ddp(), 1.0
        if ddp is not None and ddp._join_config.enable and not ddp._divide_by_initial_world_size:
            # A rank that has joined runs the hook too, but outside any backward pass.
            in_backward = torch._C._current_graph_task_id() != -1
            active = torch.tensor(int(in_backward), device=ddp.device)
            dist.all_reduce(active, group=ddp.process_group)
            gain = ddp.process_group.size() / max(int(active), 1)
        scale = self._scaler.get_scale() if self._scaler and self._compressor.has_residuals else 1.0
        may_skip = ddp is not None and (ddp.find_unused_parameters or ddp.static_graph)
        self.collect()
        return _native.Step(scale, gain, may_skip, self.tallies is not None)

    def collect(self) -> None:
        """Brings `tallies` up to date."""
        samples = self._compressor.take_samples()
        if self.tallies is None:
            return
        for parameters, *buckets in samples:
            counts = [real(parameter).numel() for parameter in parameters]
            truths, results = (real(bucket).flatten().split(counts) for bucket in buckets)
            for key, truth, result in zip(map(id, parameters), truths, results, strict=True):
                self.tallies[key] = self.tallies.get(key, Tally()) + Tally.of(truth, result)

    def _parameters(self) -> dict[str, Tensor]:
        module = getattr(self._module, "_orig_mod", self._module)
        return dict(module.named_parameters())

    def _place(self) -> dict[str, int]:
        return {"rank": self._group.rank(), "world_size": self._group.size()}

    def state(self) -> dict[str, Any]:
        self._follow_group()
        residuals, levels = {}, {}
        for name, parameter in self._parameters().items():
            if (found := self._compressor.residual(parameter)) is not None:
                residuals[name] = _shaped_like(parameter, found[0]).clone()
                levels[name] = float(found[1])
        state = {**self._place(), "loss_scale": self._compressor.loss_scale, "residuals": residuals}
        # A distributed checkpoint must have every key of the state that it is loaded into, and
        # takes a tuple whole. So what the first release did not save rides with the rank.
        if residuals:
            state["rank"] = (state["rank"], _checksum(state), levels)
        return state

    def check(self, state: Mapping[str, Any]) -> None:
        if not _LOSS_SCALES[0] <= state["loss_scale"] <= _LOSS_SCALES[1]:
            raise ValueError(f"the state is damaged: its loss_scale is {state['loss_scale']}")
        parameters = self._parameters()
        for name, residual in state["residuals"].items():
            if name not in parameters or residual.shape != real(parameters[name]).shape:
                raise ValueError(f"the model has no '{name}' of shape {tuple(residual.shape)}")
            if not residual.isfinite().all():
                raise ValueError(f"the residual of '{name}' is damaged: it is not finite")

    def load(self, state: Mapping[str, Any]) -> None:
        self._follow_group()
        if isinstance(state["rank"], tuple):
            state = {
                **state,
                **dict(zip(("rank", "checksum", "levels"), state["rank"], strict=True)),
            }
        if (saved := {key: state[key] for key in self._place()}) != self._place():
            obstacle = f"they were saved with {saved}, but here it is {self._place()}"
        elif "checksum" in state and state["checksum"] != _checksum(state):
            obstacle = "they have been changed, or mixed with other ranks'"
        else:
            return self._restore(state)
        self._compressor.load([], 1.0)
        if any(residual.any() for residual in state["residuals"].values()):
            warnings.warn(
                f"qccl resumes without the residuals of error feedback, which is safe: {obstacle}. "
                "To keep them, save each rank's state in a file or under a key of its own.",
                stacklevel=3,
            )

    def _restore(self, state: Mapping[str, Any]) -> None:
        by_name, residuals = self._parameters(), []
        for name, saved in state["residuals"].items():
            parameter = by_name[name]
            flat = torch.empty(saved.numel(), dtype=torch.float32, device=parameter.device)
            _shaped_like(parameter, flat).copy_(saved)
            # Early states have no levels. No residual is larger than twice all ranks' gradients.
            level = state.get("levels", {}).get(name, -flat.norm() / (2 * self._group.size()))
            residuals.append((parameter, flat, flat.new_tensor(float(level))))
        self._compressor.load(residuals, state["loss_scale"])


def _checksum(state: Mapping[str, Any]) -> int:
    """Tells a rank's own state from a mix: where ranks save under one key, a distributed
    checkpoint keeps each entry from whichever rank it likes."""
    checksum = int(state["rank"])
    for _, residual in sorted(state["residuals"].items()):
        checksum = zlib.crc32(residual.to("cpu", torch.float32).contiguous().numpy(), checksum)
    return checksum


def _shaped_like(parameter: Tensor, flat: Tensor) -> Tensor:
    """A bucket holds a gradient in the order of its parameter's memory, channels_last or not."""
    dense = torch.empty_like(real(parameter), device="meta")
    return flat.as_strided(dense.shape, dense.stride())
