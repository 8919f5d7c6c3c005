"""Write simulated outcomes back into columns, so that the same formulas read them again."""

import ast
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..numerics.arrays import Floats
from .columns import Column, label
from .expressions import Scope
from .outcomes import Events, Outcome
from .syntax import named, parse
from .table import Table, factorize

_UNDO: dict[str, Callable[[Floats], Floats]] = {
    "I": lambda y: y,
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda y: 10.0**y,
    "log1p": np.expm1,
    "sqrt": np.square,
    "exp": np.log,
}
# Each takes the result and the constant, for a constant on the right and for one on the left.
_UNDO_OPERATOR: dict[type, tuple[Callable[[Any, Any], Any], ...]] = {
    ast.Add: (np.subtract, np.subtract),
    ast.Sub: (np.add, lambda y, c: c - y),
    ast.Mult: (np.divide, np.divide),
    ast.Div: (np.multiply, lambda y, c: c / y),
    ast.Pow: (lambda y, c: y ** (1 / c), lambda y, c: np.log(y) / np.log(c)),
}


def write_back(scope: Scope, table: Table, wanted: Mapping[str, Any]) -> Table:
    """Set columns so that each expression in `wanted` evaluates to its values, or refuse."""
    source = table
    for code, values in wanted.items():
        with np.errstate(all="ignore"):
            table = table.assign(_solve(parse(code), values, scope, source))
    for code, values in wanted.items():
        if isinstance(values, np.ndarray) and not np.allclose(
            np.asarray(scope.evaluate(code, table), float), values, atol=1e-9, equal_nan=True
        ):
            raise ValueError(
                f"Simulated values of {code!r} cannot be written back into {scope.used([code])}. "
                "It has no inverse, or none for some values, as a square root has none below 0. "
                "Compute it as a column of its own, and name that column in the formula."
            )
    return table


def write_events(outcome: Outcome, table: Table, events: Events, causes: list[Any]) -> Table:
    """Write an event for each row. ``Surv`` takes exact or censored rows, and rounds them to its resolution."""
    wanted: dict[str, Any] = {"entry": events.entry}
    if outcome.kind == "Interval":
        wanted.update(left=events.left, right=events.right)
    else:
        step = outcome.resolution
        rounded = np.round(events.left / step) * step if step else events.left
        wanted.update(time=np.where(events.observed, rounded, events.left), status=events.observed.astype(int))
        if (censored := outcome.censored) is not None:
            if causes == [None]:
                found = factorize(outcome.scope.evaluate(outcome.codes["status"], table))[1]
                causes = [label(value) for value in found if label(value) not in censored][:1] or ["event"]
            if not censored and not events.observed.all():
                raise ValueError("Simulated subjects can be censored, so censored= must name a value for it.")
            wanted["status"] = pd.Categorical.from_codes(events.cause + len(censored), [*censored, *causes])
    return write_back(outcome.scope, table, {outcome.codes[r]: v for r, v in wanted.items() if r in outcome.codes})


def _solve(node: ast.expr, values: Any, scope: Scope, table: Table) -> dict[str, Column]:
    """Undo the outermost operation until a column is reached; give nothing if it cannot be undone."""

    def constant(side: ast.expr) -> Any:
        return None if scope.used([ast.unparse(side)]) else scope.evaluate(ast.unparse(side), table)

    if (name := named(node)) is not None:
        return {scope.columns[name]: values} if name in scope.columns else {}
    match node:
        case ast.Call(ast.Name(function) | ast.Attribute(attr=function), [argument]) if function in _UNDO:
            return _solve(argument, _UNDO[function](values), scope, table)
        case ast.BinOp(left, operator, right) if type(operator) in _UNDO_OPERATOR:
            for inner, other, undo in zip((left, right), (right, left), _UNDO_OPERATOR[type(operator)]):
                if (value := constant(other)) is not None:
                    return _solve(inner, undo(values, value), scope, table)
        case ast.Compare(left) if (column := scope.column(ast.unparse(left))) is not None:
            # Reuse the commonest values of the column that make the comparison false and true.
            truth = np.asarray(scope.evaluate(ast.unparse(node), table), bool)
            codes = factorize(table.columns[column])[0]
            if truth.any() and not truth.all():
                rows = [(codes == np.bincount(codes[side]).argmax()).argmax() for side in (~truth, truth)]
                return {column: table.columns[column][np.array(rows)[np.asarray(values, int)]]}
    return {}
