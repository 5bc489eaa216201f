"""Prints a model of when an all_reduce in int8 is quicker than an exact one.

Given the sweep's JSON, it also prints how far the model is from what was measured.
"""

import argparse
import json
import math
from dataclasses import dataclass
from pathlib import Path

from rows import Row

MIB = 1 << 20
BYTES_A_VALUE = {"exact": 4, "int8": 8.25 / 8}


@dataclass(frozen=True)
class Device:
    """Costs are in seconds."""

    name: str
    value: dict[str, float]  # Passes over memory, and the codec.
    wire_byte: float  # What moving a byte takes from the device that also computes.
    message: float
    hop: float
    chunk_bytes: int
    staging_bytes: int


# Measured with 2 ranks over Open MPI's TCP.
CPU = Device("CPU", {"exact": 0.45e-9, "int8": 0.5e-9}, 0.2e-9, 5e-6, 10e-6, 62 << 10, 64 * MIB)
# Assumed: 8 and 12 bytes of memory traffic a value at 80% of an H100's 3 TB/s.
GPU = Device("GPU", {"exact": 8 / 2.4e12, "int8": 12 / 2.4e12}, 0, 1e-6, 10e-6, 8 * MIB, 256 * MIB)


def seconds(device: Device, format: str, size: int, ranks: int, bits_a_second: float) -> float:
    """Each rank has a link to itself. Transfers overlap computation, so the slower one counts."""
    values = size / 4
    wire = 2 * (ranks - 1) / ranks * values * BYTES_A_VALUE[format]
    chunks_in_flight = 1 if ranks > 33 and device is CPU else 5
    slot = device.staging_bytes * 3 / 8 / (3 * ranks * chunks_in_flight)
    messages = max(wire / min(device.chunk_bytes, slot), 2 * min(ranks - 1, values / 256))
    hops = 2 + (math.ceil(math.log2(ranks)) if ranks > 8 else 1)
    computing = values * device.value[format] + wire * device.wire_byte + messages * device.message
    return hops * device.hop + max(8 * wire / bits_a_second, computing)


def speedup(device: Device, size: int, ranks: int, link: float) -> float:
    return seconds(device, "exact", size, ranks, link) / seconds(device, "int8", size, ranks, link)


def print_table() -> None:
    columns = [(device, ranks) for device in (CPU, GPU) for ranks in (2, 32, 1024)]
    links = {f"{n} Gbit/s": n * 1e9 for n in (1, 10, 100, 400)} | {"NVLink, 450 GB/s": 3600e9}
    print("| Link |", " | ".join(f"{d.name}, {ranks:,} ranks" for d, ranks in columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for name, link in links.items():
        cells = [
            " / ".join(f"{speedup(device, size, ranks, link):.1f}" for size in (MIB, 256 * MIB))
            for device, ranks in columns
        ]
        print(f"| {name} |", " | ".join(cells), "|")


def print_errors(rows: list[Row]) -> None:
    links = {"1gbit": 1e9, "3gbit": 3e9, "10gbit": 10e9, "none": math.inf}
    for name, link in links.items():
        ratios = [
            seconds(CPU, row.format, row.bytes, 2, link) * 1e6 / row.time_us
            for row in rows
            if (row.part, row.transport, row.link) == ("links", "mpi", name)
            and row.format in BYTES_A_VALUE
            and row.bytes >= 4 * MIB  # A shaped link lets smaller calls through in one burst.
        ]
        print(f"model / measured at {name}: {min(ratios):.2f} to {max(ratios):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", nargs="?", type=Path, help="sweep.json")
    options = parser.parse_args()
    print_table()
    if options.sweep:
        print_errors([Row(**row) for row in json.loads(options.sweep.read_text())])


if __name__ == "__main__":
    main()
