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
    def best_peer(self):
        return min((name for name in self.seconds if name not in NOT_PEERS), key=self.seconds.get)

    @property
    def ratio(self):
        return self.seconds[self.best_peer] / self.seconds["ours"]

    @property
    def ceiling(self):
        """The ratio if reading were all that there was to do, where that was timed."""
        return self.seconds[self.best_peer] / self.seconds["read"] if "read" in self.seconds else None

    @property
    def missed(self):
        return self.target is not None and self.ratio < self.target

    def __str__(self):
        times = "  ".join(f"{name} {amount(taken, 's')}" for name, taken in self.seconds.items())
        verdict = f", target {self.target:g}x {_outcome(self)}" if self.target else ""
        return f"{times}  = {self.ratio:.2f}x the best peer{verdict}  ({self.what})"


@dataclass(frozen=True)
class Figure:
    """One measurement, in "s", "MB", "%" or "x". `limit` is what we hope to stay under."""

    what: str
    value: float
    unit: str
    limit: float | None = None

    @property
    def missed(self):
        return self.limit is not None and self.value >= self.limit

    def __str__(self):
        verdict = f", target under {amount(self.limit, self.unit)} {_outcome(self)}" if self.limit else ""
        return f"{amount(self.value, self.unit)}{verdict}  ({self.what})"


def _outcome(row):
    return "MISSED" if row.missed else "met"


def amount(value, unit):
    if unit == "MB":
        return f"{value:,.0f} MB"
    if unit != "s":
        return f"{value:.3g}{unit}"
    if value >= 0.1:
        return f"{value:.3g} s"
    return f"{value * 1e3:.3g} ms" if value >= 1e-3 else f"{value * 1e6:.3g} µs"
