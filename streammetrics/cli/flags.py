"""The options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

from streammetrics.options import CHOICES

Decorator = Callable[[Any], Any]
FORMATS = ("table", "json", "csv", "markdown", "parquet", "prometheus", "html")


def _option(flag: str, help: str, *aliases: str, **settings: Any) -> Decorator:
    return click.option(flag, *aliases, help=help, **settings)


def _value(flag: str, metavar: str, help: str, **settings: Any) -> Decorator:
    return _option(flag, help, metavar=metavar, **settings)


def _repeated(flag: str, metavar: str, help: str) -> Decorator:
    return _value(flag, metavar, f"{help} Repeatable.", multiple=True)


def _switch(flag: str, help: str) -> Decorator:
    return _option(flag, help, is_flag=True, default=None)


def choice(flag: str, help: str) -> Decorator:
    return _option(flag, help, type=click.Choice(CHOICES[flag[2:].replace("-", "_")]))


def _group(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


_storage = _value(
    "--storage-options", "KEY=VALUE", "A setting for s3://, gs:// or az:// URLs. Repeatable.", multiple=True
)

accumulated = _group(
    _repeated("--y-true", "COLUMN", "The truth (default y_true)."),
    _repeated("--y-pred", "COLUMN", "The prediction (default y_pred)."),
    _value("--weight", "COLUMN", "Each row's weight."),
    _repeated("--baseline", "COLUMN", "The prediction to beat, one for each truth."),
    _repeated("--by", "COLUMN", "A key to group by."),
    _value("--time", "COLUMN", "Each row's time, to bucket by."),
    _value("--every", "SPAN", "The size of a bucket, such as 15m, 1h, 1d (the default), 1w or 1mo."),
    _value("--tz", "ZONE", "The zone whose calendar the buckets follow (default: the column's)."),
    _value("--metrics", "NAMES", "Comma-separated. 'streammetrics metrics' lists them."),
    _repeated("--derive", "NAME=SQL", "A column computed from each row."),
    _value("--ci", "LEVEL", "Add confidence intervals, such as 0.95.", type=float),
    _switch("--explain", "Say what the numbers mean for this data."),
)

reading = _group(
    _value("--where", "SQL", "Score only the rows for which this is true."),
    choice("--missing", "What to do with a missing truth or prediction (default skip, and count)."),
    _repeated("--labels", "SOURCE", "Files that hold the truth."),
    _repeated("--on", "KEY[=KEY]", "The column that joins predictions to labels, and its name there."),
    _switch("--positional", "In place of --on: row i of the predictions meets row i of the labels."),
    choice("--bad-rows", "What to do with a row of text that cannot be parsed (default error)."),
    choice("--duplicate-labels", "Which label counts when a key has several (default error)."),
    choice("--input-format", "Default: by content and extension."),
    _value("--separator", "CHAR", "Default: the comma, semicolon, tab or pipe that the header uses."),
    _option(
        "--decimal-comma/--decimal-point",
        "The decimal mark. Default: a point, unless the first lines show a comma.",
        default=None,
    ),
    _value("--encoding", "NAME", "Of text files (default utf-8)."),
    _switch("--no-header", "Columns are named column_1, column_2 and so on."),
    _value("--time-format", "PATTERN", "A strftime pattern, epoch_s or epoch_ms (default ISO 8601)."),
    _value("--input-tz", "ZONE", "The zone of times that are written without one."),
    _storage,
    _value("--threads", "N", "Threads that score rows (default: one for each core, up to 16).", type=int),
    _option("--progress/--no-progress", "Default: shown on a terminal.", default=None),
)

narrowing = _group(
    _repeated("--y-pred", "COLUMN", "Show only this prediction."),
    _repeated("--by", "COLUMN", "Keep only this key, and sum over the others."),
    _value("--every", "SPAN", "Coarser buckets, or 'all' to sum over time."),
    _value("--metrics", "NAMES", "Comma-separated; any that the state supports."),
    _value("--ci", "LEVEL", "Another confidence level.", type=float),
)

selection = _group(
    _switch("--overall", "One row over all keys and times."),
    _value("--window", "SPAN", "Each bucket together with those before it, such as 7d."),
    _value("--since", "TIME", "The first bucket to include."),
    _value("--until", "TIME", "The first bucket to leave out."),
    _value("--last", "SPAN", "Only this long, back from the newest scored bucket."),
    _value("--cluster", "COLUMN", "A key, or the time column, within which rows may be related (with --ci)."),
)

merging = _group(
    _switch("--skip-duplicates", "Ignore a state whose parts are all present already."),
    _value("--expect-parts", "N", "Fail unless the states hold exactly this many parts.", type=click.IntRange(0)),
    _storage,
)

output = _group(
    _repeated("--check", "TEST", "Exit with 1 unless every row passes, as in 'rmse<5', 'mape<=10%' or 'age<2h'."),
    _value("--sort", "COLUMN", "Order rows by this column; -COLUMN for largest first."),
    _value("--limit", "N", "Show only the first rows.", type=click.IntRange(1)),
    _option("--format", "Default: by the extension of --output, or else table.", type=click.Choice(FORMATS)),
    _option("--output", "Write the result here, atomically.", "-o", metavar="FILE"),
)
