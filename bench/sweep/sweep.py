"""Times every collective, format, dtype and host transport beside the plain call, from C++ and
from Python, then lists the worst ratios and draws speed-up against size for each link.

    .venv/bin/python bench/sweep/sweep.py
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from plot import draw
from rows import Row

ROOT = Path(__file__).resolve().parents[2]
MPIRUN = ("mpirun", "-n", "2")
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
# The transports alone, each where it is at its quickest. "none" is unshaped TCP.
TRANSPORTS = [("shm", "memory"), ("mpi", "memory"), ("mpi", "none"), ("gloo", "none")]
RATES = ["1gbit", "3gbit", "10gbit"]
ROUND_TRIPS_MS = [2, 20, 100]


@dataclass(frozen=True)
class Run:
    part: str
    interface: str
    transport: str
    link: str
    command: tuple[str, ...]
    rtt_ms: float = 0


def runs(perf: str, largest: str, rounds: int) -> Iterator[Run]:
    def cpp(part: str, transport: str, link: str, arguments: str, rtt_ms: float = 0) -> Run:
        launcher = (perf, "--spawn", "2") if transport == "local" else (*MPIRUN, perf)
        # A delay makes timings both slow and steady.
        repeats = "-n 3 -w 0" if rtt_ms else f"-n {rounds} -w 2"
        flags = f"{arguments} --transport {transport} --in-place 0 {repeats}"
        return Run(part, "C++", transport, link, (*launcher, *flags.split()), rtt_ms)

    # From 12 bytes, no size is a power of two.
    for transport, link in [*TRANSPORTS, ("local", "memory")]:
        yield cpp(
            "collectives", transport, link, f"all -b 12 -e {largest} -f 8 --format exact,int8"
        )
        floats = "-d float,half,bfloat16"
        yield cpp("formats", transport, link, f"all -b 1500000 -e 1500000 {floats} --format all")
        yield cpp("dtypes", transport, link, "all -b 1500000 -e 1500000 -d all")
    for transport, link in TRANSPORTS + [("mpi", rate) for rate in RATES]:
        # Small calls go back to back, or they would fit in the burst that an idle link allows.
        for sizes in (
            "-b 16 -e 16K -m 100 -z 2",
            "-b 64K -e 256K -m 32 -z 2",
            f"-b 1M -e {largest}",
        ):
            yield cpp("links", transport, link, f"all_reduce {sizes} -f 4 --format exact,int8,auto")
    for rtt_ms in ROUND_TRIPS_MS:
        sizes = f"-b 1K -e {largest} -f 16"
        yield cpp("links", "mpi", "1gbit", f"all_reduce {sizes} --format exact,int8,auto", rtt_ms)
    for transport in ("mpi", "gloo"):
        yield cpp("delays", transport, "1gbit", "all -b 3000 -e 12M -f 16 --format exact,int8", 7)
        yield cpp("delays", transport, "1gbit", "all -b 6000 -e 96000 -f 16 -m 20", 7)
    for transport, link in [("shm", "memory"), ("gloo", "none")]:
        script = str(ROOT / "bench/python/sweep_ranks.py")
        yield Run("python", "Python", transport, link, (sys.executable, script, "-n", str(rounds)))


def report_of(command: tuple[str, ...]) -> list[dict]:
    """Runs a command that takes -J as qccl-perf does, and returns its results."""
    with tempfile.TemporaryDirectory() as directory:
        report = Path(directory, "report.json")
        command = (*command, "-J", str(report))
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | AS_ROOT)
        return json.loads(report.read_text())["results"]


def measure(run: Run) -> list[Row]:
    delay = ("--relay", "--rtt", f"{run.rtt_ms}ms") if run.rtt_ms else ()
    link = () if run.link == "memory" else (str(ROOT / "tools/shaped-link"), *delay, run.link)
    results = report_of((*link, *run.command))
    keys = ("collective", "format", "type", "bytes", "time_us", "baseline_us")
    where = (run.part, run.interface, run.transport, run.link)
    return [Row(*where, *map(r.get, keys), rtt_ms=run.rtt_ms) for r in results]


def report(rows: list[Row], worst: int) -> None:
    print(
        f"Time over (1.15 x the plain call + 2 us + any round trip), worst {worst} kinds of call:"
    )
    seen = set()
    for row in sorted(rows, key=lambda row: -row.excess):
        kind = (row.interface, row.transport, row.network, row.collective)
        if kind not in seen and len(seen) < worst:
            seen.add(kind)
            print(f"  {row.excess:5.2f}  {row}")

    print("auto over the better of exact and int8, at its worst size:")
    times: dict[tuple[str, str], dict[int, dict[str, float]]] = {}
    for row in (row for row in rows if row.part == "links"):
        by_size = times.setdefault((row.transport, row.network), {})
        by_size.setdefault(row.bytes, {})[row.format] = row.time_us
    for (transport, link), by_size in times.items():
        ratio, size = max((t["auto"] / min(t["exact"], t["int8"]), n) for n, t in by_size.items())
        print(f"  {ratio:5.2f}  {transport} ({link}), {size:,} bytes")


def main() -> None:
    parts = ["collectives", "formats", "dtypes", "links", "delays", "python"]
    parser = argparse.ArgumentParser(description=__doc__.split("\n\n")[0])
    parser.add_argument("--perf", default=str(ROOT / "build/release/bin/qccl-perf"))
    parser.add_argument("--out", type=Path, default=ROOT / "build/sweep", help="for JSON and plot")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--largest", default="64M", help="size, of at least 1M")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--worst", type=int, default=15)
    options = parser.parse_args()

    rows: list[Row] = []
    for run in runs(options.perf, options.largest, options.rounds):
        if run.part in options.parts:
            print(f"{run.part}: {run.transport} ({run.link}, {run.rtt_ms} ms)", file=sys.stderr)
            rows += measure(run)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "sweep.json").write_text(json.dumps([asdict(row) for row in rows]))
    report(rows, options.worst)
    if "links" in options.parts:
        draw(rows, options.out / "speedup.svg")
    print(f"Results are in {options.out}")


if __name__ == "__main__":
    main()
