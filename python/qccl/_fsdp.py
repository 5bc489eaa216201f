"""Compression of modules that `fully_shard` has sharded."""

import functools
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ProcessGroup, ReduceOp, Work
from torch.distributed.fsdp import FSDPModule
from torch.distributed.fsdp._fully_shard import _fsdp_param_group
from torch.distributed.fsdp._fully_shard._fsdp_api import AllGather, ReduceScatter
from torch.distributed.fsdp._fully_shard._fsdp_collectives import DefaultAllocMixin
from torch.distributed.fsdp._fully_shard._fsdp_param import FSDPParam

from . import _native
from ._backend import backend_of, find_backend
from ._collectives import (
    Op,
    _not_compiled,
    all_gather_into_tensor,
    all_reduce,
    reduce_scatter_tensor,
)
from ._flat import FlatCompression, Gradient, Piece, bucket_of
from ._groups import carrier_of

# The parameters whose gradients FSDP2 is reducing on this thread.
_reducing: ContextVar[Sequence[FSDPParam]] = ContextVar("reducing")


@functools.cache
def _tell_hooks_their_parameters() -> None:
    """FSDP2 gives its hooks one flat tensor, which leaves out the parameters that have no gradient
    and may reorder the others. Only the hooks' caller knows what is in it."""
    caller: Any = _fsdp_param_group
    reduce = caller.foreach_reduce

    @functools.wraps(reduce)
    def reduce_and_tell(parameters: Sequence[FSDPParam], *args: Any, **kwargs: Any) -> Any:
        token = _reducing.set(parameters)
        try:
            return reduce(parameters, *args, **kwargs)
        finally:
            _reducing.reset(token)

    caller.foreach_reduce = reduce_and_tell


def _parameter_groups(module: FSDPModule) -> list[Any]:
    state: Any = module._get_fsdp_state()
    if hasattr(state, "_fsdp_param_groups"):
        return state._fsdp_param_groups
    return [state._fsdp_param_group] if state._fsdp_param_group else []  # PyTorch 2.11


def _replicas(info: Any) -> ProcessGroup | None:
    return None if info.replicate_mesh_dim is None else info.mesh.get_group(info.replicate_mesh_dim)


def _shards(info: Any) -> ProcessGroup | None:
    return getattr(info, "shard_process_group", None)


class ShardedCompression(FlatCompression):
    """Attaches itself to the modules."""

    def __init__(
        self,
        modules: Sequence[FSDPModule],
        format: str,
        formats: Mapping[int, str],
        parameter_format: str,
    ) -> None:
        super().__init__(format, formats)
        groups = [group for module in modules for group in _parameter_groups(module)]
        for group in groups:
            for comm in (group._reduce_scatter_comm, group._all_gather_comm):
                if not type(comm).__module__.startswith(("torch.", "qccl.")):
                    raise ValueError(
                        "FSDP2 takes one communication hook of each kind, and this model has one "
                        f"already: {type(comm).__name__}"
                    )
        self.process_groups = [
            carrier_of(ranks)
            for group in groups
            for ranks in (_shards(group.mesh_info), _replicas(group.mesh_info))
            if ranks is not None
        ]
        _tell_hooks_their_parameters()

        self._ids = {
            p: id(getattr(p._module_info.module, p._module_info.param_name))
            for group in groups
            for p in group.fsdp_params
        }
        # Under HSDP, the exact gradients that have yet to be reduced over the replicas.
        self._truths: dict[Piece, Tensor] = {}

        # The modules' own setters refuse one whose parameters are on several meshes.
        for group in groups:
            group._reduce_scatter_comm = _ReduceScatter(self)
            group._all_gather_comm = self._all_gather(group, parameter_format)
            if (replicas := _replicas(group.mesh_info)) is not None:
                group.mesh_info.replicate_process_group = _ReplicaGroup(replicas, self)

    def gradients(self) -> list[Gradient]:
        return [
            (
                p.mp_policy.reduce_dtype or p.mp_policy.param_dtype or p.sharded_param.dtype,
                p.sharded_param.shape,
                self.formats.get(key),
            )
            for p, key in self._ids.items()
            if p.sharded_param.requires_grad
        ]

    def collect(self) -> None:
        self._truths.clear()

    def _pieces(self, parameters: Sequence[FSDPParam]) -> list[Piece]:
        return [
            Piece(self._ids.get(p, id(p)), p.padded_sharded_param_size, p.fsdp_placement.dim)
            for p in parameters
        ]

    def _all_gather(self, group: Any, format: str) -> "_AllGather":
        """A parameter whose gradient is exempt is gathered exact too."""
        pieces = self._pieces(group.fsdp_params)
        exempt = {p.key: "exact" for p in pieces if self.formats.get(p.key) == "exact"}
        # A tensor subclass may send anything in place of its shard, scales included.
        if any(hasattr(p._sharded_local_tensor, "fsdp_pre_all_gather") for p in group.fsdp_params):
            format = "exact"
        stock = getattr(group._all_gather_comm, "stock", group._all_gather_comm)
        return _AllGather(format, _shards(group.mesh_info), bucket_of(pieces, exempt), stock)

    @_not_compiled
    def reduce_scatter(self, output: Tensor, input: Tensor, group: ProcessGroup, op: Op) -> None:
        pieces, group = self._pieces(_reducing.get()), carrier_of(group)
        self.reduce(_native.reduce_scatter, output, input, pieces, group, op)
        if self.tallies is None:
            return
        truth = torch.empty_like(output)
        reduce_scatter_tensor(truth, input, op, group)
        if _reducing.get()[0].mesh_info.replicate_mesh_dim is None:
            return self.record(pieces, truth, output, group)
        for piece, part in zip(pieces, truth.split([p.numel for p in pieces]), strict=True):
            self._truths[piece] = part + self._truths.get(piece, 0)

    @_not_compiled
    def all_reduce(self, tensor: Tensor, group: ProcessGroup, op: Op) -> None:
        pieces, group = self._pieces(_reducing.get()), carrier_of(group)
        if self.tallies is None:
            return self.reduce(_native.all_reduce, tensor, tensor, pieces, group, op)
        parts = zip(pieces, tensor.split([p.numel for p in pieces]), strict=True)
        truth = torch.cat([self._truths.pop(piece, part) for piece, part in parts])
        all_reduce(truth, op, group)
        self.reduce(_native.all_reduce, tensor, tensor, pieces, group, op)
        shards = _shards(_reducing.get()[0].mesh_info)
        self.record(pieces, truth, tensor, None if shards is None else carrier_of(shards))


@dataclass
class _ReduceScatter(DefaultAllocMixin, ReduceScatter):
    compression: ShardedCompression

    def __call__(
        self,
        output_tensor: Tensor,
        input_tensor: Tensor,
        group: ProcessGroup,
        op: Op,
        async_op: bool = False,
    ) -> None:
        self.compression.reduce_scatter(output_tensor, input_tensor, group, op)


@dataclass
class _AllGather(AllGather):
    format: str
    shards: ProcessGroup | None
    bucket: _native.Bucket
    stock: AllGather
    """The one of PyTorch's that it has replaced, which may use memory that NCCL has registered."""

    def allocate(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.stock.allocate(*args, **kwargs)

    @_not_compiled
    def __call__(
        self,
        output_tensor: Tensor,
        input_tensor: Tensor,
        group: ProcessGroup,
        async_op: bool = False,
    ) -> Work | None:
        # On any other group, backward gathers what forward has used, which is quantized already.
        # Parameters of several dtypes come as bytes.
        if self.format == "exact" or group is not self.shards or input_tensor.dtype == torch.uint8:
            # qccl would only hand GPU tensors to a second NCCL communicator.
            if input_tensor.is_cuda and find_backend(group) is None:
                return self.stock(output_tensor, input_tensor, group, async_op)
            return all_gather_into_tensor(output_tensor, input_tensor, carrier_of(group), async_op)
        work = _native.all_gather(
            backend_of(carrier_of(group)),
            output_tensor,
            [input_tensor],
            ReduceOp.SUM,
            self.format,
            async_op,
            self.bucket,
            None,
        )
        return work if async_op else None


class _ReplicaGroup:
    """Before PyTorch 2.16, HSDP has no hook for its all_reduce, so it is given this in place of its
    group. The two compare equal, because PyTorch looks the group up when it reports an error."""

    def __init__(self, group: ProcessGroup, compression: ShardedCompression) -> None:
        self._group, self._compression = group, compression

    def allreduce(self, tensors: list[Tensor], options: dist.AllreduceOptions) -> None:
        self._compression.all_reduce(tensors[0], self._group, options.reduceOp)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._group, name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._group

    def __hash__(self) -> int:
        return hash(self._group)
