"""Prints the table of when compression pays on GPUs, from qccl-gpu-cost's counts and its model."""

import argparse
import json
import subprocess

MIB = 1 << 20
NVLINK = 2880  # Gbit/s: 80% of an H100's 450 GB/s.


def speedups(program: str, hosts: int, link: int, format: str, size: int) -> tuple[float, float]:
    """Of qccl on `size` bytes of fp32, over stock NCCL on those and on the same values in bf16."""

    def cost(format: str, size: int) -> dict[str, float]:
        flags = {"hosts": hosts, "link": link, "format": format, "bytes": size}
        command = [program, "all_reduce", *(f"--{name}={value}" for name, value in flags.items())]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    ours, halves = cost(format, size), cost("exact", size // 2)
    return ours["stock_model_us"] / ours["model_us"], halves["stock_model_us"] / ours["model_us"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="qccl-gpu-cost")
    program = parser.parse_args().program
    sizes = (MIB, 25 * MIB, 256 * MIB)
    titles = [f"{name}, {size // MIB} MiB" for name in ("int8", "`auto`") for size in sizes]
    print("| Link | Hosts |", " | ".join(titles), "|")
    print("|---" * (len(titles) + 2) + "|")
    rows = [(link, hosts) for link in (25, 100, 400, 3200) for hosts in (2, 8, 128)]
    for link, hosts in (*rows, (NVLINK, 1)):
        cells = [
            "{:.1f} / {:.1f}".format(*speedups(program, hosts, link, "int8", s)) for s in sizes
        ]
        cells += [f"{speedups(program, hosts, link, 'auto', s)[0]:.2f}" for s in sizes]
        name = "NVLink" if hosts == 1 else f"{link:,} Gbit/s a host"
        print(f"| {name} | {hosts} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
