"""From text to a tree. This is the only module that imports sqlglot."""

from collections.abc import Collection
from decimal import Decimal
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from streammetrics.errors import reason, suggestion
from streammetrics.sources.sql.tree import Call, Column, Literal, Node, RefusalError

_DIALECT = sqlglot.Dialect.get_or_raise("duckdb")
_MARK = "function "  # sqlglot rewrites the calls that it knows, so ours reach it under names that it does not
_OWN_SYNTAX = {"substring", "trim"}
_MOST_DIGITS = 38
_IN_WORDS = "Conditions are joined by words in SQL. Write AND, OR and NOT."

_PREDICATES: dict[type, str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.NullSafeEQ: "IS NOT DISTINCT FROM",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
    exp.Like: "LIKE",
    exp.ILike: "ILIKE",
    exp.RegexpLike: "regexp_matches",
    exp.RegexpILike: "~*",
    exp.RegexpFullMatch: "regexp_full_match",
}
_OPERATORS: dict[type, str] = {
    **_PREDICATES,
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.IntDiv: "//",
    exp.Mod: "%",
    exp.Pow: "pow",
    exp.DPipe: "||",
    exp.BitwiseAnd: "&",
    exp.BitwiseOr: "|",
}
_CONDITIONS = (*_PREDICATES, exp.In, exp.Between, exp.Is, exp.Not, exp.Escape)
_ELSEWHERE = {  # functions of other dialects, and what DuckDB has in their place
    "log1p": "LN(1 + x)",
    "div": "a // b",
    "regexp_like": "REGEXP_MATCHES(text, pattern)",
    "timestamp": "CAST(x AS TIMESTAMP)",
    "datetime": "CAST(x AS TIMESTAMP)",
    "octet_length": "STRLEN(text)",
}


def parse(sql: str, functions: Collection[str]) -> Node:
    try:
        statements = _DIALECT.parser().parse(_marked(_DIALECT.tokenize(sql), functions), sql)
    except sqlglot.ParseError as error:
        near = error.errors[0]["highlight"] if error.errors else sql
        raise RefusalError(
            f"It is not valid SQL near {near!r}. Text goes in 'single' quotes, and an unusual name in \"double\" ones."
        ) from None
    except sqlglot.errors.SqlglotError as error:
        raise RefusalError(f"It is not valid SQL: {reason(error)}. Check that every quote is closed.") from None
    if len(statements) != 1 or statements[0] is None:
        raise RefusalError("It is not valid SQL: give one expression.")
    if statements[0].find(exp.AggFunc, exp.Window, exp.Query):
        raise RefusalError(
            "It looks at more than one row, so its result would depend on batching. "
            "Aggregates, windows and subqueries are not allowed; compute the column beforehand."
        )
    return _Reducer(functions).reduce(statements[0])


def _marked(tokens: list[Token], functions: Collection[str]) -> list[Token]:
    for i, token in enumerate(tokens[:-1]):
        name = token.text.lower()
        if tokens[i + 1].token_type != TokenType.L_PAREN or token.token_type == TokenType.STRING:
            continue
        if name == "extract" and i + 3 < len(tokens) and tokens[i + 3].token_type == TokenType.FROM:
            name, tokens[i + 2].token_type, tokens[i + 3].token_type = "date_part", TokenType.STRING, TokenType.COMMA
        if name.isidentifier() and name not in _OWN_SYNTAX and (name in functions or name in _ELSEWHERE):
            token.token_type, token.text = TokenType.VAR, _MARK + name
    return tokens


class _Reducer:
    def __init__(self, functions: Collection[str]) -> None:
        self._functions = functions

    def reduce(self, node: Any) -> Node:
        if isinstance(node, _CONDITIONS) and not isinstance(node, exp.Not | exp.Escape):
            _require_grouping(node)
        joins = isinstance(node, exp.DPipe | exp.BitwiseAnd | exp.BitwiseOr)
        if joins and any(isinstance(side.unnest(), _CONDITIONS) for side in (node.this, node.expression)):
            raise RefusalError(_IN_WORDS)
        if type(node) in _OPERATORS and not node.args.get("flag"):
            return _negated_if(node, self._call(_OPERATORS[type(node)], node.this, node.expression))
        return self._leaf(node) or self._condition(node) or self._function(node) or self._refuse(node)

    def _call(self, name: str, *arguments: Any) -> Call:
        given = (argument for argument in arguments if argument is not None)
        return Call(name, tuple(a if isinstance(a, Node) else self.reduce(a) for a in given))

    def _leaf(self, node: Any) -> Node | None:
        match node:
            case exp.Paren():
                return self.reduce(node.this)
            case exp.Column() | exp.Dot() if all(isinstance(part, exp.Identifier) for part in node.parts):
                return Column(".".join(part.name for part in node.parts))
            case exp.Literal():
                return Literal(node.this if node.is_string else _number(node.this))
            case exp.Boolean():
                return Literal(node.this)
            case exp.Null():
                return Literal(None)
        return None

    def _condition(self, node: Any) -> Node | None:
        match node:
            case exp.And() | exp.Or():
                return self._call(node.key.upper(), *node.flatten(unnest=False))
            case exp.Not():
                return self._call("NOT", node.this)
            case exp.Is() if isinstance(node.expression, exp.Null):
                return _negated_if(node, self._call("IS NULL", node.this))
            case exp.Is() if isinstance(node.expression, exp.Boolean):
                return _negated_if(node, self._call("IS", node.this, node.expression))
            case exp.In() if node.expressions:
                return self._call("IN", node.this, *node.expressions)
            case exp.Between() if not node.args.get("symmetric"):
                return self._call("BETWEEN", node.this, node.args["low"], node.args["high"])
            case exp.Escape(this=exp.Like() | exp.ILike() as like):
                _require_grouping(like)
                return _negated_if(like, self._call(like.key.upper(), like.this, like.expression, node.expression))
            case exp.Case():
                branches = []
                for branch in node.args["ifs"]:
                    condition = self._call("=", node.this, branch.this) if node.this else branch.this
                    branches += [condition, branch.args["true"]]
                return self._call("CASE", *branches, node.args.get("default") or Literal(None))
        return None

    def _function(self, node: Any) -> Node | None:
        match node:
            case exp.Anonymous() if (name := node.name.removeprefix(_MARK)) in self._functions:
                return self._call(name, *node.expressions)
            case exp.Neg():
                return self._call("NEGATE", node.this)
            case exp.Cast():
                sizes = [parameter.this for parameter in node.to.expressions]
                name = "TRY_CAST" if isinstance(node, exp.TryCast) else "CAST"
                return self._call(name, node.this, Literal(node.to.this.name), *sizes)
            case exp.Interval() if node.this and not isinstance(node.unit, exp.IntervalSpan):
                return self._call("INTERVAL", node.this, Literal(node.unit.name) if node.unit else None)
            case exp.Bracket(expressions=[exp.Literal() | exp.Neg() as index]):
                return self._call("[]", node.this, index)
            case exp.AtTimeZone():
                return self._call("timezone", node.args["zone"], node.this)
            case exp.Substring():
                return self._call("substring", node.this, node.args.get("start") or Literal(1), node.args.get("length"))
            case exp.StrPosition() if not node.args.get("position"):
                return self._call("strpos", node.this, node.args["substr"])
            case exp.StartsWith() if not isinstance(node.expression, exp.DPipe):  # DuckDB would join text last
                return self._call("starts_with", node.this, node.expression)
            case exp.Trim():
                name = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(node.args.get("position", ""), "trim")
                return self._call(name, node.this, node.expression)
        return None

    def _refuse(self, node: Any) -> Node:
        if isinstance(node, exp.BitwiseNot | exp.ArrayOverlaps):
            raise RefusalError(_IN_WORDS)
        if isinstance(node, exp.CurrentDate | exp.CurrentTimestamp) or node.name.lower() == "now":
            raise RefusalError("Its result would depend on when each row is read. Write the time itself.")
        if isinstance(node, exp.Alias):
            raise RefusalError(f"It is not valid SQL near {node.alias!r}. A name with spaces goes in double quotes.")
        written = node.sql("duckdb", normalize_functions="lower", unsupported_level=sqlglot.ErrorLevel.IGNORE)
        advice = ""
        if isinstance(node, exp.Anonymous):
            name = node.name.removeprefix(_MARK).lower()
            written = f"{name.upper()}()"
            advice = f" Write {_ELSEWHERE[name]}." if name in _ELSEWHERE else suggestion(name, self._functions)
        advice = advice or " docs/sql.md lists what is."
        raise RefusalError(f"{written.replace(_MARK, '')} is not supported.{advice}")


def _require_grouping(condition: Any) -> None:
    """Dialects disagree on how bare conditions nest, and `1 < h < 5` never means what it seems to."""
    operands = [condition.args.get(name) for name in ("this", "expression", "low", "high")]
    if any(isinstance(operand, _CONDITIONS) for operand in operands):
        raise RefusalError(
            "Comparisons cannot be chained, or joined by & or |. Join them with AND or OR, as in 1 < h AND h < 5, "
            "or put the inner one in parentheses."
        )


def _negated_if(node: Any, call: Call) -> Call:
    return Call("NOT", (call,)) if node.args.get("negate") else call


def _number(text: str) -> int | float | Decimal:
    """As in DuckDB, 0.1 is exact, and 1e-1 is a float."""
    try:
        if "e" in text.lower() or len(text.replace(".", "")) > _MOST_DIGITS:
            return float(text)
        return Decimal(text) if "." in text else int(text)
    except ValueError, ArithmeticError:
        raise RefusalError(f"It is not valid SQL: {text} is not a number.") from None
