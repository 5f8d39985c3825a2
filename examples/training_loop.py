"""Train on shards in several processes, and report each epoch's metrics over all their rows.

A mean of the batches' rmse or r2 is not the rmse or r2 of the whole. A sum of accumulators gives those exactly.
Accumulators pickle, so whatever passes objects between processes can gather them.
"""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

import streammetrics as sm

TRUE_WEIGHTS = np.array([3.0, -2.0, 0.5])
SHARDS, BATCHES, BATCH_ROWS, LEARNING_RATE = 2, 50, 100, 0.05


def train_shard(shard, weights):
    random = np.random.default_rng(shard)
    scores = sm.Accumulator(metrics="rmse,r2")
    for _ in range(BATCHES):
        features = random.normal(size=(BATCH_ROWS, len(weights)))
        truth = features @ TRUE_WEIGHTS + random.normal(size=BATCH_ROWS)
        predicted = features @ weights
        scores.update(y_true=truth, y_pred=predicted)  # raises if the model has diverged to NaN
        weights = weights - LEARNING_RATE * features.T @ (predicted - truth) / BATCH_ROWS
    return weights, scores


if __name__ == "__main__":
    weights = np.zeros_like(TRUE_WEIGHTS)
    with ProcessPoolExecutor(SHARDS) as pool:
        for epoch in range(3):
            trained, scores = zip(*pool.map(train_shard, range(SHARDS), [weights] * SHARDS), strict=True)
            weights = np.mean(trained, axis=0)
            result = sum(scores).finalize()
            print(f"epoch {epoch}: n {result['n']}, rmse {result['rmse']:.4f}, r2 {result['r2']:.4f}")
