"""How far a metric may be from its true value, once the sketch that it reads has stopped being exact."""

from dataclasses import replace

import numpy as np

from streammetrics.metrics.calculation import TOLERANCE, Calculation, Values


def extremes(calculation: Calculation) -> list[Calculation]:
    """Two calculations, between whose values the true one lies. That holds for their averages too."""
    return [_off_by(calculation, share) for share in (-TOLERANCE, TOLERANCE)]


def _off_by(calculation: Calculation, share: float) -> Calculation:
    origin, contest = calculation.origin, calculation.contest

    def moved(values: Values, by: float) -> Values:
        return origin + (values - origin) / (1 - by)

    if contest is None:
        return replace(calculation, finish=lambda *totals: moved(calculation.finish(*totals), share))

    def against_rivals_moved_the_other_way(values: Values) -> Values:
        own, rivals, models = moved(values, share), moved(values, -share), np.arange(values.shape[1])
        return np.column_stack([contest(np.where(models == model, own, rivals))[:, model] for model in models])

    return replace(calculation, contest=against_rivals_moved_the_other_way)
