"""Makes, reads and stores quantized tensors, on the CPU or a GPU. None of this needs a group."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from . import _native
from ._collectives import _not_compiled
from ._parts import Immovable, Quantized, _inner, is_composite, parts_of, split_block
from ._torchao import as_quantized


@contextlib.contextmanager
def _refusing(function: str) -> Iterator[None]:
    try:
        yield
    except Immovable as reason:
        raise _native.ArgumentError(f"{function}: {reason}") from None


@_not_compiled
def quantize(
    tensor: Tensor,
    scheme: str,
    *,
    axis: int | None = None,
    block: int | Sequence[int] = 0,
    symmetric: bool = False,
    tensor_scale: float | Tensor = 0,
) -> Quantized:
    """Quantizes float32, float16 or bfloat16 values, with scales that cover them.

    `scheme` is "mxfp8", "mxfp4" or "nvfp4", which have blocks of their own, or names the codes:
    "fp8", "int8", "uint8", "int4" or "uint4". Those have one float32 scale, unless `axis` or
    `block` groups them as in `Quantized`. Integer codes have zero points, unless they are
    `symmetric`. "nvfp4" chooses its `tensor_scale` unless you give one.
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(f"quantize takes a tensor, not a {type(tensor).__name__}")
    with _refusing("quantize"):
        options = axis, *split_block(block), symmetric, float(tensor_scale)
        codes = _native.quantize(_inner(tensor), scheme, *options)
    return Quantized(*codes.fields())


@_not_compiled
def dequantize(
    tensor: Quantized | Tensor, dtype: torch.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The values of a `Quantized`, or of torchao's MXTensor, NVFP4Tensor or Float8Tensor.

    They go into `out`, or else into a new tensor of `dtype`: float32, which is the default, float16
    or bfloat16.
    """
    with _refusing("dequantize"):
        codes = as_quantized(tensor)
        if out is None:
            out = torch.empty(codes.shape, dtype=dtype or torch.float32, device=codes.data.device)
        elif dtype not in (None, out.dtype):
            raise Immovable(f"dtype is {dtype}, but out has {out.dtype}")
        _native.dequantize(parts_of(codes)[0], _inner(out))
    return out


@_not_compiled
def pack(tensors: Sequence[Tensor | Quantized]) -> Tensor:
    """One vector of uint8 that holds the tensors, with their shapes and parameters, bit for bit.

    It is on their device, and C++ reads it too. A tensor of torchao's is stored as a `Quantized`.
    """
    if not isinstance(tensors, Sequence) or not all(
        isinstance(each, Tensor | Quantized) for each in tensors
    ):
        raise TypeError("pack takes a list of tensors and qccl.Quantized")
    with _refusing("pack"):
        readable = [as_quantized(each) if is_composite(each) else each for each in tensors]
        return _native.pack([parts_of(each)[0] for each in readable])


@_not_compiled
def unpack(buffer: Tensor) -> list[Tensor | Quantized]:
    """The tensors that `pack` was given. They share the buffer's memory."""
    fields = (codes.fields() for codes in _native.unpack(buffer))
    return [
        data if scale is None else Quantized(data, scale, *rest) for data, scale, *rest in fields
    ]
