import os
import shutil
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from streammetrics.cli import main

# Seeded, so that a run is repeatable. The first example may have to compile a kernel.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the commands that the tests start and interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(here):
    """Runs the command line in this process, and insists on an exit status."""

    def run(*arguments, status=0, input=None):
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture(scope="session")
def require():
    """Skips a test whose program or package is absent, except where CI says that nothing may be."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("STREAMMETRICS_TEST_EVERYTHING") else pytest.skip)(f"needs {what}")
        return present

    return check


@pytest.fixture(scope="session")
def program(require):
    return lambda name: require(shutil.which(name), f"{name} on the PATH")


@pytest.fixture(scope="session")
def public_data():
    """Published prediction files, which are not ours to ship."""
    folder = os.environ.get("STREAMMETRICS_PUBLIC_DATA", "")
    if not (folder and Path(folder).is_dir()):
        pytest.skip("needs STREAMMETRICS_PUBLIC_DATA, a folder of published prediction files")
    return Path(folder)
