"""Prints what each format would do to your own tensors: `python -m qccl.analyze FILE`."""

import argparse
import math
import pickle
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from . import _native

FORMATS = ("bf16", "fp16", "int8", "qint8", "fp8", "int6", "int4")
_PIECE = 1 << 22  # Values at a time: a multiple of every block.


@dataclass
class Tally:
    """Totals over values that have been quantized once."""

    count: int = 0
    wire_bytes: int = 0
    signal: float = 0.0
    noise: float = 0.0
    largest_error: float = 0.0

    def add(self, other: "Tally") -> None:
        self.count += other.count
        self.wire_bytes += other.wire_bytes
        self.signal += other.signal
        self.noise += other.noise
        self.largest_error = max(self.largest_error, other.largest_error)

    @property
    def relative_error(self) -> float:
        return math.sqrt(self.noise / self.signal) if self.signal else 0.0


def measure(values: Tensor, format: str) -> Tally:
    """`values` is flat and finite."""
    tally = Tally()
    for piece in values.split(_PIECE):
        if not 0 < _native.code_bits(format) < 8 * piece.itemsize:
            decoded, wire_bytes = piece, piece.nbytes
        else:
            decoded, wire_bytes = _native.round_trip(piece, format)
        exact = piece.double()
        error = decoded.double() - exact
        squares = float(exact @ exact), float(error @ error)
        tally.add(Tally(piece.numel(), wire_bytes, *squares, float(error.abs().max())))
    return tally


def load(path: Path) -> object:
    """Reads the file by what it holds, whatever its name, and runs none of its code."""
    with path.open("rb") as file:
        is_npy = file.read(6) == b"\x93NUMPY"
    if is_npy:
        return np.load(path, allow_pickle=False, mmap_mode="r")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if all(name.endswith(".npy") for name in archive.namelist()):
                return dict(np.load(path, allow_pickle=False))
    try:
        with path.open("rb") as file:
            return torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, LookupError, RuntimeError) as error:
        raise ValueError(
            "it is damaged, is not a .npy, .npz or .pt file, or holds objects that only running "
            "its code could load; save plain tensors or a state_dict"
        ) from error


def float_tensors(value: object, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """The tensors in nested containers, flat and finite. Says on stderr what it leaves out."""
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from float_tensors(item, f"{name}.{key}" if name else str(key))
        return
    if not isinstance(value, np.ndarray | Tensor) or 0 in value.shape:
        return

    name, dtype = name or "the tensor", str(value.dtype).removeprefix("torch.")
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        native = f"f{min(value.itemsize, 8)}"
        value = torch.from_numpy(np.array(value, dtype=native, order="C"))
    if not isinstance(value, Tensor) or not value.is_floating_point() or value.itemsize == 1:
        _note(f"left out {name}: {dtype} always travels exact")
        return
    if value.layout != torch.strided:
        _note(f"left out {name}: sparse tensors always travel exact")
        return
    values = value.detach().flatten().contiguous()
    if values.dtype == torch.float64:
        _note(f"took {name} as float32: {dtype} always travels exact")
        values = values.float()
    if bad := int((~values.isfinite()).sum()):
        _note(f"took {bad} NaN or Inf in {name} as 0; in a collective, each spoils its block")
        values = values.nan_to_num(0, 0, 0)
    yield name, values


def _note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def report(content: object, formats: Sequence[str]) -> str:
    totals = {format: Tally() for format in formats}
    worst = dict.fromkeys(formats, (0.0, ""))
    tensors = 0
    for name, values in float_tensors(content):
        tensors += 1
        for format in totals:
            tally = measure(values, format)
            totals[format].add(tally)
            worst[format] = max(worst[format], (tally.relative_error, name))
    if tensors == 0:
        raise ValueError("it holds no dense floating-point tensor")

    count = totals[formats[0]].count
    lines = [
        f"{count:,} values in {tensors} tensor{'s' * (tensors > 1)}, quantized once "
        "(an all_reduce quantizes twice)",
        f"{'format':<10}{'bits/value':>11}{'rel. L2 error':>15}{'largest error':>15}"
        + ("  worst tensor" if tensors > 1 else ""),
    ]
    for format, total in totals.items():
        error, name = worst[format]
        lines.append(
            f"{format:<10}{8 * total.wire_bytes / count:>11.2f}{total.relative_error:>15.3g}"
            f"{total.largest_error:>15.3g}" + (f"  {error:.3g} in {name}" if tensors > 1 else "")
        )
    return "\n".join(lines)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m qccl.analyze",
        description="The error and the bits a value of each format, on your own tensors.",
    )
    parser.add_argument("file", type=Path, help="a .npy, .npz or .pt file, such as of gradients")
    parser.add_argument(
        "--format", default=",".join(FORMATS), help="formats to try, such as int8,int4:64"
    )
    options = parser.parse_args(arguments)
    try:
        formats = [_native.canonical_format(name) for name in options.format.split(",")]
    except ValueError as error:
        parser.error(str(error))
    try:
        print(report(load(options.file), formats))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        sys.exit(f"qccl.analyze: {options.file}: {getattr(error, 'strerror', None) or error}")


if __name__ == "__main__":
    main()
