"""Prints what each format would do to your own tensors: `python -m qccl.analyze FILE`."""

import argparse
import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from . import _native
from ._compress import why_exact
from ._files import Unread, load

_PIECE = 1 << 22  # Values at a time: a multiple of every block.
_RANKS = 2  # Any number but 1 compresses the same calls.

Named = list[tuple[str, Tensor]]


@dataclass
class Tally:
    """Totals over values that have been quantized once."""

    signal: float = 0.0
    noise: float = 0.0
    largest_error: float = 0.0

    def add(self, other: "Tally") -> None:
        self.signal += other.signal
        self.noise += other.noise
        self.largest_error = max(self.largest_error, other.largest_error)

    @property
    def relative_error(self) -> float:
        return math.sqrt(self.noise / self.signal) if self.signal else 0.0


def measure(calls: Sequence[Named], format: str) -> tuple[int, dict[str, Tally]]:
    """The bytes that the calls would send, and what each tensor would suffer."""
    wire_bytes, tallies = 0, defaultdict[str, Tally](Tally)
    for call in calls:
        travels_exact = format == "exact" or _why_exact(call, format)
        for parts in _pieces(call):
            piece = torch.cat([values for _, values in parts])
            decoded, sent = (
                (piece, piece.nbytes) if travels_exact else _native.round_trip(piece, format)
            )
            wire_bytes += sent
            received = decoded.split([len(values) for _, values in parts])
            for (name, values), arrived in zip(parts, received, strict=True):
                exact = values.double()
                error = arrived.double() - exact
                squares = float(exact @ exact), float(error @ error)
                tallies[name].add(Tally(*squares, float(error.abs().max())))
    return wire_bytes, tallies


def _why_exact(call: Named, format: str) -> str | None:
    return why_exact(call[0][1].dtype, sum(len(values) for _, values in call), format, _RANKS)


def _always_exact(dtype: torch.dtype) -> bool:
    return all(why_exact(dtype, 1, format, _RANKS) == "dtype" for format in _native.formats())


def _pieces(call: Named) -> Iterator[Named]:
    """The tensors end to end, cut after every `_PIECE` values."""
    parts: Named = []
    room = _PIECE
    for name, values in call:
        while len(values) >= room:
            yield [*parts, (name, values[:room])]
            parts, values, room = [], values[room:], _PIECE
        if len(values) > 0:
            parts.append((name, values))
            room -= len(values)
    if parts:
        yield parts


def _contents(content: object) -> Iterator[tuple[str, object]]:
    """What nested containers hold. Each is entered once, since it may hold itself."""
    entered, pending = set(), [("", content)]
    while pending:
        name, value = pending.pop()
        if not isinstance(value, Mapping | list | tuple):
            yield name or "the file's content", value
        elif id(value) not in entered:
            entered.add(id(value))
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            pending += reversed([(f"{name}.{key}" if name else str(key), x) for key, x in items])


def _obstacle(value: Tensor | np.ndarray | Unread) -> str | None:
    """Why no format applies to the value."""
    if isinstance(value, Unread):
        return value.what
    if isinstance(value, np.ndarray):
        return None if value.dtype.kind in "fc" else f"{value.dtype} always travels exact"
    if value.is_meta:
        return "a meta tensor has no values"
    if value.is_nested:
        return "collectives take no nested tensors"
    if value.layout != torch.strided:
        return "sparse tensors always travel exact"
    # float64 travels exact too, but is analyzed as float32.
    if value.is_quantized or (
        value.dtype.to_real() != torch.float64 and _always_exact(value.dtype)
    ):
        return f"{str(value.dtype).removeprefix('torch.')} always travels exact"
    return None


def _flat(value: Tensor | np.ndarray) -> Tensor:
    """As a call sees it: a complex value is two real ones."""
    if isinstance(value, np.ndarray):
        widest = 16 if value.dtype.kind == "c" else 8
        native = f"{value.dtype.kind}{min(value.itemsize, widest)}"
        value = torch.from_numpy(np.array(value, dtype=native, order="C"))
    value = value.detach().resolve_conj().resolve_neg()
    return (torch.view_as_real(value) if value.is_complex() else value).flatten()


def float_tensors(content: object, notes: list[str]) -> Named:
    """The tensors in nested containers, flat and finite. Notes what it changes or leaves out."""
    found = []
    for name, value in _contents(content):
        if not isinstance(value, Tensor | np.ndarray | Unread):
            continue
        if obstacle := _obstacle(value):
            notes.append(f"left out {name}: {obstacle}")
        elif not isinstance(value, Unread) and 0 not in value.shape:
            values = _flat(value)
            if values.dtype == torch.float64:
                notes.append(f"took {name} as float32: float64 always travels exact")
                values = values.float()
            if bad := int((~values.isfinite()).sum()):
                notes.append(f"took {bad} NaN or Inf in {name} as 0; each would spoil its block")
                values = values.nan_to_num(0, 0, 0)
            found.append((name, values))
    return found


def report(content: object, formats: Sequence[str], notes: list[str]) -> str:
    """The tensors of each dtype make one call, as they do in a list or in one of DDP's buckets."""
    tensors = float_tensors(content, notes)
    if not tensors:
        raise ValueError("; ".join(["it holds no dense floating-point tensor", *notes[:1]]))
    calls = defaultdict[torch.dtype, Named](list)
    for name, values in tensors:
        calls[values.dtype].append((name, values))
    for dtype, call in calls.items():
        if any(_why_exact(call, format) == "size" for format in formats):
            notes.append(
                f"the {str(dtype).removeprefix('torch.')} values would travel exact, as they are "
                f"smaller than {_native.exact_below_bytes} bytes in all"
            )

    count, several = sum(len(values) for _, values in tensors), len(tensors) > 1
    lines = [
        f"{count:,} values in {len(tensors)} tensor{'s' * several}, quantized once "
        "(an all_reduce quantizes twice)",
        f"{'format':<10}{'bits/value':>11}{'rel. L2 error':>15}{'largest error':>15}"
        + ("  worst tensor" if several else ""),
    ]
    for format in dict.fromkeys(formats):
        wire_bytes, tallies = measure(list(calls.values()), format)
        total = Tally()
        for tally in tallies.values():
            total.add(tally)
        error, name = max((tally.relative_error, name) for name, tally in tallies.items())
        lines.append(
            f"{format:<10}{8 * wire_bytes / count:>11.2f}{total.relative_error:>15.3g}"
            f"{total.largest_error:>15.3g}"
            + (f"  {error:.3g} in {name}" if several and error else "")
        )
    return "\n".join(lines)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m qccl.analyze",
        description="The error and the bits a value of each format, on your own tensors.",
    )
    parser.add_argument("file", type=Path, help="a .npy, .npz, .pt or .safetensors file")
    parser.add_argument(
        "--format",
        default=",".join(_native.formats()),
        help="formats to try, such as int8,int4:64",
    )
    options = parser.parse_args(arguments)
    try:
        formats = [_native.canonical_format(name) for name in options.format.split(",")]
    except ValueError as error:
        parser.error(str(error))
    notes: list[str] = []
    try:
        table = report(load(options.file), formats, notes)
    except (OSError, ValueError, RuntimeError, MemoryError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        sys.exit(f"qccl.analyze: {options.file}: {cause}")
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    print(table)


if __name__ == "__main__":
    main()
