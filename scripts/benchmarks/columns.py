"""Generated predictions. A data set fixes the shape of the truths, ids and times, and who writes the files."""

import functools
import statistics
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

DAY, START = 86400 * 10**6, 1_704_067_200 * 10**6  # microseconds, from 2024
SCATTER = 0x5851F42D4C957F2D  # odd, so multiples of it stay distinct as they wrap around
NOISE = 0.1  # a prediction is within about 20% of its truth
LEVELS = {level / 100: f"p_q{level}" for level in range(10, 100, 10)}
FEATURES = [f"x{number}" for number in range(20)]


@dataclass(frozen=True)
class DataSet:
    name: str
    writer: str
    truths: Callable[[np.random.Generator, int], np.ndarray]
    days: int
    zone: str | None = "UTC"
    tick: int = 1  # microseconds
    rising_ids: bool = True
    other_columns: tuple[str, ...] = ()  # in every file, used or not


PLAIN = DataSet("plain", "plain", lambda random, count: random.lognormal(3, 1, count), days=365)
GAMMA = DataSet("gamma", "pyarrow", lambda random, count: random.gamma(2, 50, count), days=30)
PRICES = DataSet(
    "prices",
    "polars",
    lambda random, count: (1 + random.lognormal(3.5, 1.2, count)).round(2),
    days=90,
    zone=None,
    tick=10**6,
    rising_ids=False,
    other_columns=("channel", "quantity", "discount"),
)
DATA_SETS = {data_set.name: data_set for data_set in (GAMMA, PRICES)}


@dataclass
class Piece:
    """Some consecutive rows. Each column has a seed of its own, so it is the same in every file that holds it."""

    data_set: DataSet
    start: int
    count: int
    total: int

    def column(self, name):
        return COLUMNS[name](self, self.random(name))

    def random(self, name):
        return np.random.default_rng([self.start, zlib.crc32(name.encode())])

    @functools.cached_property
    def y(self):
        return self.data_set.truths(self.random("y"), self.count)

    @functools.cached_property
    def p(self):
        return _prediction(self, self.random("p"))

    @property
    def numbers(self):
        return np.arange(self.start, self.start + self.count)


def frame(columns, start, count, total, data_set=PLAIN):
    piece = Piece(data_set, start, count, total)
    return pl.DataFrame({name: piece.column(name) for name in columns})


def times(fractions, data_set):
    ticks = (fractions * (data_set.days * DAY // data_set.tick)).astype(np.int64)
    return pl.Series(START + ticks * data_set.tick).cast(pl.Datetime("us", data_set.zone))


def names(pattern, numbers):
    return pl.Series([pattern.format(i) for i in range(numbers.max() + 1)]).gather(numbers)


def _prediction(piece, random):
    return piece.y * random.lognormal(0, NOISE, piece.count)


def _with_nulls(values, share, random):
    return pl.Series(np.where(random.random(len(values)) < share, np.nan, values), nan_to_null=True)


def _integers(distinct, step=1):
    return lambda piece, random: random.integers(0, distinct, piece.count) * step


def _texts(pattern, distinct):
    return lambda piece, random: names(pattern, random.integers(0, distinct, piece.count))


def _quantile(level):
    factor = np.exp(NOISE * statistics.NormalDist().inv_cdf(level))
    return lambda piece, random: piece.p * factor


COLUMNS = {
    "y": lambda piece, random: piece.y,
    "p": lambda piece, random: piece.p,
    **{f"p{i}": _prediction for i in range(2, 9)},
    **{name: _quantile(level) for level, name in LEVELS.items()},
    "p_sd": lambda piece, random: NOISE * piece.p,
    "w": lambda piece, random: random.uniform(0.5, 2, piece.count),
    "y_int": lambda piece, random: np.ceil(piece.y).astype(np.int32),
    "y_float32": lambda piece, random: piece.y.astype(np.float32),
    "p_float32": lambda piece, random: piece.p.astype(np.float32),
    "y_nulls": lambda piece, random: _with_nulls(piece.y, 0.05, random),
    "p_nulls": lambda piece, random: _with_nulls(piece.p, 0.05, random),
    "y_few_nulls": lambda piece, random: _with_nulls(piece.y, 0.03, random),
    "p_few_nulls": lambda piece, random: _with_nulls(piece.p, 0.03, random),
    "store": _integers(1000),
    "user": _integers(1_000_000),
    "seller": _integers(700, SCATTER),
    "sparse": _integers(10_000, SCATTER),
    "customer": _integers(800_000, SCATTER),
    "zipf": lambda piece, random: random.zipf(1.3, piece.count) % 100_000,
    "region": _texts("region_{}", 50),
    "city": _texts("city_{}", 80),
    "url": lambda piece, random: names(
        "catalogue/household/kitchen/item-{:08}/en", random.zipf(1.3, piece.count) % 5000
    ),
    "ts": lambda piece, random: times(piece.numbers / piece.total, piece.data_set),
    "shuffled_ts": lambda piece, random: times(random.random(piece.count), piece.data_set),
    "text_ts": lambda piece, random: piece.column("ts").dt.to_string("%Y-%m-%dT%H:%M:%SZ"),
    "id": lambda piece, random: piece.numbers * (1 if piece.data_set.rising_ids else SCATTER),
    "text_id": lambda piece, random: "order-" + pl.Series(piece.numbers + 10**9).cast(pl.String),
    "channel": _texts("shop{}", 4),
    "quantity": _integers(12),
    "discount": lambda piece, random: random.integers(0, 4, piece.count) / 10,
    **{f"unused{i}": lambda piece, random: random.integers(0, 9, piece.count, dtype=np.int8) for i in range(200)},
    # Features as a model sees them: continuous, rounded and counted.
    **dict.fromkeys(FEATURES[:4], lambda piece, random: random.normal(0, 1, piece.count)),
    **dict.fromkeys(FEATURES[4:14], lambda piece, random: random.lognormal(2, 1, piece.count).round(1)),
    **dict.fromkeys(FEATURES[14:], _integers(100)),
}
