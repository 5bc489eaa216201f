"""The all-to-alls that cut tensors into rows, which for quantized ones travel with their scales."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ProcessGroup, Work

from ._backend import backend_of, is_member
from ._collectives import (
    _each,
    _group_for,
    _has_codes,
    _inputs,
    _is_floats,
    _is_plain,
    _listed,
    _not_compiled,
    _parts,
    _writable,
)
from ._parts import Immovable, Quantized

Rows = Tensor | Quantized | Sequence[Tensor | Quantized]


@_not_compiled
def all_to_all_single(
    output: Rows,
    input: Rows,
    output_split_sizes: list[int] | None = None,
    input_split_sizes: list[int] | None = None,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    format: str = "exact",
) -> Work | None:
    """Also takes a `Quantized`, or a list of tensors of either kind with equally many rows. Rows
    arrive with their scales, bit for bit, or dequantized if the output is one float tensor."""
    if not is_member(group):
        return None
    formatted = _group_for(group, format, output, input)
    dequantize = _has_codes(input) and _is_floats(output)
    if not dequantize and _is_plain(output) and _is_plain(input) and not input.is_quantized:
        return dist.all_to_all_single(
            output, input, output_split_sizes, input_split_sizes, formatted, async_op
        )
    outputs = _parts(_each(_writable, _listed(output), group), group)
    inputs = _parts(_inputs(input, group), group)
    received, sent = _sizes(output_split_sizes), _sizes(input_split_sizes)
    work = backend_of(formatted).all_to_all_codes(
        outputs, inputs, received, sent, dequantize, async_op
    )
    return work if async_op else None


@_not_compiled
def dispatch(
    input: Rows,
    split_sizes: Sequence[int] | Tensor | None = None,
    group: ProcessGroup | None = None,
    *,
    dtype: torch.dtype | None = None,
) -> tuple[Any, list[int]]:
    """An `all_to_all_single` for ranks that do not know how many rows they will get.

    `split_sizes` has the number of rows for each rank. Returns the rows that have arrived, in new
    tensors, and how many came from each rank. They are a list if `input` is one. With a `dtype`,
    quantized inputs arrive as values of that dtype, and otherwise as a `Quantized`.
    """
    if not is_member(group):
        return None, []
    inputs = _each(_untracked, _inputs(input, group), group)
    arrived, counts = backend_of(group).dispatch(_parts(inputs, group), _sizes(split_sizes), dtype)
    outputs = list(map(_in_place_of, inputs, arrived))
    return outputs if isinstance(input, list | tuple) else outputs[0], counts


def _untracked(value: Tensor | Quantized) -> Tensor | Quantized:
    if isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled():
        raise Immovable(
            "it requires grad, but gradients do not flow through dispatch; call that in an "
            "autograd.Function, or detach the tensor"
        )
    return value


def _in_place_of(value: Tensor | Quantized, tensors: list[Tensor]) -> Tensor | Quantized:
    """A value like this one, made of those tensors."""
    if not isinstance(value, Quantized) or len(tensors) == 1:
        return tensors[0]
    names = ("data", "scale", "zero_point", "tensor_scale")
    held = [name for name in names if getattr(value, name) is not None]
    fields: dict[str, Any] = dict(zip(held, tensors, strict=True))
    return dataclasses.replace(value, **fields)


def _sizes(sizes: Sequence[int] | Tensor | None) -> Sequence[int]:
    return () if sizes is None else sizes.tolist() if isinstance(sizes, Tensor) else sizes
