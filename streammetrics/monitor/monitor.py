"""The monitor: an accumulator that lives in a file, and knows what it has already counted."""

import os
import time
from typing import Any, Unpack

from streammetrics.errors import DuplicatePartError, OptionError, counted
from streammetrics.execution.engines import scan_anywhere
from streammetrics.monitor.run import Run, run_once
from streammetrics.monitor.settings import reconcile, settings_for
from streammetrics.options import Reading, View
from streammetrics.options.keywords import MonitorOptions, ViewOptions
from streammetrics.resources.forks import refuse_lost_pools
from streammetrics.result import Result
from streammetrics.sources.formats import format_named
from streammetrics.sources.source import Source, as_paths, is_iceberg_table
from streammetrics.state.state import State
from streammetrics.state.store import Store, is_store
from streammetrics.statistics.table import canonical_tables
from streammetrics.storage.tree import location_of
from streammetrics.storage.whole_files import Location
from streammetrics.views.scores import Scores


class Monitor:
    """Opens or creates a store, which remembers the options.

    Later options may add metrics, or ask for a narrower view. Those that conflict with the store are refused.
    """

    def __init__(self, store: Location, **options: Unpack[MonitorOptions]) -> None:
        refuse_lost_pools()
        self._path, self.created = store, not is_store(store)
        if self.created and format_named(os.fspath(store)) and os.path.exists(os.path.expanduser(store)):
            raise OptionError(f"{store} is a data file, not a monitor store. Give the store another name.")
        self.settings = settings_for(store, options)
        if self.settings.to_save:
            with Store.writing(store) as opened:
                self.settings = reconcile(opened, options)
                self.settings.save(opened)

    def run(self, source: Any) -> Run:
        """Take in what is new in these paths, folders, globs, tables or URLs.

        What cannot be read is left out, listed in `problems`, and tried again next time.
        """
        refuse_lost_pools()
        if is_iceberg_table(source):
            source = location_of(source.metadata_location)
        if (paths := as_paths(source)) is None:
            raise OptionError("A run takes paths, folders, globs or URLs. For a batch in memory, use update().")
        return run_once(self._path, self.settings.spec, self.settings.reading, paths)

    def update(self, batch: Any, *, part: str) -> bool:
        """Add a batch under a name, such as "topic-3:1200-1300". Returns False if that part was seen before."""
        refuse_lost_pools()
        if not Reading.checked({"part": part}):
            raise OptionError("`part` must name the batch, so that it can be recognised again.")
        with Store.writing(self._path) as store:
            spec, reading = store.spec, self.settings.reading
            done = scan_anywhere(spec, reading, Source.of(batch, reading))
            if (rows := store.database.one("SELECT rows FROM streamed WHERE name = ?", part)) is not None:
                if rows != done.rows:
                    raise DuplicatePartError(
                        f"The part {part!r} is already counted, with {counted(rows, 'row')} where this has "
                        f"{done.rows:,}. Cut the same ranges when replaying, and give each `part` its own name."
                    )
                return False
            state = State(spec, canonical_tables(done.tables))
            store.admit_zone(spec, state.table)
            store.database.execute("INSERT INTO streamed VALUES (?, ?)", part, done.rows)
            store.add_history(state, done.omissions)
            store.tidy()
            store.set("succeeded", time.time())
        return True

    def finalize(self, **options: Unpack[ViewOptions]) -> Result:
        """The metrics of all that the store holds, or of a narrower view."""
        return Result(Scores.of(self.state(), View.of(self.settings.view_with(options))))

    def state(self) -> State:
        """A snapshot without its parts, for the package's own use."""
        refuse_lost_pools()
        with Store.reading(self._path) as store:
            return store.state(with_parts=False)
