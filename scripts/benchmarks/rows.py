"""What a workload yields: one line of results at a time."""

from dataclasses import dataclass

NOT_PEERS = ("ours", "read")


@dataclass(frozen=True)
class Timing:
    """Each contender's seconds for one job. `target` is the least ratio that we hope for."""

    what: str
    seconds: dict[str, float]
    target: float | None = None

    @property
    def ratio(self):
        """How many times as fast as the best peer we are."""
        return min(taken for name, taken in self.seconds.items() if name not in NOT_PEERS) / self.seconds["ours"]

    def __str__(self):
        times = "  ".join(f"{name} {amount(taken, 's')}" for name, taken in self.seconds.items())
        verdict = f", target {self.target:g}x {outcome(self.ratio >= self.target)}" if self.target else ""
        return f"{times}  = {self.ratio:.2f}x the best peer{verdict}  ({self.what})"


@dataclass(frozen=True)
class Figure:
    """One measurement, in "s", "MB", "%" or "x". `limit` is what we hope to stay under."""

    what: str
    value: float
    unit: str
    limit: float | None = None

    def __str__(self):
        verdict = (
            f", target under {amount(self.limit, self.unit)} {outcome(self.value < self.limit)}" if self.limit else ""
        )
        return f"{amount(self.value, self.unit)}{verdict}  ({self.what})"


def outcome(met):
    return "met" if met else "MISSED"


def amount(value, unit):
    if unit == "MB":
        return f"{value:,.0f} MB"
    if unit != "s":
        return f"{value:.3g}{unit}"
    if value >= 0.1:
        return f"{value:.3g} s"
    return f"{value * 1e3:.3g} ms" if value >= 1e-3 else f"{value * 1e6:.3g} µs"
