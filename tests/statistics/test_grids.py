import numpy as np
import pytest

from streammetrics.kernels.compiling import bounds_checked
from streammetrics.statistics.grids import MOST_BINS, NO_VALUE, Grid, lowest_of

ROWS = 30_011
COLUMNS = {
    "normal": lambda random: random.normal(size=ROWS),
    "rounded": lambda random: random.lognormal(2, 1, ROWS).round(1),
    "few decimals": lambda random: random.integers(0, 99, ROWS) / 10,
    "integers": lambda random: random.integers(-50, 50, ROWS),
    "many integers": lambda random: random.integers(-(2**52), 2**52, ROWS),
    "sorted": lambda random: np.sort(random.lognormal(0, 9, ROWS)),
    "narrow, then wide": lambda random: np.append(37 + random.random(ROWS) / 1e9, random.normal(size=ROWS)),
    "twos, then others": lambda random: np.append(np.full(ROWS, 2.0), random.choice([-2, 2, 0.5, 3, 1e300], ROWS)),
    "zeros, then odd ones": lambda random: np.append(
        np.zeros(ROWS), random.choice([0.0, -0.0, np.nan, np.inf, -np.inf, 5e-324, -5e-324], ROWS)
    ),
}


def bins_of(values, dropped):
    """Floats sort like their bits, once the sign is applied."""
    magnitudes = abs(values.astype(np.float64)).view(np.int64)
    return np.where(np.isnan(values), NO_VALUE, np.where(values < 0, -magnitudes, magnitudes) >> dropped)


@pytest.mark.parametrize("batches", [1, 7])
@pytest.mark.parametrize("column", COLUMNS)
def test_each_value_gets_the_slice_of_its_bin_and_no_more_bits_are_dropped_than_need_be(column, batches):
    values, grid, bin_of_slice = COLUMNS[column](np.random.default_rng(0)), Grid(), np.empty(0, np.int64)
    for batch in np.array_split(values, batches):
        slices = np.empty(len(batch), np.int32)
        with bounds_checked():
            bin_of_slice = np.append(bin_of_slice, grid.place(batch, len(bin_of_slice), slices))
        assert np.array_equal(bin_of_slice[slices], bins_of(batch, grid.dropped))
        known = ~np.isnan(batch)
        assert (lowest_of(bin_of_slice[slices[known]], grid.dropped) <= batch[known]).all()
        assert len(np.unique(slices)) <= MOST_BINS + 1
    assert not grid.dropped or len(np.unique(bins_of(values, grid.dropped - 1))) > MOST_BINS
