"""Draws all_reduce's speed-up against size, with a line for each link."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from rows import Row

LINES = {
    ("mpi", "1gbit"): "1 Gbit/s",
    ("mpi", "3gbit"): "3 Gbit/s",
    ("mpi", "10gbit"): "10 Gbit/s",
    ("mpi", "none"): "TCP loopback",
    ("shm", "memory"): "shared memory",
}
TICKS = {16: "16 B", 1 << 10: "1 KiB", 1 << 15: "32 KiB", 1 << 20: "1 MiB", 1 << 26: "64 MiB"}


def draw(rows: list[Row], path: Path) -> None:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, format in zip(panels, ("int8", "exact"), strict=True):
        for (transport, link), label in LINES.items():
            wanted = ("links", transport, link, format)
            line = [r for r in rows if (r.part, r.transport, r.link, r.format) == wanted]
            axes.plot([r.bytes for r in line], [r.speedup for r in line], ".-", label=label)
        axes.axhline(1, color="gray", linewidth=0.8)
        axes.set_xscale("log")
        axes.set_xticks(list(TICKS), list(TICKS.values()))
        axes.minorticks_off()
        axes.set(title=f"all_reduce in {format}", xlabel="fp32 tensor, 2 ranks", ylim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("speed-up over MPI_Allreduce")
    panels[0].legend(frameon=False)
    panels[0].autoscale(axis="y")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
