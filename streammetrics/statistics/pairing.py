"""Any term, on the rows where a model meets its baseline: for the model, for the baseline, and their difference.

A term is paired by changing its operands, so that a row in which the baseline has no value looks unscored.
"""

import functools
import math
from dataclasses import replace

from streammetrics.options.models import Input, Role
from streammetrics.statistics.term import HARMLESS, NO_PREDICTION, STATUS, Operand, P, Term, W

_BASELINE = Input(Role.PREDICTION, of_baseline=True)


@functools.cache
def shared(term: Term) -> Term:
    operands = tuple(_paired(operand, for_baseline=False) for operand in term.operands)
    return replace(term, name=f"shared({term.name})", operands=operands)


@functools.cache
def of_baseline(term: Term) -> Term:
    if not depends_on_forecast(term):
        return shared(term)
    operands = tuple(_paired(operand, for_baseline=True) for operand in term.operands)
    return replace(term, name=f"baseline({term.name})", operands=operands)


def difference(term: Term) -> Term:
    """Taken row by row, so that an interval sees how closely the two move together."""
    return Term(f"difference({term.name})", _minus, (shared(term), of_baseline(term)))


def depends_on_forecast(operand: Operand) -> bool:
    if isinstance(operand, Term):
        return any(map(depends_on_forecast, operand.operands))
    return operand != operand.for_baseline() if isinstance(operand, Input) else operand == P


def _paired(operand: Operand, for_baseline: bool) -> Operand:
    if isinstance(operand, float):
        return operand
    if isinstance(operand, Term):
        return of_baseline(operand) if for_baseline else shared(operand)
    if for_baseline and isinstance(operand, Input):
        operand = operand.for_baseline()
    elif for_baseline and operand == P:
        operand = _BASELINE
    unscored = 0.0 if operand == W else NO_PREDICTION if operand == STATUS else HARMLESS
    return Term(f"where_shared({operand})", _where_shared, (operand, _BASELINE, unscored))


def _where_shared(value: float, baseline: float, otherwise: float) -> float:
    return otherwise if math.isnan(baseline) else value


def _minus(left: float, right: float) -> float:
    return left - right
