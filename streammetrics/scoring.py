"""Metrics for scikit-learn's searches and cross-validation."""

import math
from dataclasses import dataclass
from typing import Any

lazy from sklearn.utils.metadata_routing import MetadataRequest

from streammetrics.api import evaluate
from streammetrics.errors import InputError, OptionError
from streammetrics.metrics.names import metric
from streammetrics.metrics.plan import layout_for
from streammetrics.metrics.ranking import as_loss, can_be_ranked
from streammetrics.options import Spec
from streammetrics.options.models import Role


@dataclass(frozen=True)
class Scorer:
    metric: str

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Several outputs are averaged, as scikit-learn does."""
        result = evaluate(
            y_true=y, y_pred=estimator.predict(X), weight=sample_weight, metrics=self.metric, average="y_pred"
        )
        if math.isnan(value := result[self.metric]):
            raise InputError(" ".join(result.notes))
        return -float(as_loss(metric(self.metric), value))

    def _accept_sample_weight(self) -> bool:
        """A search asks this before it passes weights on."""
        return True

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request


def scorer(name: str) -> Scorer:
    """For `scoring=`. Greater is better, so a loss is negated. An undefined value is an error."""
    chosen = metric(name)
    needs_more = any(own.role != Role.ROUNDING for own in layout_for(Spec(metrics=(name,))).inputs)
    if needs_more or chosen.calculation.contest or not can_be_ranked(chosen):
        raise OptionError(f"{chosen.name} needs more than a truth and a prediction, so it cannot be a scorer.")
    return Scorer(chosen.name)
