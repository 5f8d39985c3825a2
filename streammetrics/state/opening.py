"""A saved state, from wherever it is kept."""

from streammetrics.state import format as state_format
from streammetrics.state.state import State
from streammetrics.state.store import Store, is_store
from streammetrics.storage import remote, whole_files


def open_state(location: whole_files.Location, storage_options: remote.Options = None) -> State:
    """A state file, or what a monitor store holds now."""
    if not remote.is_url(str(location)) and is_store(location):
        with Store.reading(location) as store:
            return store.state()
    return state_format.decode(whole_files.read_bytes(location, storage_options), str(location))
