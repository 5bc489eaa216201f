"""Compression of one DistributedDataParallel module. The hook is src/torch/compressor.cpp."""

import warnings
import weakref
from collections.abc import Mapping
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from . import _native
from ._backend import backend_of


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
        self._feedback = False
        self._compressor = _native.Compressor(
            ddp.reducer,
            backend_of(ddp.process_group),
            lambda: begin_step()(),  # type: ignore[misc]
        )

    def configure(self, format: str, feedback: bool, scaler: Scaler | None) -> None:
        self._follow_group()
        self._compressor.configure(format, feedback)
        self._feedback, self._scaler = feedback, scaler

    def __reduce__(self) -> tuple[type, tuple[()]]:
        warnings.warn(
            "a copy of a DDP model loses its communication hook, and its gradients travel exact: "
            "call qccl.compress on the copy before training it",
            stacklevel=2,
        )
        return type(None), ()

    def _follow_group(self) -> None:
        """An elastic job moves DDP to another group between steps, and tells no hook."""
        if (ddp := self._ddp()) is not None and ddp.process_group is not self._group:
            self._compressor.move_to(backend_of(ddp.process_group))
            self._group = ddp.process_group

    def _begin_step(self) -> _native.Step:
        self._follow_group()
        ddp, gain = self._ddp(), 1.0
        if ddp is not None and ddp._join_config.enable and not ddp._divide_by_initial_world_size:
            # A rank that has joined runs the hook too, but outside any backward pass.
            in_backward = torch._C._current_graph_task_id() != -1
            active = torch.tensor(int(in_backward), device=ddp.device)
            dist.all_reduce(active, group=ddp.process_group)
            gain = ddp.process_group.size() / max(int(active), 1)
        scale = self._scaler.get_scale() if self._feedback and self._scaler else 1.0
        return _native.Step(scale, gain)

    def _parameters(self) -> dict[str, Tensor]:
        module = getattr(self._module, "_orig_mod", self._module)
        return dict(module.named_parameters())

    def _place(self) -> dict[str, int]:
        return {"rank": self._group.rank(), "world_size": self._group.size()}

    def state(self) -> dict[str, Any]:
        self._follow_group()
        residuals = {}
        for name, parameter in self._parameters().items():
            if (flat := self._compressor.residual(parameter)) is not None:
                residuals[name] = _shaped_like(parameter, flat).clone()
        return {**self._place(), "loss_scale": self._compressor.loss_scale, "residuals": residuals}

    def check(self, state: Mapping[str, Any]) -> None:
        self._follow_group()
        if (saved := {key: state[key] for key in self._place()}) != self._place():
            raise ValueError(
                f"the state was saved with {saved}, but here it is {self._place()}; each rank has "
                "residuals of its own, and it is safe to start without them"
            )
        if state["residuals"] and not self._feedback:
            raise ValueError("the state has residuals, but error feedback is off")
        parameters = self._parameters()
        for name, residual in state["residuals"].items():
            if name not in parameters or residual.shape != _real(parameters[name]).shape:
                raise ValueError(f"the model has no '{name}' of shape {tuple(residual.shape)}")
            if not residual.isfinite().all():
                raise ValueError(f"the residual of '{name}' is damaged: it is not finite")

    def load(self, state: Mapping[str, Any]) -> None:
        by_name = self._parameters()
        parameters, residuals = [by_name[name] for name in state["residuals"]], []
        for parameter, saved in zip(parameters, state["residuals"].values(), strict=True):
            flat = torch.empty(saved.numel(), dtype=torch.float32, device=parameter.device)
            _shaped_like(parameter, flat).copy_(saved)
            residuals.append(flat)
        self._compressor.load(parameters, residuals, state["loss_scale"])


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _shaped_like(parameter: Tensor, flat: Tensor) -> Tensor:
    """A bucket holds a gradient in the order of its parameter's memory, channels_last or not."""
    dense = torch.empty_like(_real(parameter), device="meta")
    return flat.as_strided(dense.shape, dense.stride())
