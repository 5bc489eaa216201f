"""One timing of the sweep."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    part: str
    interface: str
    transport: str
    link: str
    collective: str
    format: str
    dtype: str
    bytes: int
    time_us: float
    baseline_us: float
    rtt_ms: float = 0

    @property
    def network(self) -> str:
        return f"{self.link}, {self.rtt_ms:g} ms" if self.rtt_ms else self.link

    @property
    def speedup(self) -> float:
        return self.baseline_us / self.time_us

    @property
    def excess(self) -> float:
        """Above 1, qccl was the wrong choice for this call. Agreeing may take a round trip."""
        return self.time_us / (1.15 * self.baseline_us + 2 + 1000 * self.rtt_ms)

    def __str__(self) -> str:
        return (
            f"{self.interface} {self.transport} ({self.network}) {self.collective} {self.format}, "
            f"{self.bytes:,} bytes of {self.dtype}: "
            f"{self.time_us:,.1f} us against {self.baseline_us:,.1f}"
        )
