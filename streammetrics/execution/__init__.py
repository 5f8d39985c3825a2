"""One pass from a source to statistics: on this machine's threads, or on an executor, Dask or Spark."""
