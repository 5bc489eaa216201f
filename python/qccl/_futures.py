"""Gives the callbacks of a collective's future one place in the order of calls on all ranks."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from . import _native


class Future(torch.futures.Future):
    """A callback runs after the collectives that were called before it was attached, and before
    those called after. Left to PyTorch, that would depend on how soon the future completed."""

    def __init__(self, future: torch.futures.Future, work: _native.Work) -> None:
        super().__init__()
        _native.share_state(self, future)
        self._work = work

    def then(self, callback: Callable[[Any], Any]) -> "Future":
        return Future(self._work.in_turn(self).then(callback), self._work)

    def add_done_callback(self, callback: Callable[[Any], None]) -> None:
        self._work.in_turn(self).add_done_callback(callback)


def _get_future(work: _native.Work) -> Future:
    return Future(dist.Work.get_future(work), work)


_native.Work.get_future = _get_future  # type: ignore[method-assign, assignment]
