import itertools

import pytest

from streammetrics.monitor import changes, content, labels, scoring
from streammetrics.state import database

# The moments of a run between which files may change, or the run be killed.
MOMENTS = [
    (changes, "list_with_renamed"),
    (content.Content, "__init__"),
    (content.Content, "_measured"),
    (content.Content, "still_holds"),
    (scoring.Scoring, "read"),
    (labels.Labels, "read"),
    (database.Database, "commit"),
    (database.Database, "set"),
]


class Interruptions:
    """Does something at the nth moment of a run. The run itself is the real one."""

    def __init__(self, patch):
        self._action = None
        for owner, name in MOMENTS:
            patch.setattr(owner, name, self._watched(getattr(owner, name)))

    def at(self, moment, action):
        self._moments, self._moment, self._action = itertools.count(), moment, action

    def cancel(self):
        """Whether the run ended before the moment came."""
        action, self._action = self._action, None
        return action is not None

    def _watched(self, function):
        def watched(*arguments, **options):
            if self._action and next(self._moments) == self._moment:
                action, self._action = self._action, None
                action()
            return function(*arguments, **options)

        return watched


@pytest.fixture
def interruptions(monkeypatch):
    return Interruptions(monkeypatch)


@pytest.fixture
def scans(monkeypatch):
    """The portions that have been scored, as (name, start, stop)."""
    seen, read = [], scoring.Scoring.read

    def recorded(self, portions):
        seen.extend((portion.file.name, portion.start, portion.stop) for portion in portions)
        return read(self, portions)

    monkeypatch.setattr(scoring.Scoring, "read", recorded)
    return seen
