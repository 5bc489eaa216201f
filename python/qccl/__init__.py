"""Collectives for quantized tensors, as a backend of `torch.distributed`.

model = DistributedDataParallel(model)   # on Gloo, NCCL or the backend "qccl"
qccl.compress(model, "int8")             # gradients only
"""

import importlib.metadata

import qccl_autoload

from . import _version_check  # noqa: F401  (before the extension is loaded)
from ._collectives import (
    all_gather,
    all_gather_into_tensor,
    all_reduce,
    all_to_all,
    broadcast,
    reduce,
    reduce_scatter,
    reduce_scatter_tensor,
)
from ._compress import Compression, compress
from ._feedback import ErrorFeedback
from ._groups import process_group
from ._native import ArgumentError, TimeoutError, TransportError, error_bound, formats
from ._observers import sync_observers
from ._options import Options
from ._parts import Quantized
from ._quantized import dequantize, pack, quantize, unpack
from ._rows import all_to_all_single, dispatch
from ._stats import reset_stats, stats
from ._tally import Tally
from ._transfers import irecv, isend, recv, send
from ._weights import WeightSync, apply_delta, encode_delta

__all__ = [
    "ArgumentError",
    "Compression",
    "ErrorFeedback",
    "Options",
    "Quantized",
    "Tally",
    "TimeoutError",
    "TransportError",
    "WeightSync",
    "all_gather",
    "all_gather_into_tensor",
    "all_reduce",
    "all_to_all",
    "all_to_all_single",
    "apply_delta",
    "broadcast",
    "compress",
    "dequantize",
    "dispatch",
    "encode_delta",
    "error_bound",
    "formats",
    "irecv",
    "isend",
    "pack",
    "process_group",
    "quantize",
    "recv",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_tensor",
    "reset_stats",
    "send",
    "stats",
    "sync_observers",
    "unpack",
]

__version__ = importlib.metadata.version("qccl")

qccl_autoload.register()
