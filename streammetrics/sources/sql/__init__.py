"""SQL on single rows, which gives DuckDB's answer or is refused.

`syntax` turns the text into a `tree`. For each schema, `compiler` turns the tree into Polars expressions, by the
table that `logic`, `arithmetic`, `strings`, `calendar` and their neighbours fill. `columns` reads the batch as
those expressions need it, and `bounds` decides from statistics alone.
"""

from streammetrics.sources.sql.bounds import Bounds
from streammetrics.sources.sql.expression import Expression

__all__ = ["Bounds", "Expression"]
