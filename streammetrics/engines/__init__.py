"""Scans that run on an executor, on Dask or on Spark."""

from streammetrics.options import Reading, Spec
from streammetrics.scan import Scan
from streammetrics.sources.source import Source


def is_remote(source: Source, reading: Reading) -> bool:
    return reading.executor is not None


def scan_elsewhere(spec: Spec, reading: Reading, source: Source) -> Scan:
    raise NotImplementedError
