"""Each option is declared once, and everything else follows from that."""

import typing
from pathlib import Path

import pytest

from streammetrics.cli import main
from streammetrics.options import Reading, Spec, View, keywords
from streammetrics.options.reading import Policies


@pytest.mark.parametrize(
    ("typed", "kinds", "own_parameters"),
    [
        (keywords.SpecOptions, [Spec], ()),
        (keywords.ReadingOptions, [Reading], ()),
        (keywords.ViewOptions, [View], ()),
        (keywords.EvaluateOptions, [Spec, Reading, View], ("y_true", "y_pred", "weight", "quantiles", "sd", "samples")),
        (keywords.MonitorOptions, [Spec, Reading, Policies], ()),
    ],
)
def test_editors_see_every_option_and_its_choices(typed, kinds, own_parameters):
    declared = {name: option for kind in kinds for name, option in kind.declared().items()}
    assert {*typed.__annotations__, *own_parameters} == set(declared)
    for name, hint in typed.__annotations__.items():
        literals = [each for each in (hint, *typing.get_args(hint)) if typing.get_origin(each) is typing.Literal]
        assert (typing.get_args(literals[0]) if literals else ()) == declared[name].choices, name


def test_evaluate_has_a_flag_for_every_option_under_a_heading(cli):
    flags = {parameter.name for parameter in main.commands["evaluate"].params}
    assert flags >= {name for kind in (Spec, Reading, View) for name in kind.declared()}
    text = cli("evaluate", "--help").output
    assert (
        text.index("streammetrics evaluate predictions") < text.index("What is scored:") < text.index("--y-true COLUMN")
    )


@pytest.fixture
def job(here):
    Path("jobs").mkdir()
    Path("jobs/a.csv").write_text("y,p,q,k\n0,1,3,a\n0,3,5,b\n")

    def write(extra=""):
        text = 'sources = ["a.csv"]\ny_true = "y"\ny_pred = "p"\nmetrics = ["mae"]\nformat = "csv"\n'
        Path("jobs/job.toml").write_text(text + extra)
        return "jobs/job.toml"

    return write


def test_a_configuration_gives_options_and_paths_beside_itself(cli, job):
    cli("evaluate", "--config", job('output = "out.csv"\n[derive]\np = "2 * q"'))
    assert Path("jobs/out.csv").read_text().endswith("y,p,2,0,0,8.0\n")


def test_flags_override_a_configuration(cli, job):
    assert cli("evaluate", "--config", job(), "--y-pred", "q").stdout.endswith("y,q,2,0,0,4.0\n")


@pytest.mark.parametrize(
    ("extra", "message"),
    [('wieght = "w"', "Did you mean 'weight'"), ("by = ", "cannot be read"), ('explain = "no"', "True or False")],
)
def test_a_wrong_configuration_is_refused(cli, job, extra, message):
    assert message in cli("evaluate", "--config", job(extra), status=2).stderr
