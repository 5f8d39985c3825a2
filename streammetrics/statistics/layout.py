"""Which statistics a scan fills, and where each sits in a thread's row for a group."""

from collections.abc import Iterable, Iterator

from streammetrics.options.models import Input, Role
from streammetrics.statistics import terms
from streammetrics.statistics.moments import JointMoments, Moments
from streammetrics.statistics.term import Kind, Operand, Term

# The statistics that are not the sum or maximum of a term.
TRUTH_MOMENTS, JOINT_MOMENTS = "truth_moments", "joint_moments"
ERROR_SKETCH, TRUTH_SKETCH, NEWEST_TIME = "error_sketch", "truth_sketch", "newest_time"
RESIDUALS, TRUTHS_BY_ERRORS, WORST_ROWS = "residuals", "truths_by_errors", "worst_rows"
LEVEL_SETS = "level_sets"  # only in views of forecasts whose rows were one quantile each

Need = Term | str
COUNTS = (terms.weighted_rows, terms.weightless_rows, terms.missing_true, terms.missing_pred)


def name_of(need: Need) -> str:
    return need if isinstance(need, str) else need.name


class Layout:
    """A row holds the moments, then two floats for each term. Collectors keep the other statistics."""

    def __init__(self, needs: Iterable[Need], has_quantiles: bool = False) -> None:
        """A point forecast is its own quantile at every level, so unless it `has_quantiles` those are no inputs."""
        needs = {*needs, *COUNTS, terms.weight, TRUTH_MOMENTS}
        self.names = frozenset(map(name_of, needs))
        self.joint = JOINT_MOMENTS in needs
        self.terms = sorted((need for need in needs - {terms.weight} if isinstance(need, Term)), key=_position)
        self.first_term = JointMoments.WIDTH if self.joint else Moments.WIDTH
        self.width = self.first_term + 2 * len(self.terms)
        self.collected = sorted({need for need in needs if isinstance(need, str)} - {TRUTH_MOMENTS, JOINT_MOMENTS})
        self.operands = operands_of(self.terms)
        inputs = inputs_of(self.terms)
        self.predicted = (
            [] if has_quantiles else [own for own in inputs if own.role == Role.QUANTILE and not own.of_baseline]
        )
        self.inputs = [own for own in inputs if own not in self.predicted]


def operands_of(needs: Iterable[Need]) -> list[Operand]:
    """All that these terms are made from, and the terms themselves. Each comes after its own operands."""
    return list(dict.fromkeys(*_with_operands(need) for need in needs if isinstance(need, Term)))


def inputs_of(needs: Iterable[Need]) -> list[Input]:
    return [operand for operand in operands_of(needs) if isinstance(operand, Input)]


def _position(term: Term) -> tuple[bool, bool, str]:
    """The row count leads, and the rare counts come last, out of the hot cache lines."""
    return term != terms.weighted_rows, term.kind == Kind.COUNT, term.name


def _with_operands(operand: Operand) -> Iterator[Operand]:
    if isinstance(operand, Term):
        for own in operand.operands:
            yield from _with_operands(own)
    yield operand
