"""Compression of a DeepSpeed engine, in ZeRO's stages 0 to 2.

DeepSpeed has no hook, and its groups carry parameters and norms too. So the methods that reduce its
gradients are wrapped, and only the all_reduce inside them goes to qccl.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ProcessGroup
from torch.overrides import TorchFunctionMode

from ._backend import resolve
from ._collectives import Op
from ._flat import FlatCompression, Gradient, Piece, cut
from ._groups import carrier_of

# The first argument of each is the gradients: one tensor, or a list that it will concatenate.
_REDUCERS = ("allreduce_bucket", "gradient_reduction_w_predivide")


class DeepSpeedCompression(FlatCompression):
    """Attaches itself to the engine."""

    def __init__(self, engine: Any, format: str, formats: Mapping[int, str]) -> None:
        super().__init__(format, formats)
        self._is_zero = hasattr(engine.optimizer, "average_tensor")
        owner = engine.optimizer if self._is_zero else engine
        if (stage := int(engine.zero_optimization_stage())) > 2:
            raise ValueError(
                f"qccl compresses DeepSpeed in ZeRO's stages 0 to 2, not in stage {stage}; to "
                "shard the parameters too, use fully_shard"
            )
        for name in (*_REDUCERS, "ipg_buckets") if self._is_zero else _REDUCERS[:1]:
            if not hasattr(owner, name):
                raise ValueError(f"this DeepSpeed has no {name}; qccl is written for version 0.20")
        if self._is_zero and not owner.use_multi_rank_bucket_allreduce:
            raise ValueError("qccl needs DeepSpeed's use_multi_rank_bucket_allreduce, the default")
        if engine.is_deepcompile_enabled():
            raise ValueError("DeepCompile reduces gradients inside its graph, out of qccl's reach")
        self._engine = engine
        self.process_groups = [carrier_of(engine.seq_data_parallel_group)]
        for name in _REDUCERS:
            if method := getattr(type(owner), name, None):
                setattr(owner, name, functools.partial(self._redirect, method, owner))

    def gradients(self) -> list[Gradient]:
        trained = (p for p in self._engine.parameters() if p.requires_grad)
        dtype = self._engine.communication_data_type
        return [(dtype, p.shape, self.formats.get(id(p))) for p in trained]

    def _redirect(
        self, method: Callable, owner: Any, tensors: Any, *args: Any, **kwargs: Any
    ) -> Any:
        pieces = self._pieces_in([tensors] if isinstance(tensors, Tensor) else tensors)

        def all_reduce(tensor: Tensor, op: Op, group: ProcessGroup | None, async_op: bool) -> None:
            self.reduce_in_place(tensor, pieces, carrier_of(resolve(group)), op)

        if not pieces:
            return method(owner, tensors, *args, **kwargs)
        with _InPlaceOfAllReduce(all_reduce):
            return method(owner, tensors, *args, **kwargs)

    def _pieces_in(self, tensors: Sequence[Tensor]) -> list[Piece]:
        """The tensors are gradients, or slices of a buffer of them. Addresses tell which."""
        held: dict[tuple[int, torch.dtype], list[tuple[int, Piece]]] = {}
        for parameter, gradient in self._pending_gradients():
            if gradient is not None and not gradient.is_sparse and gradient.is_contiguous():
                piece = Piece(id(parameter), tuple(parameter.shape))
                start = int(gradient.storage_offset())
                held.setdefault(_memory(gradient), []).append((start, piece))
        for placed in held.values():
            placed.sort()
        pieces = []
        for tensor in tensors:
            start = int(tensor.storage_offset())
            pieces += cut(held.get(_memory(tensor), ()), start, start + tensor.numel())
        return pieces

    def _pending_gradients(self) -> Iterator[tuple[Tensor, Tensor | None]]:
        optimizer = self._engine.optimizer
        if self._is_zero:
            # ZeRO reuses its buffer, into which the gradients of earlier buckets may still point.
            for bucket in optimizer.ipg_buckets.values():
                for group, index, _ in bucket.params:
                    parameter = optimizer.bit16_groups[group][index]
                    yield parameter, optimizer.get_gradient_for_reduction(parameter)
        elif hasattr(optimizer, "fp32_groups_gradients"):  # bf16, with sums in fp32.
            for pair in zip(optimizer.bf16_groups, optimizer.fp32_groups_gradients, strict=True):
                yield from zip(*pair, strict=True)
        else:
            yield from ((parameter, parameter.grad) for parameter in self._engine.parameters())


def _memory(tensor: Tensor) -> tuple[int, torch.dtype]:
    return tensor.untyped_storage().data_ptr(), tensor.dtype


class _InPlaceOfAllReduce(TorchFunctionMode):
    def __init__(self, replacement: Callable[..., None]) -> None:
        super().__init__()
        self._replacement = replacement

    def __torch_function__(
        self, function: Callable, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        chosen = self._replacement if function is dist.all_reduce else function
        return chosen(*args, **kwargs or {})
