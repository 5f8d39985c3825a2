"""The package works when installed away from its checkout, and survives a cache that it cannot use."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
JOB = "import streammetrics as sm; print(sm.__file__, sm.evaluate('in.csv')['rmse'])"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """pip builds a wheel, and unpacks that."""
    target = tmp_path_factory.mktemp("site")
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target, ROOT], check=True
    )
    return target


def run_job(installed, job=JOB, **variables):
    Path("in.csv").write_text("y_true,y_pred\n200,190\n300,250\n150,140\n")
    environment = os.environ | {"PYTHONPATH": str(installed), **variables}
    return subprocess.run([sys.executable, "-c", job], env=environment, capture_output=True, text=True).stdout.split()


def test_an_installation_with_nowhere_to_cache_still_runs(installed, here):
    # A file in the way of each cache folder stops even root from writing there.
    for folder in {path.parent for path in installed.rglob("*.py")}:
        subprocess.run(["rm", "-rf", folder / "__pycache__"], check=True)
        (folder / "__pycache__").touch()
    assert (installed / "streammetrics" / "py.typed").exists()
    expected = [str(installed / "streammetrics" / "__init__.py"), "30.0"]
    assert run_job(installed, HOME=os.devnull, XDG_CACHE_HOME=os.devnull, NUMBA_CACHE_DIR="") == expected


def test_an_installation_that_was_compiled_ahead_and_then_moved_never_imports_numba(installed, here):
    image = shutil.copytree(installed, here / "built", ignore=shutil.ignore_patterns("__pycache__"))
    warm_up = f"from streammetrics.kernels.compiling import compile_all; compile_all(); {JOB}"
    run_job(image, warm_up, NUMBA_CACHE_DIR="")
    image = image.rename(here / "deployed")
    job = f"{JOB}; import sys; print('numba' in sys.modules)"
    assert run_job(image, job, HOME=os.devnull, XDG_CACHE_HOME=os.devnull, NUMBA_CACHE_DIR="")[1:] == ["30.0", "False"]
