import contextlib
import os
import threading
from pathlib import Path

import pytest

import streammetrics as sm
from streammetrics.sources.text import blocks


@pytest.fixture
def write(here):
    """Writes text, bytes or a frame (as Parquet) and returns the name."""

    def save(content, name="data.csv"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | bytes):
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        else:
            content.write_parquet(name)
        return name

    return save


@pytest.fixture(scope="session")
def score():
    """Evaluates columns y and p."""
    return lambda source, **options: sm.evaluate(source, **{"y_true": "y", "y_pred": "p", **options})


@pytest.fixture(scope="session")
def groups(score):
    """The mean absolute error for each value of one key."""

    def run(source, key="k", **options):
        rows = score(source, **({} if "time" in options else {"by": key}), **options).to_dicts()
        return {row[options.get("time", key)]: row["mae"] for row in rows}

    return run


@pytest.fixture(scope="session")
def refusal(score):
    """The message with which a source is refused."""

    def run(source, **options):
        with pytest.raises(sm.StreamMetricsError) as caught:
            score(source, **options)
        return str(caught.value)

    return run


@pytest.fixture(params=[None, 64], ids=["whole", "chunked"])
def chunking(request, monkeypatch):
    if request.param:
        for name, size in (("BLOCK", request.param), ("HEAD", request.param), ("OVERLAP", 16)):
            monkeypatch.setattr(blocks, name, size)


@pytest.fixture
def pipe(here):
    """Feeds text to a named pipe, and returns its name."""
    writers = []

    def feed(text):
        def write():
            with contextlib.suppress(BrokenPipeError):
                Path(name).write_bytes(text.encode())

        os.mkfifo(name := f"pipe{len(writers)}")
        writers.append(threading.Thread(target=write, daemon=True))
        writers[-1].start()
        return name

    return feed
