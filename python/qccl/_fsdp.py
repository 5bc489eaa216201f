"""Compression of modules that `fully_shard` has sharded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ProcessGroup, Work
from torch.distributed.fsdp import FSDPModule
from torch.distributed.fsdp._fully_shard._fsdp_api import AllGather, ReduceScatter
from torch.distributed.fsdp._fully_shard._fsdp_collectives import DefaultAllocMixin

from ._backend import backend_of, with_format
from ._collectives import Op, all_gather_into_tensor, reduce_scatter_tensor


@dataclass
class _ReduceScatter(DefaultAllocMixin, ReduceScatter):
    format: str

    def __call__(
        self,
        output_tensor: Tensor,
        input_tensor: Tensor,
        group: ProcessGroup,
        op: Op,
        async_op: bool = False,
    ) -> Work | None:
        return reduce_scatter_tensor(
            output_tensor, input_tensor, op, group, async_op, format=self.format
        )


@dataclass
class _AllGather(DefaultAllocMixin, AllGather):
    format: str

    def __call__(
        self,
        output_tensor: Tensor,
        input_tensor: Tensor,
        group: ProcessGroup,
        async_op: bool = False,
    ) -> Work | None:
        return all_gather_into_tensor(
            output_tensor, input_tensor, group, async_op, format=self.format
        )


class _ReplicaGroup:
    """HSDP has no hook for its all_reduce, so it is given this in place of its group. The two
    compare equal, because PyTorch looks the group up when it reports an error."""

    def __init__(self, group: ProcessGroup, format: str) -> None:
        self._group = group
        self.allreduce = with_format(group, format).allreduce

    def __getattr__(self, name: str) -> Any:
        return getattr(self._group, name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._group

    def __hash__(self) -> int:
        return hash(self._group)


def _parameter_groups(module: FSDPModule) -> list[Any]:
    state: Any = module._get_fsdp_state()
    if hasattr(state, "_fsdp_param_groups"):
        return state._fsdp_param_groups
    return [state._fsdp_param_group] if state._fsdp_param_group else []  # PyTorch 2.11


def compress_sharded(
    modules: Sequence[FSDPModule], format: str, parameter_format: str
) -> tuple[int, list[tuple[torch.dtype, int]]]:
    """Returns the number of ranks, and the dtype and count of each gradient."""
    groups = [group for module in modules for group in _parameter_groups(module)]
    for group in groups:
        for kind in ("shard_process_group", "replicate_process_group"):
            if hasattr(group.mesh_info, kind):
                backend_of(getattr(group.mesh_info, kind))

    for module in modules:
        module.set_custom_reduce_scatter(_ReduceScatter(format))
        module.set_custom_all_gather(_AllGather(parameter_format))

    for info in (group.mesh_info for group in groups):
        if info.replicate_mesh_dim is not None:
            replicas = info.mesh.get_group(info.replicate_mesh_dim)
            info.replicate_process_group = _ReplicaGroup(replicas, format)

    gradients = []
    for parameter in (parameter for group in groups for parameter in group.fsdp_params):
        shard, policy = parameter.sharded_param, parameter.mp_policy
        if shard.requires_grad:
            dtype = policy.reduce_dtype or policy.param_dtype or shard.dtype
            gradients.append((dtype, shard.numel()))
    return max((group.mesh_info.mesh.size() for group in groups), default=1), gradients
