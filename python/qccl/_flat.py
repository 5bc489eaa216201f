"""Reduces gradients that a framework has laid end to end in one flat tensor."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from . import _native
from ._backend import backend_of
from ._collectives import Op, all_reduce
from ._tally import Tally

Gradient = tuple[torch.dtype, Sequence[int], str | None]
"""Its dtype, its shape and any format of its own."""

PADDING = 0
"""The key of values that belong to no parameter."""


class Piece(NamedTuple):
    """A gradient, or a part of one."""

    key: int
    """Stands for its parameter, and is usually that one's id."""
    shape: tuple[int, ...]
    axis: int = 0
    """If it is a shard, the axis along which the ranks' shards join."""

    @property
    def numel(self) -> int:
        return math.prod(self.shape)


def cut(placed: Iterable[tuple[int, Piece]], start: int, stop: int) -> list[Piece]:
    """What lies from `start` to `stop`, given each whole gradient after its offset, in order. A
    matrix that is cut keeps its whole rows as a matrix, so that its columns keep their scales."""
    pieces, reached = [], start
    for offset, whole in placed:
        low, high = max(start - offset, 0), min(stop - offset, whole.numel)
        if low >= high:
            continue
        pieces.append(Piece(PADDING, (offset + low - reached,)))
        reached = offset + high
        row = math.prod(whole.shape[1:])
        first = min(low + -low % row, high)
        last = max(high - high % row, first)
        shapes = (first - low,), ((last - first) // row, *whole.shape[1:]), (high - last,)
        pieces += (Piece(whole.key, shape) for shape in shapes)
    pieces.append(Piece(PADDING, (stop - reached,)))
    return [piece for piece in pieces if piece.numel > 0]


def bucket_of(pieces: Sequence[Piece], formats: Mapping[int, str]) -> _native.Bucket:
    return _native.Bucket([_native.Member(p.shape, formats.get(p.key), p.axis) for p in pieces])


class FlatCompression:
    """What the frameworks' hooks share. `formats` has those of single parameters, by their keys.
    Every group that its methods take is qccl's."""

    process_groups: list[ProcessGroup]
    """The qccl groups over which the gradients travel."""

    def __init__(self, format: str, formats: Mapping[int, str]) -> None:
        self.format, self.formats = format, formats
        # Each parameter's errors by its key, while they are being measured.
        self.tallies: dict[int, Tally] | None = None
        self._buckets: dict[tuple[object, ...], tuple[Sequence[Piece], _native.Bucket]] = {}

    def gradients(self) -> list[Gradient]:
        raise NotImplementedError

    def collect(self) -> None:
        """Brings `tallies` up to date."""

    def reduce(
        self,
        call: "_native._ExtendedCall",
        output: Tensor,
        input: Tensor,
        pieces: Sequence[Piece],
        group: ProcessGroup,
        op: Op,
    ) -> None:
        """`pieces` are the output's. Their scales last for as long as they come together."""
        place = call, group, pieces[0]
        known, bucket = self._buckets.get(place, ((), None))
        if known != pieces:
            bucket = bucket_of(pieces, self.formats)
            self._buckets[place] = pieces, bucket
        call(backend_of(group), output, [input], op, self.format, False, bucket, None)

    def reduce_in_place(
        self, tensor: Tensor, pieces: Sequence[Piece], group: ProcessGroup, op: Op
    ) -> None:
        """An all_reduce that is the gradients' whole journey, and so is measured by itself."""
        truth = None if self.tallies is None else tensor.clone()
        self.reduce(_native.all_reduce, tensor, tensor, pieces, group, op)
        if truth is not None:
            all_reduce(truth, op, group)
            self.record(pieces, truth, tensor)

    def record(
        self,
        pieces: Sequence[Piece],
        truth: Tensor,
        result: Tensor,
        shards: ProcessGroup | None = None,
        keys: Iterable[int] = (),
    ) -> None:
        """Adds up the tallies of the ranks of `shards`. If their pieces differ, `keys` names the
        parameters of them all, in one order."""
        assert self.tallies is not None
        own = dict.fromkeys([*keys, *(piece.key for piece in pieces)], Tally())
        parts = (flat.flatten().split([p.numel for p in pieces]) for flat in (truth, result))
        for piece, *pair in zip(pieces, *parts, strict=True):
            own[piece.key] += Tally.of(*pair)
        totals = truth.new_tensor([astuple(tally) for tally in own.values()], dtype=torch.float64)
        if shards is not None:
            all_reduce(totals, group=shards)
        for key, total in zip(own, totals.tolist(), strict=True):
            self.tallies[key] = self.tallies.get(key, Tally()) + Tally(*total)
