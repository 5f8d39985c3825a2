"""Log two models' metrics for each store to MLflow, wherever MLFLOW_TRACKING_URI says. Needs mlflow.

Run make_predictions.py first.
"""

import mlflow

import streammetrics as sm

result = sm.evaluate(
    "predictions.parquet", y_true="price", y_pred=["v1", "v2"], by="store", metrics="mae,quantile_ae@0.95"
)

with mlflow.start_run() as run:
    mlflow.log_metrics(result.to_dict())  # under names such as v2/north/mae

print(run.info.run_id)
