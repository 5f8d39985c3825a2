"""Time streammetrics beside its peers on generated data, and check that their answers agree.

    python scripts/benchmark.py targets --data DIR      one set of workloads (--list names them all)
    python scripts/benchmark.py jsonl by-hour           only these workloads
    python scripts/benchmark.py --rows 1e6              a quick look at everything
    python scripts/benchmark.py --summarize FILE        the medians of the runs that --results recorded

Contenders take turns, with a warm page cache and imports excluded; each figure is a median.
"""

import argparse
import sys
import tempfile
import traceback
from pathlib import Path

from benchmarks import features, jobs, monitoring, others, resources, results, targets
from benchmarks.columns import DATA_SETS, PLAIN
from benchmarks.data import FULL_SIZE, Data

SETS = {
    "targets": targets.WORKLOADS,
    "features": features.WORKLOADS,
    "monitoring": monitoring.WORKLOADS,
    "memory": resources.WORKLOADS,
    "others": others.WORKLOADS,
    "jobs": jobs.WORKLOADS,
}
SET_OF = {name: set_name for set_name, workloads in SETS.items() for name in workloads}
ON_PLAIN_DATA = ("others", "jobs")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD_OR_SET", default=list(SETS))
    parser.add_argument("--rows", type=float, default=FULL_SIZE, help="the scale of every size; 100e6 is full size")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data-set", choices=DATA_SETS, default="gamma", help="for all sets but others and jobs")
    parser.add_argument("--data", type=Path, metavar="DIR", help="keep the generated files here, for later runs")
    parser.add_argument("--prepare", action="store_true", help="only generate the files")
    parser.add_argument("--results", type=Path, metavar="FILE", help="append each result to this JSON Lines file")
    parser.add_argument("--summarize", type=Path, metavar="FILE", help="print recorded results as Markdown tables")
    parser.add_argument("--list", action="store_true")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in SETS and name not in SET_OF]:
        parser.error(f"there is no workload or set {unknown[0]!r}; --list names them")
    return arguments


def run(name, folder, arguments):
    set_name = SET_OF[name]
    workload = SETS[set_name][name]
    data = Data(folder, int(arguments.rows), PLAIN if set_name in ON_PLAIN_DATA else DATA_SETS[arguments.data_set])
    if arguments.prepare:
        for make in getattr(workload, "inputs", ()):
            print(f"{name:<18}{make(data)}", flush=True)
        return
    for row in workload(data, arguments.repeats):
        print(f"{name:<18}{row}", flush=True)
        if arguments.results:
            results.append(arguments.results, set_name, name, data.data_set.name, row)


def main():
    arguments, failed = parse_arguments(), []
    if arguments.list:
        print(*(f"{name}: {' '.join(workloads)}" for name, workloads in SETS.items()), sep="\n")
    elif arguments.summarize:
        print(*results.summary(arguments.summarize), sep="\n")
    else:
        with tempfile.TemporaryDirectory() as scratch:
            for name in (name for given in arguments.names for name in SETS.get(given, [given])):
                try:
                    run(name, arguments.data or scratch, arguments)
                except Exception as error:
                    traceback.print_exc(limit=-3)
                    print(f"{name:<18}FAILED: {error!r:.300}", flush=True)
                    failed.append(name)
    if failed:
        sys.exit(f"Failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
