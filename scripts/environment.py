"""A virtual environment in .venv that holds this checkout. Needs nothing but Python."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / ".venv"
PYTHON = FOLDER / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def prepare(*extras):
    """Create the environment, and install into it unless it already has these extras."""
    if not PYTHON.exists():
        venv.create(FOLDER, with_pip=True)
    stamp, wanted = FOLDER / f"installed-{'-'.join(extras)}.toml", (ROOT / "pyproject.toml").read_bytes()
    if not stamp.exists() or stamp.read_bytes() != wanted:
        print(f"Installing into {FOLDER} ...", file=sys.stderr)
        run("-m", "pip", "install", "--quiet", "--editable", f".[{','.join(extras)}]" if extras else ".")
        stamp.write_bytes(wanted)


def run(*arguments):
    """Run the environment's Python in the checkout, and stop if it fails."""
    if status := subprocess.run([PYTHON, *arguments], cwd=ROOT).returncode:
        sys.exit(status)
