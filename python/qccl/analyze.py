"""Prints what each format would do to your own gradients: `python -m qccl.analyze FILE`."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from . import _native
from ._compress import why_exact
from ._files import Unread, load
from ._tally import Tally, real

_PIECE = 1 << 22  # Values at a time: a multiple of every block.
_RANKS = 2  # Any number but 1 compresses the same calls.
_WORST = 3  # How many tensors to name.

Named = list[tuple[str, Tensor]]


@dataclass
class Outcome:
    """What one format would do."""

    wire_bytes: int = 0
    largest_error: float = 0.0
    tallies: dict[str, Tally] = field(default_factory=dict)


def measure(calls: Sequence[Named], format: str, as_gradients: bool) -> Outcome:
    outcome = Outcome()
    for call in calls:
        travels_exact = format == "exact" or _why_exact(call, format)
        for parts in _buckets(call) if as_gradients else _pieces(call):
            flat = torch.cat([values.flatten() for _, values in parts])
            if travels_exact:
                decoded, sent = flat, flat.nbytes
            elif as_gradients:
                shapes = [values.shape for _, values in parts]
                decoded, sent = _native.round_trip_gradients(flat, shapes, format)
            else:
                decoded, sent = _native.round_trip(flat, format)
            outcome.wire_bytes += sent
            largest = float((decoded.float() - flat).abs_().max())
            outcome.largest_error = max(outcome.largest_error, largest)
            received = decoded.split([values.numel() for _, values in parts])
            for (name, values), arrived in zip(parts, received, strict=True):
                outcome.tallies[name] = outcome.tallies.get(name, Tally()) + Tally.of(
                    values, arrived
                )
    return outcome


def _count(tensors: Named) -> int:
    return sum(values.numel() for _, values in tensors)


def _why_exact(call: Named, format: str) -> str | None:
    return why_exact(call[0][1].dtype, _count(call), format, _RANKS)


def _always_exact(dtype: torch.dtype) -> bool:
    return all(why_exact(dtype, 1, format, _RANKS) == "dtype" for format in _native.formats())


def _buckets(call: Named) -> Iterator[Named]:
    """Whole tensors. No bucket is so small that it would travel exact."""
    bucket: Named = []
    held, left = 0, _count(call)
    for name, values in call:
        bucket.append((name, values))
        held, left = held + values.numel(), left - values.numel()
        if left == 0 or min(held, left) >= max(_PIECE, _native.exact_below_bytes):
            yield bucket
            bucket, held = [], 0


def _pieces(call: Named) -> Iterator[Named]:
    """The tensors end to end, cut after every `_PIECE` values."""
    parts: Named = []
    room = _PIECE
    for name, tensor in call:
        values = tensor.flatten()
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


def _as_tensor(value: Tensor | np.ndarray) -> Tensor:
    if isinstance(value, np.ndarray):
        widest = 16 if value.dtype.kind == "c" else 8
        native = f"{value.dtype.kind}{min(value.itemsize, widest)}"
        value = torch.from_numpy(np.array(value, dtype=native, order="C"))
    return real(value.detach().resolve_conj().resolve_neg())


def float_tensors(content: object, notes: list[str]) -> Named:
    """The tensors in nested containers, made finite. Notes what it changes or leaves out."""
    found = []
    for name, value in _contents(content):
        if not isinstance(value, Tensor | np.ndarray | Unread):
            continue
        if obstacle := _obstacle(value):
            notes.append(f"left out {name}: {obstacle}")
        elif not isinstance(value, Unread) and 0 not in value.shape:
            values = _as_tensor(value)
            if values.dtype == torch.float64:
                notes.append(f"took {name} as float32: float64 always travels exact")
                values = values.float()
            if bad := int((~values.isfinite()).sum()):
                notes.append(f"took {bad} NaN or Inf in {name} as 0; each would spoil its block")
                values = values.nan_to_num(0, 0, 0)
            found.append((name, values))
    return found


def report(content: object, formats: Sequence[str], notes: list[str], plain: bool = False) -> str:
    """The tensors of each dtype make one call, as they do in a list or in one of DDP's buckets."""
    tensors = float_tensors(content, notes)
    if not tensors:
        raise ValueError("; ".join(["it holds no dense floating-point tensor", *notes[:1]]))
    if not plain and not any(_native.is_matrix(values.shape) for _, values in tensors):
        plain = True
        notes.append(
            "no tensor is a matrix, so compress would send them all exact; showing --plain"
        )
    calls = defaultdict[torch.dtype, Named](list)
    for name, values in tensors:
        calls[values.dtype].append((name, values))
    for dtype, call in calls.items():
        if any(_why_exact(call, format) == "size" for format in formats):
            notes.append(
                f"the {str(dtype).removeprefix('torch.')} values would travel exact, as they are "
                f"smaller than {_native.exact_below_bytes} bytes in all"
            )

    count, several = _count(tensors), len(tensors) > 1
    lines = [
        f"{count:,} values in {len(tensors)} tensor{'s' * several}, "
        f"{'in a plain call' if plain else 'as gradients under compress'}, quantized once "
        "(an all_reduce quantizes twice)",
        f"{'format':<10}{'bits/value':>11}{'rel. L2 error':>15}{'largest error':>15}{'zeroed':>9}"
        + ("  worst tensors (error, zeroed)" if several else ""),
    ]
    for format in dict.fromkeys(formats):
        outcome = measure(list(calls.values()), format, not plain)
        total = sum(outcome.tallies.values(), Tally())
        lines.append(
            f"{format:<10}{8 * outcome.wire_bytes / count:>11.2f}{total.relative_error:>15.3g}"
            f"{outcome.largest_error:>15.3g}{total.zeroed:>9.1%}"
            f"  {_worst(outcome.tallies) if several else ''}".rstrip()
        )
    return "\n".join(lines)


def _worst(tallies: Mapping[str, Tally]) -> str:
    """A few large values can hide from the error that all the others are lost."""
    harm = {name: max(tally.relative_error, tally.zeroed) for name, tally in tallies.items()}
    return ", ".join(
        f"{name} ({tallies[name].relative_error:.2g}, {tallies[name].zeroed:.1%})"
        for name in sorted(harm, key=harm.__getitem__, reverse=True)[:_WORST]
        if harm[name] > 0
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m qccl.analyze",
        description="The error and the bits a value of each format, as qccl.compress would apply "
        "it to your own gradients.",
    )
    parser.add_argument("file", type=Path, help="a .npy, .npz, .pt or .safetensors file")
    parser.add_argument(
        "--format",
        default=",".join(_native.formats()),
        help="formats to try, such as int8,int4:64",
    )
    parser.add_argument(
        "--plain", action="store_true", help="measure a single collective, which equalizes nothing"
    )
    options = parser.parse_args(arguments)
    try:
        formats = [_native.canonical_format(name) for name in options.format.split(",")]
    except ValueError as error:
        parser.error(str(error))
    notes: list[str] = []
    try:
        table = report(load(options.file), formats, notes, options.plain)
    except (OSError, ValueError, RuntimeError, MemoryError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        sys.exit(f"qccl.analyze: {options.file}: {cause}")
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    print(table)


if __name__ == "__main__":
    main()
