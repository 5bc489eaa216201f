"""Takes dicts and lists of tensors apart, into named items that move as one call."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from . import _native
from ._parts import Immovable, Quantized, _plain, _text, parts_of

Tensors: TypeAlias = Tensor | Quantized | Mapping[Any, Any] | Sequence[Any]
"""A tensor of any kind, or dicts, lists and tuples of them, nested to any depth."""

Item: TypeAlias = tuple[str, Tensor | list[_native.Codes]]

_PLAIN = (Tensor, torch.nn.Parameter)
# What state dicts hold beside tensors. It cannot be written in place, so ranks compare it.
_CONSTANTS = (type(None), bool, int, float, str, torch.dtype, torch.qscheme)


def is_container(value: object) -> bool:
    return isinstance(value, Mapping | list | tuple)


def device_of(value: object) -> torch.device:
    """That of the first tensor, or else the CPU."""
    for _, leaf in _walk("", value):
        if isinstance(leaf, Tensor | Quantized):
            return (leaf.data if isinstance(leaf, Quantized) else leaf).device
    return torch.device("cpu")


def items_of(value: object) -> list[Item]:
    """The parts of each tensor, under a name that says where it is. Raises Immovable."""
    items: list[Item] = []
    nothing = None
    for name, leaf in _walk("tensor" if is_container(value) else "", value):
        try:
            if type(leaf) in _PLAIN:
                items.append((name, leaf))
            elif isinstance(leaf, Tensor | Quantized):
                items.append((name, parts_of(leaf)))
            elif name and isinstance(leaf, _CONSTANTS):
                nothing = torch.empty(0, device=device_of(value)) if nothing is None else nothing
                items.append((name, [_plain(nothing, f"the value {_text(leaf)}\n")]))
            else:
                hint = "; pass its state_dict()" if isinstance(leaf, torch.nn.Module) else ""
                raise Immovable(f"it is a {type(leaf).__name__}, not a tensor{hint}")
        except Immovable as reason:
            raise Immovable(f"{name}: {reason}" if name else str(reason)) from None
    return items


def _walk(name: str, value: Any) -> list[tuple[str, Any]]:
    """In an order that does not depend on that in which a dict was filled."""
    if not is_container(value):
        return [(name, value)]
    leaves = []
    for key in sorted(value, key=repr) if isinstance(value, Mapping) else range(len(value)):
        path, child = f"{name}[{key!r}]", value[key]
        leaves += [(path, child)] if type(child) in _PLAIN else _walk(path, child)
    return leaves
