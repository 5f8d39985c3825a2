"""Results as JSON Lines, and several runs' medians as Markdown tables."""

import dataclasses
import json
import statistics
from collections import defaultdict

from benchmarks.rows import Figure, Timing, amount


def append(path, set_name, workload, data_set, row):
    record = {"set": set_name, "workload": workload, "data_set": data_set, "row": dataclasses.asdict(row)}
    with path.open("a") as file:
        print(json.dumps(record), file=file)


def summary(path):
    """A table for each set of workloads, with a column for each data set; then the targets that were missed."""
    tables = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for record in map(json.loads, path.read_text("utf-8").splitlines()):
        row = (Timing if "seconds" in record["row"] else Figure)(**record["row"])
        tables[record["set"]][record["workload"], row.what][record["data_set"]].append(row)
    missed = []
    for set_name, table in tables.items():
        data_sets = sorted({name for runs in table.values() for name in runs})
        yield f"## {set_name}\n"
        yield f"| Workload | Job | {' | '.join(data_sets)} |"
        yield "|---|---|" + "---|" * len(data_sets)
        for (workload, what), runs in table.items():
            cells = [_cell(runs[name]) if name in runs else "" for name in data_sets]
            yield f"| `{workload}` | {what} | {' | '.join(cells)} |"
            medians = {name: _median(rows) for name, rows in runs.items()}
            missed += [f"- `{workload}` on {name}: {row}" for name, row in medians.items() if row.missed]
        yield ""
    if missed:
        yield "## Missed\n"
        yield from missed


def _median(rows):
    """The middle run. Of two in the middle, it is the one that suits us less."""
    if isinstance(rows[0], Figure):
        return dataclasses.replace(rows[0], value=statistics.median_high(row.value for row in rows))
    return sorted(rows, key=lambda row: row.ratio)[(len(rows) - 1) // 2]


def _cell(rows):
    middle = _median(rows)
    if isinstance(middle, Figure):
        return amount(middle.value, middle.unit)
    ratios, peer = [row.ratio for row in rows], middle.best_peer
    spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(rows) > 1 else ""
    ours, theirs = (amount(middle.seconds[name], "s") for name in ("ours", peer))
    ceilings = [row.ceiling for row in rows if row.ceiling]
    ceiling = f"; ceiling {statistics.median(ceilings):.1f}x" if ceilings else ""
    return f"**{middle.ratio:.2f}x**{spread}: {ours}; {peer} {theirs}{ceiling}"
