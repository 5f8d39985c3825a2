import polars as pl
import pytest


@pytest.fixture(scope="session")
def agrees(score):
    """Insists that a source scores as these rows do, which its format's own reader gave."""

    def check(source, rows, by=None, **options):
        rows = pl.DataFrame(rows).filter(pl.col("y").is_not_null() & pl.col("p").is_not_null())
        totals = pl.len().alias("n"), (pl.col("p") - pl.col("y")).abs().mean().alias("mae")
        expected = rows.group_by(by).agg(totals) if by else rows.select(totals)
        found = score(source, **({"by": by} if by else {}), **options).to_dicts()
        assert {row.get(by): (row["n"], pytest.approx(row["mae"], rel=1e-12)) for row in found if row["n"]} == {
            row.get(by): (row["n"], row["mae"]) for row in expected.to_dicts()
        }

    return check
