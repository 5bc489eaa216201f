"""The collectives of `torch.distributed`, with a format.

Each takes the arguments of its namesake. Only SUM, AVG and data movement of float32, float16 and
bfloat16 are compressed; `qccl.stats()` counts the calls that travel exact all the same.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ProcessGroup, ReduceOp, Work
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from . import _native
from ._backend import backend_of, is_member, resolve, with_format

Op = ReduceOp | ReduceOp.RedOpType
P = ParamSpec("P")
R = TypeVar("R")

# The names from before PyTorch renamed them warn.
_all_gather_single = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
_reduce_scatter_single = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


@dataclass(frozen=True)
class Quantized:
    """Codes with their parameters: value = (data - zero_point) * scale.

    One scale serves the whole tensor, each index of `axis`, or each `block` consecutive elements.
    A collective writes into the tensors of an output.
    """

    data: Tensor
    scale: Tensor
    zero_point: Tensor | None = None
    axis: int | None = None
    block: int = 0

    def __post_init__(self) -> None:
        for name in ("data", "scale", "zero_point"):
            value = getattr(self, name)
            if not isinstance(value, Tensor) and (value is not None or name != "zero_point"):
                raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")


def _not_compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Makes torch.compile break its graph at the call, without its slow import for others."""
    disabled = torch._disable_dynamo(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return (disabled if "torch._dynamo" in sys.modules else function)(*args, **kwargs)

    return call


def _is_composite(value: object) -> bool:
    return isinstance(value, Quantized) or is_traceable_wrapper_subclass(value)


def _parts(value: Any) -> list[_native.Codes]:
    if isinstance(value, Quantized):
        return [_native.Codes(value.data, value.scale, value.zero_point, value.axis, value.block)]
    if is_traceable_wrapper_subclass(value):
        names, _ = value.__tensor_flatten__()
        inner = (getattr(value, name) for name in names)
        return [part for tensor in inner if isinstance(tensor, Tensor) for part in _parts(tensor)]
    return [_native.Codes(value, None, None, None, 0)]


def _rank_in(group: ProcessGroup | None, global_rank: int | None, group_rank: int | None) -> int:
    return dist.distributed_c10d._canonicalize_group_rank(resolve(group), global_rank, group_rank)


@_not_compiled
def all_reduce(
    tensor: Tensor,
    op: Op = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    format: str = "exact",
) -> Work | None:
    return dist.all_reduce(tensor, op, with_format(group, format), async_op)


@_not_compiled
def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: Op = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    group_dst: int | None = None,
    *,
    format: str = "exact",
) -> Work | None:
    if not is_member(group):
        return None
    root = _rank_in(group, dst, group_dst)
    return dist.reduce(tensor, None, op, with_format(group, format), async_op, root)


@_not_compiled
def reduce_scatter(
    output: Tensor,
    input_list: list[Tensor],
    op: Op = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    format: str = "exact",
) -> Work | None:
    return dist.reduce_scatter(output, input_list, op, with_format(group, format), async_op)


@_not_compiled
def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: Op = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    format: str = "exact",
) -> Work | None:
    return _reduce_scatter_single(output, input, op, with_format(group, format), async_op)


@_not_compiled
def all_gather(
    tensor_list: Sequence[Tensor | Quantized],
    tensor: Tensor | Quantized,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    format: str = "exact",
) -> Work | None:
    """Also takes `Quantized` and tensor subclasses, whose parts arrive bit for bit. A quantized
    input is dequantized on arrival if the outputs are float tensors."""
    if not is_member(group):
        return None
    formatted = with_format(group, format)
    has_codes = isinstance(tensor, Quantized) or tensor.is_quantized
    dequantize = has_codes and all(
        isinstance(output, Tensor) and not _is_composite(output) and output.is_floating_point()
        for output in tensor_list
    )
    if not dequantize and not any(map(_is_composite, (tensor, *tensor_list))):
        return dist.all_gather(list(tensor_list), tensor, formatted, async_op)  # type: ignore
    outputs = [part for output in tensor_list for part in _parts(output)]
    work = backend_of(formatted).all_gather_codes(outputs, _parts(tensor), dequantize, async_op)
    return work if async_op else None


@_not_compiled
def all_gather_into_tensor(
    output_tensor: Tensor,
    input_tensor: Tensor,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    format: str = "exact",
) -> Work | None:
    return _all_gather_single(output_tensor, input_tensor, with_format(group, format), async_op)


@_not_compiled
def broadcast(
    tensor: Tensor | Quantized,
    src: int | None = None,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    group_src: int | None = None,
    *,
    format: str = "exact",
) -> Work | None:
    """Also takes `Quantized` and tensor subclasses, whose parts arrive bit for bit. With a lossy
    format the source's tensor changes too, to what the others receive."""
    if not is_member(group):
        return None
    formatted, root = with_format(group, format), _rank_in(group, src, group_src)
    if isinstance(tensor, torch.Tensor) and not _is_composite(tensor):
        return dist.broadcast(tensor, None, formatted, async_op, root)
    work = backend_of(formatted).broadcast_codes(_parts(tensor), root, async_op)
    return work if async_op else None


@_not_compiled
def all_to_all(
    output_tensor_list: list[Tensor],
    input_tensor_list: list[Tensor],
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    format: str = "exact",
) -> Work | None:
    formatted = with_format(group, format)
    return dist.all_to_all(output_tensor_list, input_tensor_list, formatted, async_op)


@_not_compiled
def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: list[int] | None = None,
    input_split_sizes: list[int] | None = None,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    format: str = "exact",
) -> Work | None:
    return dist.all_to_all_single(
        output, input, output_split_sizes, input_split_sizes, with_format(group, format), async_op
    )
