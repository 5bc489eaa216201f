"""Times every collective on links with a delay, beside the link's limit and the plain call.

    .venv/bin/python bench/sweep/long_links.py

The limit is a call's bytes at the link's rate, plus two round trips.
"""

import argparse
import sys

from sweep import ROOT, report_of

BYTES_A_MICROSECOND = 125  # 1 Gbit/s.
COLLECTIVES = "all_reduce,all_gather,broadcast,reduce_scatter,all_to_all,reduce,sendrecv"


def command_for(interface: str, options: argparse.Namespace) -> list[str]:
    ranks, size = options.ranks, options.bytes
    if interface in ("pytorch", "many"):
        script = str(ROOT / "bench/python/long_link_ranks.py")
        flags = f"--ranks {ranks} " + ("--many" if interface == "many" else f"--bytes {size}")
        return [sys.executable, script, *flags.split()]
    launcher = f"mpirun -n {ranks} --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
    flags = (
        f"--transport {interface} --in-place 0 -w 0 -c 0 -b {size} -e {size} --format exact,int8"
    )
    return [*launcher.split(), options.perf, COLLECTIVES, *flags.split()]


def main() -> None:
    interfaces = ["mpi", "gloo", "pytorch"]
    parser = argparse.ArgumentParser(description=__doc__.split("\n\n")[0])
    parser.add_argument("--perf", default=str(ROOT / "build/release/bin/qccl-perf"))
    parser.add_argument(
        "--interfaces",
        nargs="+",
        choices=[*interfaces, "many"],
        default=interfaces,
        help="'many' is many small calls from PyTorch",
    )
    parser.add_argument("--rtt", type=float, nargs="+", default=[2, 20, 100], help="in ms")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--bytes", type=int, default=64 << 20)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    print("round trip, interface, call, format: ms; over the limit; over plain + a round trip")
    for rtt in options.rtt:
        link = (str(ROOT / "tools/shaped-link"), "--relay", "--rtt", f"{rtt}ms", "1gbit")
        for interface in options.interfaces:
            command = (*link, *command_for(interface, options), "-n", str(options.rounds))
            for row in report_of(command):
                wire_bytes, time = row["wire_bytes"], row["time_us"]
                if row["collective"] == "reduce":  # The root's link is the busiest.
                    wire_bytes = min(row["bytes"], (options.ranks - 1) * wire_bytes)
                limit = wire_bytes / BYTES_A_MICROSECOND + 2000 * rtt
                print(
                    f"{rtt:5g} ms  {interface:8}{row['collective']:16}{row['format']:6}"
                    f"{time / 1000:8.1f}{time / limit:7.2f}"
                    f"{time / (row['baseline_us'] + 1000 * rtt):7.2f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
