"""The files that several workloads share."""

from benchmarks.data import File

PAIR = ("y", "p")
_VARIANTS = ("y_float32", "p_float32", "y_few_nulls", "p_few_nulls")
_KEYS = ("store", "seller", "city", "zipf", "customer", "user", "ts")

NARROW = File(PAIR, 40e6)
WIDE = File((*PAIR, *_VARIANTS, *_KEYS), 40e6)
LONG_CSV = File(PAIR, 24e6, "csv")
KEYED_CSV = File((*PAIR, "city", "ts"), 8e6, "csv")

PREDICTIONS = File(("id", "p"), 20e6)
ORDERED_LABELS = File(("id", "y"), 20e6)
SHUFFLED_LABELS = File(("id", "y"), 20e6, "shuffled.parquet")
TEXT_PREDICTIONS = File(("text_id", "p"), 20e6)
TEXT_LABELS = File(("text_id", "y"), 20e6, "shuffled.parquet")
