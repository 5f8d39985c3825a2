"""Whether models can be set against each other, which takes the same truth and the same rows."""

from collections.abc import Sequence

import numpy as np

from streammetrics.metrics.calculation import Flags
from streammetrics.options.models import Model
from streammetrics.statistics import terms
from streammetrics.statistics.layout import TRUTH_MOMENTS
from streammetrics.statistics.moments import TRUTH_MEAN, TRUTH_SPREAD, Moments
from streammetrics.statistics.table import Table


def share_their_rows(table: Table, models: Sequence[Model]) -> bool:
    return not unlike_rows(table, [model.number for model in models]).any()


def unlike_rows(table: Table, models: Sequence[int]) -> Flags:
    """The groups in which predictions are missing, and the models differ in their count or their moments of truth."""
    unlike: Flags = table.values(terms.missing_pred.name)[:, models].sum(axis=1) > 0
    if not unlike.any():
        return unlike
    moments = table.statistics[TRUTH_MOMENTS]
    assert isinstance(moments, Moments)
    figures = [table.rows_scored(), moments.moment(TRUTH_MEAN), moments.moment(TRUTH_SPREAD)]
    by_model = np.stack([figure.reshape(-1, table.models)[:, models] for figure in figures])
    return unlike & ~np.isclose(by_model, by_model[:, :, :1], rtol=1e-11, atol=0).all(axis=(0, 2))
