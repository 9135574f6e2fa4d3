"""What a benchmark finds, and how that reads."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Timing:
    name: str
    median: float
    fastest: float
    slowest: float
    peak_bytes: int | None


@dataclass(frozen=True)
class Comparison:
    topic: str
    work: str
    device: str
    rounds: int
    timings: list[Timing]  # catfast's first
    bandwidth_share: float | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Comparison":
        return cls(**{**saved, "timings": [Timing(**timing) for timing in saved["timings"]]})

    def speedup_over(self, peer: Timing) -> float:
        return peer.median / self.timings[0].median


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def megabytes(count: int) -> str:
    return f"{count / 2**20:.1f} MB"


def summary_lines(comparison: Comparison) -> list[str]:
    title = f"{comparison.work} [{comparison.device}]"
    if comparison.bandwidth_share:
        title += f": {comparison.bandwidth_share:.0%} of memory bandwidth"
    lines = [title]
    for timing in comparison.timings:
        ours = timing is comparison.timings[0]
        ratio = "" if ours else f"{comparison.speedup_over(timing):.2f}x"
        peak = "" if timing.peak_bytes is None else f"peak {megabytes(timing.peak_bytes)}"
        lines.append(f"    {timing.name:<38}{duration(timing.median):>10}{ratio:>10}   {peak}")
    return lines
