"""Times the lossless codec beside ZipNN, OpenZL and a copy, on one thread and 4 MiB of bf16.

pip install zipnn openzl
python codec.py build/release/bin/qccl-lossless-bench.so WEIGHTS

WEIGHTS is a .safetensors file, whose matrices are taken in turn, or a .npy file, which is repeated
to that size. None of these codecs gains from repeats. Each allocates its result in every call.
"""

import ctypes
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import openzl.ext as zl
import safetensors.torch
import torch

VALUES = 2 << 20
Codec = tuple[Callable[[Any], Any], Callable[[Any], Any]]


def load(path: str) -> Any:
    if path.endswith(".npy"):
        values = torch.from_numpy(np.resize(np.load(path), VALUES))
    else:
        tensors = safetensors.torch.load_file(path).values()
        values = torch.cat([each.flatten()[: VALUES // 16] for each in tensors if each.ndim == 2])
    return values[:VALUES].bfloat16().view(torch.uint16).numpy()


def qccl_codec(path: str) -> Codec:
    library = ctypes.CDLL(path)
    library.bound.restype = library.compress_bf16.restype = ctypes.c_size_t

    def span(array: Any) -> tuple[ctypes.c_void_p, ctypes.c_size_t]:
        return ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)

    def encode(values: Any) -> Any:
        frame = np.empty(library.bound(span(values)[1]), np.uint8)
        return frame[: library.compress_bf16(*span(values), span(frame)[0])]

    def decode(frame: Any) -> Any:
        values = np.empty(VALUES, np.uint16)
        library.decompress_bf16(*span(frame), *span(values))
        return values

    return encode, decode


def zipnn_codec() -> Codec:
    vars(torch.jit).setdefault("script", lambda function: function)  # ZipNN needs it to load.
    import zipnn

    codec = zipnn.ZipNN(bytearray_dtype="bfloat16", threads=1)
    return lambda values: codec.compress(values.data.cast("B")), codec.decompress


def openzl_codec() -> Codec:
    """Huffman codes for the exponents, with the signs and mantissas stored."""
    compressor, context, decoder = zl.Compressor(), zl.CCtx(), zl.DCtx()
    streams = {"sign_frac": zl.graphs.Store(), "exponent": zl.graphs.Huffman()}
    compressor.select_starting_graph(zl.nodes.BFloat16Deconstruct()(compressor, **streams))

    def encode(values: Any) -> Any:
        context.ref_compressor(compressor)
        context.set_parameter(zl.CParam.FormatVersion, zl.MAX_FORMAT_VERSION)
        for checksum in (zl.CParam.ContentChecksum, zl.CParam.CompressedChecksum):
            context.set_parameter(checksum, 2)  # Off, as the others have none.
        return context.compress([zl.Input(zl.Type.Numeric, values)])

    return encode, lambda frame: decoder.decompress(frame)[0].content.as_nparray()


def main() -> None:
    library, weights = sys.argv[1:]
    values = load(weights)
    codecs = {"qccl": qccl_codec(library), "ZipNN": zipnn_codec(), "OpenZL": openzl_codec()}
    codecs["copy"] = (np.copy, np.copy)
    seconds: dict[str, list[tuple[float, float]]] = {name: [] for name in codecs}
    sizes = {}
    for _ in range(51):
        for name, (encode, decode) in codecs.items():
            given = values.copy()  # ZipNN reorders its input's bits in place.
            start = time.perf_counter()
            frame = encode(given)
            middle = time.perf_counter()
            decoded = decode(frame)
            seconds[name].append((middle - start, time.perf_counter() - middle))
            sizes[name] = memoryview(frame).nbytes
            if not np.array_equal(np.frombuffer(decoded, np.uint16), values):
                sys.exit(f"{name} did not give its input back")
    print("| Codec | Ratio | Encode, GB/s | Decode, GB/s |\n|---|---|---|---|")
    for name, times in seconds.items():
        rates = [values.nbytes / statistics.median(way) / 1e9 for way in zip(*times, strict=True)]
        print(f"| {name} | {values.nbytes / sizes[name]:.3f} | {rates[0]:.1f} | {rates[1]:.1f} |")


if __name__ == "__main__":
    main()
