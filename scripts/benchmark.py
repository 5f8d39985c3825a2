"""Time streammetrics beside its peers on generated data, and check that their answers agree.

    python scripts/benchmark.py                     everything: about 45 minutes and 45 GB of disk
    python scripts/benchmark.py whole csv           only these workloads (--list names them)
    python scripts/benchmark.py --rows 1e6          a quick look

Contenders take turns, with a warm page cache and imports excluded; each figure is a median.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import jobs, scans
from benchmarks.data import Data

WORKLOADS = scans.WORKLOADS | jobs.WORKLOADS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--rows", type=float, default=100e6)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data", type=Path, help="keep the generated files here, for later runs")
    parser.add_argument("--list", action="store_true")
    arguments = parser.parse_args()
    if arguments.list or not set(arguments.workloads) <= WORKLOADS.keys():
        parser.exit(0 if arguments.list else 2, f"Workloads: {' '.join(WORKLOADS)}\n")
    with tempfile.TemporaryDirectory() as scratch:
        data = Data(arguments.data or Path(scratch), int(arguments.rows))
        for name in arguments.workloads or WORKLOADS:
            for line in WORKLOADS[name](data, arguments.repeats):
                print(f"{name:<16}{line}", flush=True)


if __name__ == "__main__":
    main()
