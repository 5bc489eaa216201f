"""Reads the tensors in a file, by what it holds and whatever its name. Runs none of its code."""

import json
import pickle
import re
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

_SAFETENSORS_DTYPES = {
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    "C64": torch.complex64,
}


class Unread:
    """Stands for something in a file that is not read as a tensor."""

    what = ""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def load(path: Path) -> object:
    """Tensors, arrays and `Unread`, in nested containers. Raises OSError or ValueError."""
    with path.open("rb") as file:
        start = file.read(9)
    kind, read = _reader_for(start)
    try:
        return read(path)
    except Exception as error:  # Damage surfaces as any kind of error from these libraries.
        raise ValueError(f"it cannot be read as {kind}: {_first_sentence(error)}") from error


def _reader_for(start: bytes) -> tuple[str, Callable[[Path], object]]:
    if start.startswith(b"\x93NUMPY"):
        return "a .npy file", lambda path: np.load(path, allow_pickle=False, mmap_mode="r")
    if start[8:] == b"{":
        return "a .safetensors file", _read_safetensors
    if start.startswith(b"PK"):
        return "a .npz or .pt archive", _read_archive
    if start.startswith(b"\x80"):
        return "a .pt file", _read_torch
    raise ValueError("it is not a .npy, .npz, .pt or .safetensors file" if start else "it is empty")


def _read_safetensors(path: Path) -> object:
    """Eight bytes give the length of a JSON header, which says where each tensor lies after it."""
    content = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    header = json.loads(content[8:start].tobytes())
    header.pop("__metadata__", None)
    tensors: dict[str, object] = {}
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        first, last = (start + offset for offset in entry["data_offsets"])
        if not start <= first <= last <= len(content):
            raise ValueError(f"'{name}' lies outside the file, which may be cut short")
        if entry["dtype"] not in _SAFETENSORS_DTYPES:
            tensors[name] = _unread(f"{entry['dtype']} always travels exact")()
        elif first < last:
            stored = torch.from_numpy(np.array(content[first:last]))
            tensors[name] = stored.view(_SAFETENSORS_DTYPES[entry["dtype"]]).view(entry["shape"])
    return tensors


def _read_archive(path: Path) -> object:
    with zipfile.ZipFile(path) as archive:
        if all(name.endswith(".npy") for name in archive.namelist()):
            return dict(np.load(path, allow_pickle=False))
        for name in archive.namelist():
            if name.endswith("/data.pkl"):
                with archive.open(name) as pickled:
                    _check_protocol(pickled.read(2))
    # Checkpoints hold NumPy scalars, settings and the like beside their tensors.
    with path.open("rb") as file:
        names = torch.serialization.get_unsafe_globals_in_checkpoint(file)
    stand_ins: list[Any] = [
        (_unread(f"only running its code could load a {name}"), name) for name in names
    ]
    try:
        with torch.serialization.safe_globals(stand_ins):
            return _read_torch(path)
    except (pickle.UnpicklingError, TypeError, AttributeError) as error:
        if not names:
            raise
        raise ValueError(
            f"only running its code could load {', '.join(sorted(names))}; save plain tensors"
        ) from error


def _read_torch(path: Path) -> object:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are for the author of a program that loads it.
        _check_protocol(file.peek(2))
        return torch.load(file, map_location="cpu", weights_only=True)


def _check_protocol(start: bytes) -> None:
    if start.startswith(b"\x80") and start[1] > 3:
        raise ValueError(
            f"it has pickle protocol {start[1]}, which PyTorch loads only by running its code; "
            "save it with torch.save and the default protocol"
        )


def _unread(what: str) -> type[Unread]:
    return type("Unread", (Unread,), {"what": what})


def _first_sentence(error: BaseException) -> str:
    """PyTorch wraps the cause in a page of advice to turn its safe loader off."""
    if isinstance(error, pickle.UnpicklingError) and error.__context__ is not None:
        error = error.__context__
    return re.split(r"\. |\n", str(error).strip())[0] or type(error).__name__
