"""The collectives of `torch.distributed`, with a format.

Each takes the arguments of its namesake. Only SUM, AVG and data movement of float32, float16 and
bfloat16 are compressed; `qccl.stats()` counts the calls that travel exact all the same.
"""

import functools
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec, TypeGuard, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ProcessGroup, ReduceOp, Work

from . import _native
from ._backend import backend_of, is_member, resolve, with_format
from ._feedback import ErrorFeedback
from ._items import Tensors, device_of, items_of
from ._parts import Immovable, Quantized, _ready, check_movable, is_composite, parts_of
from ._torchao import as_quantized

Op = ReduceOp | ReduceOp.RedOpType
P = ParamSpec("P")
R = TypeVar("R")

# The names from before PyTorch renamed them warn.
_all_gather_single = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
_reduce_scatter_single = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


def _not_compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Makes torch.compile break its graph at the call, without its slow import for others."""
    disabled = torch._disable_dynamo(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return (disabled if "torch._dynamo" in sys.modules else function)(*args, **kwargs)

    return call


def _each(step: Callable[[Any], R], values: Iterable[Any], group: ProcessGroup | None) -> list[R]:
    """The results of `step`. If it finds a value that cannot move, the call fails on all ranks."""
    results = []
    for value in values:
        try:
            results.append(step(value))
        except Immovable as reason:
            backend_of(group).refuse(str(reason), device_of(value))
    return results


def _group_for(group: ProcessGroup | None, format: str, *tensors: object) -> ProcessGroup:
    """The group on which `torch.distributed` moves these tensors in `format`."""
    if is_member(group):
        _each(check_movable, tensors, group)
    return with_format(group, format)


def _parts(values: Iterable[Tensor | Quantized], group: ProcessGroup | None) -> list[_native.Codes]:
    return [part for parts in _each(parts_of, values, group) for part in parts]


def _is_plain(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and not is_composite(value)


def _is_floats(value: object) -> bool:
    return _is_plain(value) and value.is_floating_point()


def _has_codes(value: object) -> bool:
    return is_composite(value) or (isinstance(value, Tensor) and value.is_quantized)


def _readable(value: Any, group: ProcessGroup | None) -> Tensor | Quantized:
    """An input in a form whose rows and values qccl can find."""
    if _is_plain(value) or isinstance(value, Quantized):
        return value
    codes = as_quantized(value)
    if codes.scale.untyped_storage().data_ptr() != value.scale.untyped_storage().data_ptr():
        # Those scales are a copy, and an earlier call may have yet to write the real ones.
        backend_of(group).await_earlier_calls()
        codes = as_quantized(value)
    return codes


def _writable(value: object) -> Tensor | Quantized:
    if not _is_plain(value) and not isinstance(value, Quantized):
        raise Immovable(f"an output is a {type(value).__name__}, not a tensor or qccl.Quantized")
    return value


def _inputs(value: object, group: ProcessGroup | None) -> list[Tensor | Quantized]:
    return _each(functools.partial(_readable, group=group), _listed(value), group)


def _listed(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def _rank_in(group: ProcessGroup | None, global_rank: int | None, group_rank: int | None) -> int:
    return dist.distributed_c10d._canonicalize_group_rank(resolve(group), global_rank, group_rank)


def _widens(output: Tensor, inputs: Sequence[Tensor]) -> bool:
    narrow = (torch.float16, torch.bfloat16)
    return getattr(output, "dtype", None) == torch.float32 and any(
        getattr(tensor, "dtype", None) in narrow for tensor in inputs
    )


def _extended(
    call: "_native._ExtendedCall",
    output: Tensor,
    inputs: Sequence[Tensor],
    op: Op,
    group: ProcessGroup | None,
    async_op: bool,
    format: str,
    feedback: ErrorFeedback | None,
) -> Work | None:
    """A reduction that `torch.distributed` has no arguments for."""
    if not isinstance(feedback, ErrorFeedback | None):
        raise TypeError(f"feedback must be a qccl.ErrorFeedback, not {type(feedback).__name__}")
    if not is_member(group):
        return None
    output, *inputs = _each(_ready, [output, *inputs], group)
    residual = feedback._residual_for(inputs, output.device) if feedback else None
    work = call(backend_of(group), output, inputs, op, format, async_op, None, residual)
    return work if async_op else None


@_not_compiled
def all_reduce(
    tensor: Tensor | Quantized,
    op: Op = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    format: str = "exact",
    feedback: ErrorFeedback | None = None,
    out: Tensor | Quantized | None = None,
) -> Work | None:
    """`out`, if given, takes a SUM or AVG instead of `tensor`. It may be float32 where `tensor` is
    float16 or bfloat16. The sum of a quantized tensor's values is requantized, unless `out` is a
    float tensor."""
    if isinstance(op, str):
        raise TypeError(f"op is {op!r}, but must be a ReduceOp; for a format, pass format={op!r}")
    input: Any = tensor
    output: Any = tensor if out is None else out
    has_codes = is_composite(input) or (out is not None and _has_codes(input))
    if has_codes and feedback is None and is_member(group):
        (codes,) = _parts(_inputs(input, group), group)
        (result,) = _parts(_each(_writable, [output], group), group)
        work = backend_of(with_format(group, format)).all_reduce_codes(result, codes, op, async_op)
        return work if async_op else None
    if feedback is not None or out is not None:
        return _extended(_native.all_reduce, output, [input], op, group, async_op, format, feedback)
    return dist.all_reduce(input, op, _group_for(group, format, input), async_op)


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
    return dist.reduce(tensor, None, op, _group_for(group, format, tensor), async_op, root)


@_not_compiled
def reduce_scatter(
    output: Tensor,
    input_list: list[Tensor],
    op: Op = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    format: str = "exact",
    feedback: ErrorFeedback | None = None,
) -> Work | None:
    """The output may be float32 where the inputs are float16 or bfloat16."""
    if feedback is not None or _widens(output, input_list):
        return _extended(
            _native.reduce_scatter, output, input_list, op, group, async_op, format, feedback
        )
    formatted = _group_for(group, format, output, *input_list)
    return dist.reduce_scatter(output, input_list, op, formatted, async_op)


@_not_compiled
def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor | Quantized,
    op: Op = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    format: str = "exact",
    feedback: ErrorFeedback | None = None,
) -> Work | None:
    """The output may be float32 where the input is float16 or bfloat16. A quantized input is cut
    into equally many rows for each rank, and the output takes the sum of their values."""
    if feedback is None and _has_codes(input) and is_member(group):
        (codes,), (output,) = _parts(_inputs(input, group), group), _each(_ready, [output], group)
        backend = backend_of(with_format(group, format))
        work = backend.reduce_scatter_codes(output, codes, op, async_op)
        return work if async_op else None
    dense: Any = input
    if feedback is not None or _widens(output, [dense]):
        return _extended(
            _native.reduce_scatter, output, [dense], op, group, async_op, format, feedback
        )
    formatted = _group_for(group, format, output, dense)
    return _reduce_scatter_single(output, dense, op, formatted, async_op)


@_not_compiled
def all_gather(
    tensor_list: Sequence[Tensors],
    tensor: Tensors,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    format: str = "exact",
) -> Work | None:
    """Also takes `Quantized`, tensor subclasses, and dicts and lists of tensors, which arrive bit
    for bit. A quantized input is dequantized on arrival if the outputs are float tensors."""
    if not is_member(group):
        return None
    values: list[Any] = [tensor, *tensor_list]
    formatted = _group_for(group, format, *values)
    dequantize = _has_codes(tensor) and all(map(_is_floats, tensor_list))
    if not dequantize and all(map(_is_plain, values)):
        return dist.all_gather(values[1:], values[0], formatted, async_op)
    backend = backend_of(formatted)
    if dequantize or all(isinstance(value, Quantized) for value in values):
        inputs, outputs = _parts(_inputs(tensor, group), group), _parts(values[1:], group)
        work = backend.all_gather_codes(outputs, inputs, dequantize, async_op)
    else:
        mine, *theirs = _each(items_of, values, group)
        work = backend.all_gather_items(theirs, mine, async_op)
    return work if async_op else None


@_not_compiled
def all_gather_into_tensor(
    output_tensor: Tensor,
    input_tensor: Tensor | Quantized,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    format: str = "exact",
) -> Work | None:
    """A quantized input is dequantized on arrival if the output is a float tensor."""
    if _has_codes(input_tensor) and _is_floats(output_tensor) and is_member(group):
        parts = torch.atleast_1d(output_tensor).tensor_split(dist.get_world_size(group))
        return all_gather(parts, input_tensor, group, async_op, format=format)
    dense: Any = input_tensor
    formatted = _group_for(group, format, output_tensor, dense)
    return _all_gather_single(output_tensor, dense, formatted, async_op)


@_not_compiled
def broadcast(
    tensor: Tensors,
    src: int | None = None,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    group_src: int | None = None,
    *,
    format: str = "exact",
    keep_source: bool = False,
    out: Tensor | None = None,
) -> Work | None:
    """Also takes `Quantized`, tensor subclasses, and dicts and lists of tensors. With a lossy
    format the source's tensors change too, to what the others receive, unless `keep_source`.
    If all ranks give `out`, it takes the values of the source's quantized `tensor`."""
    if not is_member(group):
        return None
    formatted, root = _group_for(group, format, tensor), _rank_in(group, src, group_src)
    if out is not None:
        (out,) = _each(_ready, [out], group)
        codes = _parts(_inputs(tensor if root == formatted.rank() else out, group), group)[0]
        work = backend_of(formatted).broadcast_dequantized(out, codes, root, async_op)
    elif isinstance(tensor, Quantized):
        work = backend_of(formatted).broadcast_codes(_parts([tensor], group), root, async_op)
    elif not _is_plain(tensor):
        (items,) = _each(items_of, [tensor], group)
        work = backend_of(formatted).broadcast_items(items, root, keep_source, async_op)
    elif keep_source and not tensor.is_quantized:
        work = backend_of(formatted).broadcast_keeping_source(_ready(tensor), root, async_op)
    elif not (tensor.is_floating_point() and tensor.element_size() == 1):
        return dist.broadcast(tensor, None, formatted, async_op, root)
    else:
        # That would pass fp8 on as bytes, and so hide ranks that differ on which fp8 it is.
        options = dist.BroadcastOptions()
        options.rootRank, options.asyncOp = root, async_op
        work = formatted.broadcast([tensor], options)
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
    formatted = _group_for(group, format, *output_tensor_list, *input_tensor_list)
    return dist.all_to_all(output_tensor_list, input_tensor_list, formatted, async_op)
