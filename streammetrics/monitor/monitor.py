"""The monitor: an accumulator that lives in a file, and knows what it has already counted."""

import json
import time
from typing import Any, Unpack

from streammetrics.errors import OptionError
from streammetrics.execution import engines
from streammetrics.monitor.intake import admit_zone
from streammetrics.monitor.run import Run, Runner
from streammetrics.monitor.settings import reconcile
from streammetrics.options import Reading, View
from streammetrics.options.keywords import MonitorOptions, ViewOptions
from streammetrics.result import Result
from streammetrics.sources.source import Source, as_paths
from streammetrics.state.parts import NAMED, Part
from streammetrics.state.state import State
from streammetrics.state.store import STREAMED, Entry, Store
from streammetrics.statistics.table import canonical_tables
from streammetrics.storage.whole_files import Location
from streammetrics.views.scores import Scores


class Monitor:
    """Opens or creates a store, which remembers the options. Those that conflict with it are refused."""

    def __init__(self, store: Location, **options: Unpack[MonitorOptions]) -> None:
        self._path = store
        with Store.writing(store) as opened:
            self.created = opened.setting("accumulated") is None
            self._spec, self._reading = reconcile(opened, options)

    def run(self, source: Any) -> Run:
        """Take in what is new in these paths, folders, globs or URLs.

        A file that cannot be read is left out whole, listed in `problems`, and tried again next time.
        """
        if (paths := as_paths(source)) is None:
            raise OptionError("A run takes paths, folders, globs or URLs. For a batch in memory, use update().")
        return Runner(self._path, self._spec, self._reading).run(paths)

    def update(self, batch: Any, *, part: str) -> bool:
        """Add a batch under a name, such as "topic-3:1200-1300". Returns False if that part was seen before."""
        if not Reading.checked({"part": part}):
            raise OptionError("`part` must name the batch, so that it can be recognised again.")
        with Store.writing(self._path) as store:
            if store.entries(STREAMED, part):
                return False
            done = engines.scan_anywhere(store.spec, self._reading, Source.of(batch, self._reading))
            state = State(store.spec, canonical_tables(done.tables))
            admit_zone(store, store.spec, state.table)
            store.add(Entry(0, STREAMED, part, part=json.dumps(Part(NAMED, part, str(done.rows)))), state)
            store.refresh_total()
            store.set("succeeded", time.time())
        return True

    def finalize(self, **options: Unpack[ViewOptions]) -> Result:
        """The metrics of all that the store holds, or of a narrower view."""
        return Result(Scores.of(self.state(), View.of(options)))

    def state(self) -> State:
        """A snapshot without its parts, for the package's own use."""
        with Store.reading(self._path) as store:
            return store.state(with_parts=False)
