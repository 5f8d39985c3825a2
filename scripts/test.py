"""Set up, and run the tests. Arguments go to pytest."""

import sys

from environment import prepare, run

prepare("test")
run("-m", "pytest", "--numprocesses=2", "--dist=loadfile", *sys.argv[1:])
