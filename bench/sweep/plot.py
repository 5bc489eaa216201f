"""Draws all_reduce's speed-up against size, with a line for each link."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rows import Row

# A row of panels for each kind of link, with a line for each transport and network.
LINES = {
    "no delay": {
        ("mpi", "1gbit"): "1 Gbit/s",
        ("mpi", "3gbit"): "3 Gbit/s",
        ("mpi", "10gbit"): "10 Gbit/s",
        ("mpi", "none"): "TCP loopback",
        ("shm", "memory"): "shared memory",
    },
    "1 Gbit/s with delay": {
        ("mpi", f"1gbit, {ms} ms"): f"{ms} ms round trip" for ms in (2, 20, 100)
    },
}
TICKS = {16: "16 B", 1 << 10: "1 KiB", 1 << 15: "32 KiB", 1 << 20: "1 MiB", 1 << 26: "64 MiB"}


def draw_panel(axes: Axes, rows: list[Row], kind: str, format: str) -> None:
    for (transport, network), label in LINES[kind].items():
        wanted = ("links", transport, network, format)
        line = [r for r in rows if (r.part, r.transport, r.network, r.format) == wanted]
        axes.plot([r.bytes for r in line], [r.speedup for r in line], ".-", label=label)
    axes.axhline(1, color="gray", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(list(TICKS), list(TICKS.values()))
    axes.minorticks_off()
    axes.set_title(f"all_reduce in {format}, {kind}")
    axes.spines[["top", "right"]].set_visible(False)


def draw(rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(9, 6.6), layout="constrained")
    panels = figure.subplots(len(LINES), 2, sharex=True, sharey="row")
    for (left, right), kind in zip(panels, LINES, strict=True):
        draw_panel(left, rows, kind, "int8")
        draw_panel(right, rows, kind, "exact")
        left.set(ylabel="speed-up over MPI_Allreduce", ylim=(0, None))
        left.legend(frameon=False)
    figure.supxlabel("fp32 tensor, 2 ranks")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
