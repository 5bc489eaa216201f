from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NoReturn, Protocol, TypeAlias

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

exact_below_bytes: int
feeds_flight_recorder: bool

class ArgumentError(ValueError, RuntimeError):
    """An argument is bad, or ranks disagree on one. The group stays usable."""

class TransportError(dist.DistBackendError):
    """A peer died or the group was aborted. The group refuses further calls."""

class TimeoutError(dist.DistBackendError):
    """A peer stayed silent for the group's timeout. The group refuses further calls."""

class Codes:
    def __init__(
        self,
        data: torch.Tensor,
        scale: torch.Tensor | None,
        zero_point: torch.Tensor | None,
        axis: int | None,
        block: int,
        description: str,
        block_shape: Sequence[int],
        tensor_scale: torch.Tensor | None,
        packed: torch.dtype | None,
        /,
    ) -> None: ...
    def fields(self) -> tuple[Any, ...]:
        """Those of a `Quantized`. A plain tensor has no scale."""

def quantize(
    values: torch.Tensor,
    scheme: str,
    axis: int | None,
    block: int,
    block_shape: Sequence[int],
    symmetric: bool,
    tensor_scale: float,
    /,
) -> Codes: ...
def dequantize(input: Codes, values: torch.Tensor, /) -> None: ...
def pack(tensors: Sequence[Codes], /) -> torch.Tensor: ...
def unpack(buffer: torch.Tensor, /) -> list[Codes]: ...

_Items: TypeAlias = Sequence[tuple[str, torch.Tensor | Sequence[Codes]]]

class Work(dist.Work):
    def in_turn(self, future: torch.futures.Future, /) -> torch.futures.Future:
        """A future with the same result, whose callbacks follow the collectives called so far."""

def share_state(future: torch.futures.Future, source: torch.futures.Future, /) -> None:
    """Makes a new `future` a second handle on `source`."""

class Settings:
    """The defaults of the fields that `qccl.Options` has by the same names."""

    staging_bytes: int
    gpu_staging_bytes: int
    chunk_bytes: int
    exact_below_bytes: int
    link_speed: float
    round_trip: timedelta
    host_id: str
    shared_memory: bool
    lossless: bool | None

class GroupLabel:
    def __init__(self, name: str, description: str, global_ranks: Sequence[int], /) -> None: ...

class Backend(c10d.Backend):
    exact_below_bytes: int
    def __init__(
        self,
        inner: c10d.Backend,
        split: Callable[[dist.Store, list[int], c10d.Backend.Options], Backend],
        make_stock: Callable[[torch.device, int | None], c10d.Backend] | None,
        stock_device: torch.device,
        timeout: timedelta,
        format: str,
        settings: Settings,
        label: GroupLabel,
        /,
    ) -> None: ...
    def with_format(self, format: str, /) -> Backend: ...
    def refuse(self, reason: str, device: torch.device, /) -> NoReturn:
        """Takes the place of a collective, and fails it on every rank."""
    def all_gather_codes(
        self, outputs: Sequence[Codes], inputs: Sequence[Codes], dequantize: bool, async_: bool, /
    ) -> dist.Work: ...
    def broadcast_codes(
        self, tensors: Sequence[Codes], root: int, async_: bool, /
    ) -> dist.Work: ...
    def all_reduce_codes(
        self,
        output: Codes,
        input: Codes,
        op: dist.ReduceOp | dist.ReduceOp.RedOpType,
        async_: bool,
        /,
    ) -> dist.Work: ...
    def broadcast_dequantized(
        self, output: torch.Tensor, input: Codes, root: int, async_: bool, /
    ) -> dist.Work: ...
    def await_earlier_calls(self) -> None: ...
    def reduce_scatter_codes(
        self,
        output: torch.Tensor,
        input: Codes,
        op: dist.ReduceOp | dist.ReduceOp.RedOpType,
        async_: bool,
        /,
    ) -> dist.Work: ...
    def all_to_all_codes(
        self,
        outputs: Sequence[Codes],
        inputs: Sequence[Codes],
        output_splits: Sequence[int],
        input_splits: Sequence[int],
        dequantize: bool,
        async_: bool,
        /,
    ) -> dist.Work: ...
    def dispatch(
        self, inputs: Sequence[Codes], splits: Sequence[int], dtype: torch.dtype | None, /
    ) -> tuple[list[list[torch.Tensor]], list[int]]:
        """For each input its data and parameters, or its values; and the rows from each rank."""
    def broadcast_keeping_source(
        self, tensor: torch.Tensor, root: int, async_: bool, /
    ) -> dist.Work: ...
    def all_gather_items(
        self, outputs: Sequence[_Items], input: _Items, async_: bool, /
    ) -> dist.Work: ...
    def broadcast_items(
        self, items: _Items, root: int, keeps_source: bool, async_: bool, /
    ) -> dist.Work: ...
    def send_items(self, items: _Items, peer: int, tag: int, /) -> dist.Work: ...
    def recv_items(self, items: _Items, peer: int | None, tag: int, /) -> dist.Work: ...
    def stats(self) -> list[tuple[str, str, dict[str, float]]]:
        """A format, a collective and their counters, for each pair in use."""
    def reset_stats(self) -> None: ...
    def abandon(self, awaits_checks: bool, /) -> None:
        """Disconnects, and aborts the calls that do not finish within a second. If it
        `awaits_checks`, peers have the group's timeout to make the calls that are on the GPU."""

class Step:
    def __init__(
        self, loss_scale: float, gain: float, may_skip_parameters: bool, measured: bool, /
    ) -> None: ...

class Compressor:
    """Registers itself as the reducer's communication hook."""

    def __init__(
        self, reducer: dist.Reducer, backend: Backend, begin_step: Callable[[], Step], /
    ) -> None: ...
    def configure(
        self, format: str, feedback: bool, own_formats: Sequence[tuple[torch.Tensor, str]], /
    ) -> None: ...
    def move_to(self, backend: Backend, /) -> None: ...
    def residual(self, parameter: torch.Tensor, /) -> tuple[torch.Tensor, torch.Tensor] | None:
        """Its values, and the norm of the gradients that they were dropped from."""
    def load(
        self,
        residuals: Sequence[tuple[torch.Tensor, torch.Tensor, torch.Tensor]],
        loss_scale: float,
        /,
    ) -> None:
        """Each entry is a parameter, and the two parts of its `residual`."""
    def take_samples(self) -> list[tuple[list[torch.Tensor], torch.Tensor, torch.Tensor]]:
        """For each measured bucket: its parameters, their exact averages, and what they got."""
    @property
    def has_residuals(self) -> bool: ...
    @property
    def loss_scale(self) -> float: ...

class Member:
    def __init__(self, shape: Sequence[int], format: str | None, axis: int, /) -> None: ...

class Bucket:
    """Tensors that lie end to end in a flat one, and the scales that equalize them."""

    def __init__(self, members: Sequence[Member], /) -> None: ...

class _ExtendedCall(Protocol):
    def __call__(
        self,
        backend: Backend,
        output: torch.Tensor,
        inputs: Sequence[torch.Tensor],
        op: dist.ReduceOp | dist.ReduceOp.RedOpType,
        format: str,
        async_: bool,
        bucket: Bucket | None,
        residual: torch.Tensor | None,
        /,
    ) -> dist.Work: ...

all_reduce: _ExtendedCall
reduce_scatter: _ExtendedCall
all_gather: _ExtendedCall

def is_matrix(shape: Sequence[int], /) -> bool:
    """Whether `compress` quantizes a gradient of this shape. If not, it travels exact."""

def round_trip_gradients(
    values: torch.Tensor, shapes: Sequence[Sequence[int]], format: str, /
) -> tuple[torch.Tensor, int]:
    """As `round_trip`, under `compress`, for gradients that lie end to end in `values`."""

def canonical_format(format: str, /) -> str: ...
def code_bits(format: str, /) -> int:
    """Bits of one value's code, or 0 for `exact`."""

def error_bound(format: str, /) -> float:
    """The most that one quantization changes a value, over its block's largest magnitude."""

def formats() -> list[str]:
    """The name of every lossy format. "exact" and "auto" are not among them."""

def why_exact(tensor: torch.Tensor, format: str, ranks: int, exact_below: int, /) -> str | None:
    """Why an average of `tensor` would travel exact: for its "dtype" or "size", or not at all."""

def round_trip(values: torch.Tensor, format: str, /) -> tuple[torch.Tensor, int]:
    """What a receiver would get of `values`, and the bytes that would travel."""

def encode_delta(old: dict[str, list[Codes]], new: dict[str, list[Codes]]) -> torch.Tensor: ...
def apply_delta(old: dict[str, list[Codes]], delta: torch.Tensor) -> None: ...

class WeightSync:
    def update(
        self, backend: Backend, state: dict[str, list[Codes]], source: int, fault: str
    ) -> tuple[int, int]:
        """The bytes sent and mended. Every rank refuses it unless each one's `fault` is empty."""
