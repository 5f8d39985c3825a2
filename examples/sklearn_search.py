"""Choose a model's settings by wape, which scikit-learn does not have. Needs scikit-learn."""

from sklearn.datasets import make_friedman1
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeRegressor

import streammetrics as sm

X, y = make_friedman1(2_000, noise=1, random_state=0)
search = GridSearchCV(
    DecisionTreeRegressor(random_state=0), {"min_samples_leaf": [1, 10, 100]}, scoring=sm.scorer("wape")
)
search.fit(X, y)

# scikit-learn takes the greatest score, so a loss is negated.
print(f"{search.best_params_} has a wape of {-search.best_score_:.2%}")
