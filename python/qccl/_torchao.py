"""Reads torchao's tensors as `Quantized`. It knows them by name, so it never imports torchao."""

from typing import Any

import torch
from torch import Tensor

from ._parts import Immovable, Quantized

_FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)


def as_quantized(value: Any) -> Quantized:
    """The codes and scales of `value`, in its own memory where possible. Raises Immovable."""
    if isinstance(value, Quantized):
        return value
    name = type(value).__name__
    if not type(value).__module__.startswith("torchao.") or name not in _READERS:
        raise Immovable(
            f"qccl cannot read the layout of a {name}; it reads a qccl.Quantized, and torchao's "
            + ", ".join(_READERS)
        )
    return _READERS[name](value)


def _float8(tensor: Any) -> Quantized:
    _require_codes(tensor, tensor.qdata.dtype, _FP8)
    codes, scale = tensor.qdata, tensor.scale
    # One row with one scale is more likely a batch of tokens, whose rows have a scale each.
    if scale.numel() == 1 and codes.shape[:1] != (1,):
        return Quantized(codes, scale)
    # Slicing leaves block_size stale, so torchao itself goes by the shape of the scales.
    axes = zip(codes.shape, scale.shape, tensor.block_size, strict=False)
    block = tuple(
        stated if stated > 0 and -(-size // stated) == blocks else max(size // max(blocks, 1), 1)
        for size, blocks, stated in axes
    )
    return Quantized(codes, scale, block=block)


def _mx(tensor: Any) -> Quantized:
    _require_codes(tensor, tensor.elem_dtype, (*_FP8, torch.float4_e2m1fn_x2))
    packed = None if tensor.elem_dtype in _FP8 else tensor.elem_dtype
    if packed is None and _is_transposed(tensor) and not tensor.is_swizzled_scales:
        return Quantized(tensor.qdata, tensor.scale, block=(tensor.block_size, 1))
    return Quantized(tensor.qdata, _scales(tensor), block=(tensor.block_size,), packed=packed)


def _nvfp4(tensor: Any) -> Quantized:
    scale, whole = _scales(tensor), tensor.per_tensor_scale
    if whole is not None and whole.dim() > 0:
        # Each expert has its own. Dequantizing would start with this product anyway.
        scale, whole = whole * scale.float(), None
    block, packed = (tensor.block_size,), torch.float4_e2m1fn_x2
    return Quantized(tensor.qdata, scale, block=block, tensor_scale=whole, packed=packed)


_READERS = {"MXTensor": _mx, "NVFP4Tensor": _nvfp4, "Float8Tensor": _float8}


def _require_codes(tensor: Any, dtype: object, known: tuple[torch.dtype, ...]) -> None:
    if dtype not in known:
        raise Immovable(f"qccl cannot read a {type(tensor).__name__} whose codes are {dtype}")


def _is_transposed(tensor: Any) -> bool:
    codes = tensor.qdata
    return codes.dim() > 1 and codes.shape[-1] > 1 and codes.stride(-1) != 1


def _scales(tensor: Any) -> Tensor:
    """One for each block along the last axis, in row-major order."""
    if _is_transposed(tensor):
        raise Immovable(f"qccl cannot read this {type(tensor).__name__} transposed")
    rows, columns = tensor.shape[:-1].numel(), tensor.shape[-1] // tensor.block_size
    if not tensor.is_swizzled_scales:
        # A view of the tensor keeps the shape of its scales.
        fits = tensor.scale.numel() == rows * columns
        return tensor.scale.reshape(*tensor.shape[:-1], columns) if fits else tensor.scale
    # For Blackwell, they are padded to tiles of 128 rows by 4 columns. A tile is stored as 32 rows,
    # each with the 4 columns of the rows that are 32 apart.
    down, across = -(-rows // 128), -(-columns // 4)
    if tensor.scale.numel() != down * across * 512:
        raise Immovable(f"qccl cannot read the swizzled scales of this {type(tensor).__name__}")
    tiles = tensor.scale.reshape(down, across, 32, 4, 4).permute(0, 3, 2, 1, 4)
    scales = tiles.reshape(down * 128, across * 4)[:rows, :columns]
    return scales.reshape(*tensor.shape[:-1], columns)
