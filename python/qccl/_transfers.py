"""The sends and receives of `torch.distributed`, with a format, and for dicts and lists too.

Both ends name the same format. None means the group's. The sender's tensors are only read.
"""

from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch.distributed import ProcessGroup, Work

from . import _native
from ._backend import backend_of, is_member, resolve, with_format
from ._collectives import _not_compiled, _rank_in
from ._items import Tensors, items_of
from ._parts import Immovable, _ready, is_composite


def _start(
    sends: bool,
    value: Tensors,
    peer: int | None,
    group: ProcessGroup | None,
    tag: int,
    format: str | None,
) -> Any:
    """`peer` is a rank of the group."""
    formatted = resolve(group) if format is None else with_format(group, format)
    try:
        if isinstance(value, Tensor) and not is_composite(value):
            start: Any = dist.isend if sends else dist.irecv
            end = {"group_dst" if sends else "group_src": peer}
            return start(_ready(value), group=formatted, tag=tag, **end)
        backend: Any = backend_of(formatted)
        return (backend.send_items if sends else backend.recv_items)(items_of(value), peer, tag)
    except Immovable as reason:
        call = "send" if sends else "recv"
        raise _native.ArgumentError(f"{call}: the tensor is refused: {reason}") from None


@_not_compiled
def isend(
    tensor: Tensors,
    dst: int | None = None,
    group: ProcessGroup | None = None,
    tag: int = 0,
    group_dst: int | None = None,
    *,
    format: str | None = None,
) -> Work | None:
    if not is_member(group):
        return None
    work: Work = _start(True, tensor, _rank_in(group, dst, group_dst), group, tag, format)
    return work


@_not_compiled
def irecv(
    tensor: Tensors,
    src: int | None = None,
    group: ProcessGroup | None = None,
    tag: int = 0,
    group_src: int | None = None,
    *,
    format: str | None = None,
) -> Work | None:
    """With no source, from any rank."""
    if not is_member(group):
        return None
    peer = None if src is None and group_src is None else _rank_in(group, src, group_src)
    work: Work = _start(False, tensor, peer, group, tag, format)
    return work


@_not_compiled
def send(
    tensor: Tensors,
    dst: int | None = None,
    group: ProcessGroup | None = None,
    tag: int = 0,
    group_dst: int | None = None,
    *,
    format: str | None = None,
) -> None:
    if work := isend(tensor, dst, group, tag, group_dst, format=format):
        work.wait()


@_not_compiled
def recv(
    tensor: Tensors,
    src: int | None = None,
    group: ProcessGroup | None = None,
    tag: int = 0,
    group_src: int | None = None,
    *,
    format: str | None = None,
) -> int:
    """Returns the sender's global rank, or -1 on a rank outside the group."""
    work = irecv(tensor, src, group, tag, group_src, format=format)
    if work is None:
        return -1
    work.wait()
    if src is not None:
        return src
    sender = work._source_rank() if group_src is None else group_src
    return dist.get_global_rank(resolve(group), sender)
