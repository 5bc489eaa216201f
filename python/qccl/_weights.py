"""Sends a model's weights as what has changed in them, bit for bit."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor
from torch.distributed import ProcessGroup

from . import _native
from ._backend import backend_of, is_member
from ._collectives import _not_compiled, _rank_in
from ._parts import Immovable, Quantized, parts_of

State = Mapping[str, Tensor | Quantized]


def _parts(state: State) -> dict[str, list[_native.Codes]]:
    """Raises ArgumentError, with the key of a value that cannot move."""
    if not isinstance(state, Mapping):
        raise _native.ArgumentError(f"expected a dict of tensors, not a {type(state).__name__}")
    parts = {}
    for key, value in state.items():
        try:
            if not isinstance(key, str):
                raise Immovable("its key is not a string")
            if not isinstance(value, Tensor | Quantized):
                raise Immovable(f"it is a {type(value).__name__}, not a tensor")
            parts[key] = parts_of(value)
        except Immovable as reason:
            raise _native.ArgumentError(f"{key!r} is refused: {reason}") from None
    return parts


@_not_compiled
def encode_delta(old: State, new: State) -> Tensor:
    """What turns `old` into `new`, which has the same keys, dtypes and shapes: CPU uint8."""
    return _native.encode_delta(_parts(old), _parts(new))


@_not_compiled
def apply_delta(old: State, delta: Tensor) -> None:
    """Turns `old`, in place, into the `new` that `encode_delta` had.

    Raises ArgumentError, and changes nothing, if the delta is damaged or has another `old`.
    """
    _native.apply_delta(_parts(old), delta)


class Report(NamedTuple):
    """What an update sent. It is the same on all ranks."""

    sent_bytes: int
    """All that the source broadcast."""
    mended_bytes: int
    """The weights that went whole, because some rank did not hold the last update's."""


class WeightSync:
    """Keeps the tensors of `state` on all ranks of `group` equal to those of the global rank `src`.

    `src` holds a copy of them in host memory. The other ranks keep nothing between updates, so they
    may start from any values. To let a new one join, set `group` to a group that has it.
    """

    def __init__(self, state: State, src: int = 0, group: ProcessGroup | None = None) -> None:
        self.state, self.src, self.group = state, src, group
        self._sync = _native.WeightSync()

    @_not_compiled
    def update(self) -> Report:
        """A collective. It returns when this rank's tensors have the bits of `src`'s."""
        if not is_member(self.group):
            return Report(0, 0)
        try:
            parts, fault = _parts(self.state), ""
        except _native.ArgumentError as error:
            parts, fault = {}, str(error)
        source = _rank_in(self.group, self.src, None)
        return Report(*self._sync.update(backend_of(self.group), parts, source, fault))
