import numpy as np
import polars as pl
import pytest

import streammetrics as sm


def drawn(result, metric=None):
    """The chart's specification, which Altair has validated and Vega has drawn, and its rows."""
    import vl_convert

    spec = result.plot(metric).to_dict()
    assert "<svg" in vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    (rows,) = spec["datasets"].values()
    return spec, pl.DataFrame(rows, infer_schema_length=None)


def marks(spec):
    return [layer["mark"]["type"] for layer in spec["layer"]]


def test_models_are_drawn_best_first_with_their_intervals(sales):
    result = sm.evaluate(sales(), y_pred=["old", "y_pred"], ci=0.9)
    spec, rows = drawn(result)
    assert marks(spec) == ["rule", "circle"]
    assert rows.select("model", "value", "low", "high").rows() == (
        result.to_polars().select("y_pred", "mae", "mae_low", "mae_high").reverse().rows()
    )


def test_groups_are_drawn_with_any_metric_that_the_state_gives(sales):
    frame = sales()
    spec, rows = drawn(sm.evaluate(frame, by="store"), "wape")
    assert marks(spec) == ["circle"]
    expected = sm.evaluate(frame, by="store", metrics="wape").to_polars()
    assert rows["group"].to_list() == expected["store"].to_list()
    assert rows["value"].to_list() == pytest.approx(expected["wape"].to_list(), rel=1e-13)


def test_time_is_drawn_as_a_line_for_each_group_with_its_gaps(sales):
    result = sm.evaluate(sales().filter(pl.col("ts").dt.day() != 9), by="store", time="ts", ci=0.95)
    spec, rows = drawn(result, "rmse")
    assert marks(spec) == ["area", "line"]
    assert rows["value"].drop_nulls().to_list() == result.to_polars()["rmse"].to_list()
    assert rows.filter(pl.col("value").is_null())["series"].to_list() == ["north", "south", "west"]


@pytest.mark.parametrize(("time", "most"), [(None, 40), ("ts", 10)])
def test_of_many_groups_the_worst_are_drawn(time, most, sales):
    frame = sales([f"s{i}" for i in range(100)], scale=lambda store, day: np.where(store >= 90, 9, 1))
    spec, rows = drawn(sm.evaluate(frame, by="store", time=time))
    assert spec["title"]["subtitle"] == f"the worst {most} of 100 groups"
    assert set(rows["group"].unique(maintain_order=True)[:10]) == {f"s{i}" for i in range(90, 100)}


@pytest.mark.parametrize("options", [{}, {"by": "k"}, {"by": "k", "time": "t"}])
def test_an_empty_result_gives_an_empty_chart(options):
    assert not any(row["value"] for row in drawn(sm.Accumulator(**options).finalize())[1].to_dicts())


def test_a_metric_that_the_state_lacks_is_refused(sales):
    with pytest.raises(sm.OptionError, match="does not hold what median_ae needs"):
        drawn(sm.evaluate(sales()), "median_ae")


def test_a_loss_of_ones_own_can_be_drawn():
    result = sm.evaluate({"y_true": [1, 5], "y_pred": [2, 2]}, loss={"under": "GREATEST(y_true - y_pred, 0)"})
    assert drawn(result, "under")[1]["value"].to_list() == [1.5]
