"""This rank's counters."""

from collections import Counter, defaultdict
from typing import Literal

from torch.distributed import ProcessGroup

from . import _native
from ._backend import all_backends, backend_of
from ._groups import companion_if_any


def _backends(group: ProcessGroup | None) -> list[_native.Backend]:
    return all_backends() if group is None else [backend_of(companion_if_any(group))]


def stats(
    group: ProcessGroup | None = None, *, by: Literal["format", "collective"] = "format"
) -> dict[str, dict[str, float]]:
    """This rank's totals over the finished calls of `group`, or else of all its qccl groups.
    For a group of Gloo's or NCCL's, they are of the calls that `compress` has taken over.

    For each format named, or each collective, the result has:

    - `calls`;
    - `logical_bytes`, the size of each call's largest buffer;
    - `wire_bytes`, what this rank sent, headers included;
    - `saved_bytes`, how much more it would have sent without lossless compression;
    - `seconds`, from each call's turn to its end, waits for slower ranks included. Calls that
      overlap each count in full. On NCCL it is only the host's time to enqueue them;
    - `exact_calls`, those that named a lossy format and travelled exact all the same, and why:
      `exact_for_dtype`, `exact_for_op`, `exact_for_size` and, for "auto", `exact_for_link`.
    """
    if by not in ("format", "collective"):
        raise ValueError(f"by is {by!r}: expected 'format' or 'collective'")
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for backend in _backends(group):
        for format, collective, counters in backend.stats():
            totals[format if by == "format" else collective].update(counters)
    return {key: dict(counters) for key, counters in totals.items()}


def reset_stats(group: ProcessGroup | None = None) -> None:
    """Sets the counters of `group`, or of all qccl groups, to zero."""
    for backend in _backends(group):
        backend.reset_stats()
