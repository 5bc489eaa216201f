"""Prints a model of when an all_reduce of host tensors in int8 is quicker than an exact one.

Given the sweep's JSON, it also prints how far the model is from what was measured.
"""

import argparse
import json
import math
from pathlib import Path

from rows import Row

MIB = 1 << 20
BYTES_A_VALUE = {"exact": 4, "int8": 8.25 / 8}

# In seconds, measured with 2 ranks over Open MPI's TCP.
A_VALUE = {"exact": 0.45e-9, "int8": 0.5e-9}  # Passes over memory, and the codec.
A_WIRE_BYTE = 0.2e-9  # What moving a byte takes from the core that also computes.
A_MESSAGE = 5e-6
A_HOP = 10e-6
CHUNK_BYTES = 62 << 10
STAGING_BYTES = 64 * MIB


def seconds(format: str, size: int, ranks: int, bits_a_second: float) -> float:
    """Each rank has a link to itself. Transfers overlap computation, so the slower one counts."""
    values = size / 4
    wire = 2 * (ranks - 1) / ranks * values * BYTES_A_VALUE[format]
    chunks_in_flight = 1 if ranks > 33 else 5
    slot = STAGING_BYTES * 3 / 8 / (3 * ranks * chunks_in_flight)
    messages = max(wire / min(CHUNK_BYTES, slot), 2 * min(ranks - 1, values / 256))
    hops = 2 + (math.ceil(math.log2(ranks)) if ranks > 8 else 1)
    computing = values * A_VALUE[format] + wire * A_WIRE_BYTE + messages * A_MESSAGE
    return hops * A_HOP + max(8 * wire / bits_a_second, computing)


def speedup(size: int, ranks: int, link: float) -> float:
    return seconds("exact", size, ranks, link) / seconds("int8", size, ranks, link)


def print_table() -> None:
    columns = (2, 32, 1024)
    print("| Link |", " | ".join(f"{ranks:,} ranks" for ranks in columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for gigabits in (1, 10, 100):
        cells = [
            " / ".join(f"{speedup(size, ranks, gigabits * 1e9):.1f}" for size in (MIB, 256 * MIB))
            for ranks in columns
        ]
        print(f"| {gigabits} Gbit/s |", " | ".join(cells), "|")


def print_errors(rows: list[Row]) -> None:
    links = {"1gbit": 1e9, "3gbit": 3e9, "10gbit": 10e9, "none": math.inf}
    for name, link in links.items():
        ratios = [
            seconds(row.format, row.bytes, 2, link) * 1e6 / row.time_us
            for row in rows
            if (row.part, row.transport, row.network) == ("links", "mpi", name)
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
