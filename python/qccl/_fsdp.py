"""Compression of modules that `fully_shard` has sharded."""

import functools
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import astuple, dataclass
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
from ._backend import backend_of
from ._collectives import Op, _not_compiled, all_gather_into_tensor, reduce_scatter_tensor
from ._compress import Gradient
from ._tally import Tally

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


def _counts(parameters: Sequence[FSDPParam]) -> list[int]:
    return [parameter.padded_sharded_param_size.numel() for parameter in parameters]


def _parameter_groups(module: FSDPModule) -> list[Any]:
    state: Any = module._get_fsdp_state()
    if hasattr(state, "_fsdp_param_groups"):
        return state._fsdp_param_groups
    return [state._fsdp_param_group] if state._fsdp_param_group else []  # PyTorch 2.11


class ShardedCompression:
    """Attaches itself to the modules. `formats` has those of single parameters, by their ids."""

    def __init__(
        self,
        modules: Sequence[FSDPModule],
        format: str,
        formats: Mapping[int, str],
        parameter_format: str,
    ) -> None:
        groups = [group for module in modules for group in _parameter_groups(module)]
        self.process_groups: list[ProcessGroup] = [
            getattr(group.mesh_info, kind)
            for group in groups
            for kind in ("shard_process_group", "replicate_process_group")
            if hasattr(group.mesh_info, kind)
        ]
        for process_group in self.process_groups:
            backend_of(process_group)
        _tell_hooks_their_parameters()

        self.format, self._formats = format, formats
        # Each parameter's errors by its id, while they are being measured.
        self.tallies: dict[int, Tally] | None = None
        self._ids = {
            p: id(getattr(p._module_info.module, p._module_info.param_name))
            for group in groups
            for p in group.fsdp_params
        }
        self._buckets: dict[tuple[object, FSDPParam], tuple[list[FSDPParam], _native.Bucket]] = {}
        # Under HSDP, the exact gradients that have yet to be reduced over the replicas.
        self._truths: dict[FSDPParam, Tensor] = {}

        for module in modules:
            module.set_custom_reduce_scatter(_ReduceScatter(self))
            for group in _parameter_groups(module):
                module.set_custom_all_gather(self._all_gather(group, parameter_format))
        for info in (group.mesh_info for group in groups):
            if info.replicate_mesh_dim is not None:
                replicas = info.mesh.get_group(info.replicate_mesh_dim)
                info.replicate_process_group = _ReplicaGroup(replicas, self)

    def gradients(self) -> list[Gradient]:
        return [
            (
                p.mp_policy.reduce_dtype or p.mp_policy.param_dtype or p.sharded_param.dtype,
                p.sharded_param.shape,
                self._own_format(p),
            )
            for p in self._ids
            if p.sharded_param.requires_grad
        ]

    def collect(self) -> None:
        self._truths.clear()

    def _own_format(self, parameter: FSDPParam) -> str | None:
        return self._formats.get(self._ids.get(parameter, 0))

    def _all_gather(self, group: Any, format: str) -> "_AllGather":
        """A parameter whose gradient is exempt is gathered exact too."""
        formats = ["exact" if self._own_format(p) == "exact" else None for p in group.fsdp_params]
        shards = getattr(group.mesh_info, "shard_process_group", None)
        # A tensor subclass may send anything in place of its shard, scales included.
        if any(hasattr(p._sharded_local_tensor, "fsdp_pre_all_gather") for p in group.fsdp_params):
            format = "exact"
        return _AllGather(format, shards, _bucket_of(group.fsdp_params, formats))

    def _bucket(self, call: object, parameters: Sequence[FSDPParam]) -> _native.Bucket:
        """Its scales last for as long as the same parameters come together."""
        known, bucket = self._buckets.get((call, parameters[0]), ([], None))
        if bucket is None or known != list(parameters):
            bucket = _bucket_of(parameters, [self._own_format(p) for p in parameters])
            self._buckets[call, parameters[0]] = list(parameters), bucket
        return bucket

    def _reduce(
        self,
        call: "_native._ExtendedCall",
        output: Tensor,
        input: Tensor,
        group: ProcessGroup,
        op: Op,
    ) -> None:
        bucket = self._bucket(call, _reducing.get())
        call(backend_of(group), output, [input], op, self.format, False, bucket, None)

    @_not_compiled
    def reduce_scatter(self, output: Tensor, input: Tensor, group: ProcessGroup, op: Op) -> None:
        self._reduce(_native.reduce_scatter, output, input, group, op)
        if self.tallies is None:
            return
        truth, parameters = torch.empty_like(output), _reducing.get()
        reduce_scatter_tensor(truth, input, op, group)
        if parameters[0].mesh_info.replicate_mesh_dim is None:
            return self._record(truth, output)
        for parameter, part in zip(parameters, truth.split(_counts(parameters)), strict=True):
            self._truths[parameter] = part + self._truths.get(parameter, 0)

    @_not_compiled
    def all_reduce(self, tensor: Tensor, group: ProcessGroup, op: Op) -> None:
        if self.tallies is None:
            return self._reduce(_native.all_reduce, tensor, tensor, group, op)
        parameters = _reducing.get()
        parts = zip(parameters, tensor.split(_counts(parameters)), strict=True)
        truth = torch.cat([self._truths.pop(parameter, part) for parameter, part in parts])
        dist.all_reduce(truth, op, group)
        self._reduce(_native.all_reduce, tensor, tensor, group, op)
        self._record(truth, tensor)

    def _record(self, truth: Tensor, result: Tensor) -> None:
        """Adds up the tallies of all ranks' shards."""
        assert self.tallies is not None
        parameters = _reducing.get()
        pairs = zip(*(flat.split(_counts(parameters)) for flat in (truth, result)), strict=True)
        totals = truth.new_tensor([astuple(Tally.of(*pair)) for pair in pairs], dtype=torch.float64)
        if (shards := getattr(parameters[0].mesh_info, "shard_process_group", None)) is not None:
            dist.all_reduce(totals, group=shards)
        for parameter, total in zip(parameters, totals.tolist(), strict=True):
            key = self._ids.get(parameter, 0)
            self.tallies[key] = self.tallies.get(key, Tally()) + Tally(*total)


def _bucket_of(parameters: Sequence[FSDPParam], formats: Sequence[str | None]) -> _native.Bucket:
    return _native.Bucket(
        [
            _native.Member(p.padded_sharded_param_size, format, p.fsdp_placement.dim)
            for p, format in zip(parameters, formats, strict=True)
        ]
    )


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
class _AllGather(DefaultAllocMixin, AllGather):
    format: str
    shards: ProcessGroup | None
    bucket: _native.Bucket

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
            return all_gather_into_tensor(output_tensor, input_tensor, group, async_op)
        work = _native.all_gather(
            backend_of(group),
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
