"""Takes tensor subclasses apart, into what moves and what ranks must agree on.

The meaning of a subclass is more than its elements. Its inner tensors move, matched by name. The
rest, such as a block size or a scale that is a Python float, cannot be written into the receiver's
object, so it becomes a description that ranks compare (src/torch/quantized.cpp).
"""

import hashlib
import operator
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from . import _native


@dataclass(frozen=True)
class Quantized:
    """Codes with their parameters: value = (data - zero_point) * (scale * tensor_scale).

    One scale serves the whole tensor, each index of `axis`, or each block. A `block` that is a
    tuple has a size for each of the last axes, and an int means so many consecutive values.
    A collective writes into the tensors of an output.

    4-bit codes lie in pairs along the last axis, low nibble first. Their `data` has the dtype
    float4_e2m1fn_x2, or is bytes whose codes `packed` names: torch.int4, torch.uint4 or
    torch.float4_e2m1fn_x2.
    """

    data: Tensor
    scale: Tensor
    zero_point: Tensor | None = None
    axis: int | None = None
    block: int | tuple[int, ...] = 0
    tensor_scale: Tensor | None = None
    packed: torch.dtype | None = None

    def __post_init__(self) -> None:
        for name in ("data", "scale", "zero_point", "tensor_scale"):
            value = getattr(self, name)
            if not isinstance(value, Tensor) and (value is not None or name in ("data", "scale")):
                raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
        if not isinstance(self.packed, torch.dtype | None):
            raise TypeError(f"packed must be a dtype such as torch.uint4, not {self.packed!r}")
        run, sizes = split_block(self.block)
        object.__setattr__(self, "block", sizes or run)
        if self.data.dtype == torch.float4_e2m1fn_x2 and self.packed is None:
            object.__setattr__(self, "packed", self.data.dtype)

    @property
    def shape(self) -> torch.Size:
        """That of the values."""
        sizes = self.data.shape
        return torch.Size((*sizes[:-1], 2 * sizes[-1])) if self.packed and sizes else sizes


torch.serialization.add_safe_globals([Quantized])


def split_block(block: int | Sequence[int]) -> tuple[int, tuple[int, ...]]:
    """A number of consecutive values and a size for each axis, of which `block` is one."""
    if isinstance(block, Iterable):
        return 0, tuple(map(operator.index, block))
    return operator.index(block), ()


class Immovable(Exception):
    """A tensor whose meaning qccl cannot move whole."""


def is_composite(value: object) -> bool:
    return isinstance(value, Quantized) or (
        is_traceable_wrapper_subclass(value) and not _is_pending(value)
    )


def check_movable(value: object) -> None:
    """Raises Immovable for a subclass that does not declare its parts, yet seems to have some.

    Its attributes may be scales, as in bitsandbytes, or state that belongs to its rank, such as a
    gradient. Neither leaving them nor overwriting them is safe.
    """
    if type(value) in (Tensor, nn.Parameter) or not isinstance(value, Tensor):
        return
    if is_traceable_wrapper_subclass(value):
        return
    # Labels on floats are harmless. Codes may have their scale elsewhere, even in their module.
    holds_codes = not value.is_floating_point() or value.itemsize == 1
    for _, leaf in _leaves("", torch._utils._get_obj_state(value) or {}):
        if holds_codes or isinstance(leaf, Tensor | np.ndarray | np.floating | float):
            raise Immovable(
                f"{type(value).__name__} has attributes, and no __tensor_flatten__ to say which "
                "of them give its elements their meaning; send the whole object with "
                "dist.broadcast_object_list, or pass its .data to move the elements alone"
            )


def parts_of(value: Any) -> list[_native.Codes]:
    """What moves of a tensor or a `Quantized`, in an order that is the same on all ranks."""
    if not is_composite(value):
        return [_plain(_ready(value), "")]
    if not isinstance(value, Quantized):
        return list(_parts("tensor", value, ""))
    scale, zero_point, tensor_scale = (
        part if part is None else _ready(part)
        for part in (value.scale, value.zero_point, value.tensor_scale)
    )
    run, sizes = split_block(value.block)
    data, axis, packed = _inner(value.data), value.axis, value.packed
    return [_native.Codes(data, scale, zero_point, axis, run, "", sizes, tensor_scale, packed)]


def _parts(name: str, tensor: Any, description: str) -> Iterator[_native.Codes]:
    """The first part of a subclass carries the description of the subclass, too."""
    if not is_composite(tensor):
        yield _plain(_inner(tensor), f"{description}{name}: {tensor.dtype}\n")
        return
    names, context = tensor.__tensor_flatten__()
    members = {member: getattr(tensor, member) for member in sorted(names)}
    inner = {member: value for member, value in members.items() if isinstance(value, Tensor)}
    if not inner:
        raise Immovable(f"{type(tensor).__name__} has no inner tensor")
    if _is_instance(tensor, "torch.distributed.tensor", "DTensor"):
        attributes = _leaves(name, _place_in_mesh(tensor))
    else:
        others = {member: value for member, value in members.items() if member not in inner}
        attributes = _leaves(name, (context, others) if others else context)
    description += f"{name}: {type(tensor).__name__} of {tensor.dtype} {list(tensor.shape)}\n"
    description += "".join(f"{path} = {_text(leaf)}\n" for path, leaf in attributes)
    for member, value in inner.items():
        yield from _parts(f"{name}.{member}", value, description)
        description = ""


def _plain(tensor: Tensor, description: str) -> _native.Codes:
    return _native.Codes(tensor, None, None, None, 0, description, (), None, None)


def _inner(tensor: Tensor) -> Tensor:
    if tensor.is_quantized:
        raise Immovable(f"a part has dtype {tensor.dtype}, whose own scale would be left behind")
    return _ready(tensor)


def _ready(tensor: Any) -> Tensor:
    """The tensor as plain memory that holds its values, which a pending result does not yet."""
    if is_composite(tensor):
        raise Immovable(f"expected a plain tensor, not a {type(tensor).__name__}")
    check_movable(tensor)
    return tensor.trigger_wait() if _is_pending(tensor) else tensor


def _is_pending(value: object) -> bool:
    return _is_instance(value, "torch.distributed._functional_collectives", "AsyncCollectiveTensor")


def _is_instance(value: object, module: str, name: str) -> bool:
    """Spares the slow import of a module: until it is made, its classes have no instances."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _place_in_mesh(tensor: Any) -> dict[str, str]:
    """A DTensor's local values mean the same only to the ranks that replicate them."""
    places = zip(tensor.placements, tensor.device_mesh.get_coordinate() or (), strict=False)
    shard = [None if placement.is_replicate() else index for placement, index in places]
    return {"placements": str(tensor.placements), "shard": str(shard)}


def _leaves(path: str, value: Any, within: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The values in nested containers and objects, each with its path."""
    if id(value) in within:
        return
    if isinstance(value, Mapping):
        items = sorted(value.items(), key=lambda item: str(item[0]))
    elif isinstance(value, list | tuple | Set):
        items = list(enumerate(sorted(value, key=repr) if isinstance(value, Set) else value))
    elif isinstance(value, Tensor | Enum) or callable(value) or not hasattr(value, "__dict__"):
        yield path, value
        return
    else:
        items = [("__class__", type(value)), *sorted(vars(value).items())]
    for key, item in items:
        yield from _leaves(f"{path}.{key}", item, (*within, id(value)))


def _text(leaf: object) -> str:
    """A short text that ranks have in common if their leaves are equal."""
    if isinstance(leaf, Tensor | np.ndarray | np.generic):
        leaf = leaf.tolist()
    elif isinstance(leaf, torch.device):
        leaf = leaf.type
    text = re.sub(r" at 0x\w+", "", repr(leaf))
    if len(text) <= 80:
        return text
    return f"{text[:60]}... ({hashlib.sha256(text.encode()).hexdigest()[:16]})"
