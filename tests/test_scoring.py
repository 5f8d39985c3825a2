import pickle

import numpy as np
import pytest
import sklearn
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score

import streammetrics as sm

RANDOM = np.random.default_rng(0)
X, WEIGHTS = RANDOM.normal(size=(200, 3)), RANDOM.uniform(0.1, 3, 200)
Y = X @ RANDOM.normal(size=(3, 2)) + RANDOM.normal(size=(200, 2))


@pytest.mark.parametrize(
    ("ours", "theirs"), [("mae", "neg_mean_absolute_error"), ("r2", "r2"), ("RMSE", "neg_root_mean_squared_error")]
)
@pytest.mark.parametrize("y", [Y[:, 0], Y], ids=["one output", "two"])
def test_a_scorer_equals_scikit_learns(ours, theirs, y):
    scorer = pickle.loads(pickle.dumps(sm.scorer(ours)))
    assert cross_val_score(Ridge(), X, y, scoring=scorer) == pytest.approx(
        cross_val_score(Ridge(), X, y, scoring=theirs)
    )


@pytest.mark.parametrize("routing", [False, True])
def test_a_search_passes_its_weights_on(routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        model, theirs = Ridge(), metrics.get_scorer("neg_mean_absolute_error")
        if routing:
            model, theirs = model.set_fit_request(sample_weight=True), theirs.set_score_request(sample_weight=True)
        ours, expected = (
            GridSearchCV(model, {"alpha": [1, 9]}, scoring=scoring).fit(X, Y[:, 0], sample_weight=WEIGHTS).best_score_
            for scoring in (sm.scorer("mae"), theirs)
        )
    assert ours == pytest.approx(expected)


def test_what_is_undefined_or_cannot_be_scored_raises():
    with pytest.raises(sm.InputError, match="a truth is zero"):
        sm.scorer("mape")(Ridge().fit(X, Y[:, 0]), X[:2], [0, 1])
    for name in ("mase", "mean@x", "skill", "crps", "rank@mae"):
        with pytest.raises(sm.OptionError):
            sm.scorer(name)
