import numpy as np
import pytest

import streammetrics as sm
from streammetrics.metrics.plan import layout_for
from streammetrics.statistics.collectors import ModelRows
from streammetrics.statistics.tally import Tally


@pytest.mark.parametrize("dtype", ["int64", "int32", "float16", ">f8"])
def test_numbers_whose_bytes_would_be_misread_are_refused(dtype):
    tally = Tally(layout_for(sm.Accumulator().state().spec), models=1, keyed=False)
    with pytest.raises(TypeError, match="must be float32 or float64"):
        tally.add([ModelRows(np.ones(4), np.ones(4, dtype))])
