"""Compression of FullyShardedDataParallel, the first FSDP.

It lays a module's gradients end to end and gives each rank an equal stretch, wherever that cuts
them. An equalized reduce_scatter needs the same shapes on all ranks, so there are two ways round:

- all_reduce, and keep one stretch. This sends the compressed bytes twice.
- reduce_scatter by rows, as FSDP2 does, and pass the sums on exact to the ranks that own them. That
  second step moves only one rank's share, and so wins among more ranks.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ProcessGroup, ReduceOp
from torch.distributed.fsdp import FullyShardedDataParallel

from . import _native
from ._collectives import _not_compiled, all_reduce, reduce_scatter_tensor
from ._flat import PADDING, FlatCompression, Gradient, Piece, cut
from ._groups import carrier_of
from ._rows import all_to_all_single


def named_keys(name: str, module: Any) -> Iterator[tuple[str, int]]:
    """The names that the parameters of `module` had before it flattened them, with their keys."""
    if (flat := module._flat_param) is None:
        return
    keys = {(info.module, info.param_name): id(info) for info in flat._param_infos}
    for info in flat._shared_param_infos:
        keys[info.module, info.param_name] = keys[info.prim_module, info.prim_param_name]
    for info in (*flat._param_infos, *flat._shared_param_infos):
        path = ".".join(filter(None, (name, info.module_name, info.param_name)))
        yield path, keys[info.module, info.param_name]


class Fsdp1Compression(FlatCompression):
    """Attaches itself to the modules."""

    def __init__(
        self, modules: Sequence[FullyShardedDataParallel], format: str, formats: Mapping[int, str]
    ) -> None:
        super().__init__(format, formats)
        if any(module._comm_hook not in (None, _hook) for module in modules):
            raise ValueError("FSDP takes one communication hook, and this model has one already")
        owners = [module for module in modules if module._handle]
        self._units = [_Unit(module, self) for module in owners]
        self.process_groups = [group for unit in self._units for group in unit.groups()]
        # `register_comm_hook` would refuse a hybrid strategy, and gives all modules one state.
        for module, unit in zip(owners, self._units, strict=True):
            module._comm_hook, module._comm_hook_state = _hook, unit

    def gradients(self) -> list[Gradient]:
        return [
            (unit.dtype, piece.shape, self.formats.get(piece.key))
            for unit in self._units
            if unit.is_trained
            for _, piece in unit.placed
        ]

    @property
    def saves_bytes(self) -> bool:
        return any(unit.compresses() for unit in self._units)


@_not_compiled
def _hook(unit: "_Unit", gradient: Tensor, shard: Tensor | None = None) -> None:
    unit.average(gradient) if shard is None else unit.average_into(shard, gradient)


class _Unit:
    """The gradients of one module's flat parameter."""

    def __init__(self, module: Any, compression: FlatCompression) -> None:
        self._compression = compression
        self._shards: ProcessGroup = module.process_group
        self._replicas: ProcessGroup | None = getattr(module, "_inter_node_pg", None)
        self._is_sharded: bool = module._handle.uses_sharded_strategy
        self.is_trained: bool = module._handle.flat_param.requires_grad
        self.dtype: torch.dtype = module._handle._reduce_dtype
        self.placed = list(_placed_gradients(module._handle.flat_param))

        total, ranks = sum(module._handle.flat_param._numels_with_padding), self._shards.size()
        self._stretch = -(-total // ranks)
        self._whole = cut(self.placed, 0, self._stretch * ranks if self._is_sharded else total)
        start = self._shards.rank() * self._stretch
        self._own = cut(self.placed, start, start + self._stretch)

        exact, lossy = total * self.dtype.itemsize, sum(map(self._bytes_of, self._whole))
        costs: dict[Callable[[_Unit, Tensor, Tensor, ProcessGroup], None], float] = {
            _Unit._scatter_exact: exact,
            _Unit._scatter_by_all_reduce: 2 * lossy,
            _Unit._scatter_by_rows: lossy + exact / ranks,
        }
        self._scatter = min(costs, key=costs.__getitem__)

    def groups(self) -> list[ProcessGroup]:
        return [carrier_of(group) for group in (self._shards, self._replicas) if group is not None]

    def compresses(self) -> bool:
        only_scatters = self._is_sharded and self._replicas is None
        return not only_scatters or self._scatter is not _Unit._scatter_exact

    def _bytes_of(self, piece: Piece) -> float:
        usual = self._compression.format if _native.is_matrix(piece.shape) else "exact"
        bits = _native.code_bits(self._compression.formats.get(piece.key, usual))
        exact = max(self.dtype.itemsize, 4)
        return piece.numel * (bits / 8 if bits and self.dtype != torch.float64 else exact)

    def average(self, gradient: Tensor) -> None:
        self._compression.reduce_in_place(gradient, self._whole, self.groups()[0], ReduceOp.AVG)

    def average_into(self, shard: Tensor, gradient: Tensor) -> None:
        compression, (shards, *replicas) = self._compression, self.groups()
        truth = None if compression.tallies is None else torch.empty_like(shard)
        if truth is not None:
            self._scatter_exact(truth, gradient, shards)
        self._scatter(self, shard, gradient, shards)
        for group in replicas:
            compression.reduce(_native.all_reduce, shard, shard, self._own, group, ReduceOp.AVG)
            if truth is not None:
                all_reduce(truth, ReduceOp.AVG, group)
        if truth is not None:
            keys = [PADDING, *(piece.key for _, piece in self.placed)]
            compression.record(self._own, truth, shard, shards, keys)

    def _scatter_exact(self, shard: Tensor, gradient: Tensor, group: ProcessGroup) -> None:
        reduce_scatter_tensor(shard, gradient, ReduceOp.AVG, group)

    def _scatter_by_all_reduce(self, shard: Tensor, gradient: Tensor, group: ProcessGroup) -> None:
        call = _native.all_reduce
        self._compression.reduce(call, gradient, gradient, self._whole, group, ReduceOp.AVG)
        shard.copy_(gradient.view(-1, self._stretch)[group.rank()])

    def _scatter_by_rows(self, shard: Tensor, gradient: Tensor, group: ProcessGroup) -> None:
        rows = self._rows
        matrices = [gradient[at : at + p.numel].view(p.shape) for at, p in self.placed]
        by_rank = torch._chunk_cat(matrices, 0, group.size())
        sums = torch.empty_like(by_rank[0])
        call = _native.reduce_scatter
        self._compression.reduce(call, sums, by_rank.view(-1), rows.pieces, group, ReduceOp.AVG)

        sent = torch.cat([sums[part] for part in rows.unpadded])
        received = sent.new_empty(sum(rows.receive_counts))
        all_to_all_single(received, sent, rows.receive_counts, rows.send_counts, group)
        shard.zero_()
        if places := [shard[place] for place in rows.places]:
            torch._foreach_copy_(places, received.split([len(place) for place in places]))

    @functools.cached_property
    def _rows(self) -> "_Rows":
        return _Rows(self.placed, self._stretch, self._shards.rank(), self._shards.size())


class _Rows:
    """Each rank sums an equal share of every gradient's rows. This says where those sums belong."""

    def __init__(self, placed: Sequence[tuple[int, Piece]], stretch: int, rank: int, ranks: int):
        self.pieces = [Piece(p.key, (-(-p.shape[0] // ranks), *p.shape[1:])) for _, p in placed]

        def summed_by(summer: int) -> list[range]:
            return [
                range(at, at + whole.numel)[summer * share.numel :][: share.numel]
                for (at, whole), share in zip(placed, self.pieces, strict=True)
            ]

        def owned_by(owner: int, spans: Sequence[range]) -> list[slice]:
            """Counted from the start of its stretch."""
            start = owner * stretch
            ends = ((max(s.start - start, 0), min(s.stop - start, stretch)) for s in spans)
            return [slice(low, high) for low, high in ends if low < high]

        def count(parts: Sequence[slice]) -> int:
            return sum(part.stop - part.start for part in parts)

        mine = summed_by(rank)
        starts = itertools.accumulate((piece.numel for piece in self.pieces), initial=0)
        # This rank's sums without their padding, which puts them in the order of their owners.
        self.unpadded = [slice(at, at + len(span)) for at, span in zip(starts, mine, strict=False)]
        self.send_counts = [count(owned_by(owner, mine)) for owner in range(ranks)]
        arriving = [owned_by(rank, summed_by(summer)) for summer in range(ranks)]
        self.receive_counts = list(map(count, arriving))
        self.places = [place for places in arriving for place in places]


def _placed_gradients(flat: Any) -> Iterator[tuple[int, Piece]]:
    """Each after its offset, and with its axes in the order of its memory."""
    starts = itertools.accumulate(flat._numels_with_padding, initial=0)
    offsets = itertools.compress(starts, (not padding for padding in flat._is_padding_mask))
    layouts = zip(offsets, flat._param_infos, flat._shapes, flat._strides, strict=True)
    for offset, info, shape, strides in layouts:
        axes = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        if shape.numel() > 0:
            yield offset, Piece(id(info), tuple(shape[axis] for axis in axes) or (1,))
