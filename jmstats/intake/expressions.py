"""The Python expressions inside formulas: what their names mean, and their values on a table."""

import ast
import builtins
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from ..numerics.arrays import Floats
from .errors import DataError, no_such_column
from .table import Table, unboxed
from .transforms import STATEFUL, State, from_patsy

OUTCOMES = ("Surv", "Interval")


@dataclass(frozen=True)
class Factor:
    """What ``C(values, contrast, levels)`` evaluates to."""

    values: Any
    contrast: Any = None
    levels: Any = None


_PROVIDED: dict[str, Any] = {
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    **STATEFUL,
    "np": np,
    "C": Factor,
}
_FROM_R = {
    **{name: f"Use the option {name}=." for name in ("strata", "offset")},
    **{name: f"Write np.{name}()." for name in ("log", "log2", "log10", "log1p", "exp", "sqrt")},
    **dict.fromkeys(("factor", "relevel"), "Write C(x), or C(x, Treatment(reference))."),
    "cluster": "Use fit(cov_type='cluster', cov_kwds={'groups': column}).",
    "poly": "Write x + I(x ** 2), or ns(x, 2).",
    "cbind": "Write Interval(left, right).",
}


def split_formula(formula: str) -> tuple[str, str]:
    """Split a formula at its outermost ``~``; with none, it is all right-hand side."""
    if not isinstance(formula, str):
        raise TypeError(f"A formula must be a string, not {type(formula).__name__}.")
    depth, quote = 0, ""
    for i, character in enumerate(formula):
        if quote or character in "'\"":
            quote = "" if character == quote else quote or character
        elif character == "~" and depth == 0:
            return formula[:i].strip(), formula[i + 1 :].strip()
        else:
            depth += (character in "([{") - (character in ")]}")
    return "", formula.strip()


@lru_cache(maxsize=256)
def parse_terms(formula: str) -> tuple[tuple[str, ...], ...]:
    """Return the terms of a formula's right-hand side, each as its factors' code."""
    try:
        terms = patsy.ModelDesc.from_formula(split_formula(formula)[1]).rhs_termlist
    except patsy.PatsyError as error:
        raise ValueError(f"Cannot read the formula {formula!r}: {error}") from error
    return tuple(tuple(factor.code for factor in term.factors) for term in terms)


def factor_codes(formula: str) -> list[str]:
    """Return the distinct factors of a formula's right-hand side."""
    return list(dict.fromkeys(code for term in parse_terms(formula) for code in term))


def parse(code: str) -> ast.expr:
    """Parse one expression."""
    try:
        return ast.parse(code.strip(), mode="eval").body
    except SyntaxError as error:
        raise ValueError(f"Cannot read {code!r} in a formula. Write a name with spaces as Q('the name').") from error


def named(node: ast.AST) -> str | None:
    """Return the name that a node is: an identifier, or the text in ``Q("...")``."""
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
            return name
    return None


class _Rewriter(ast.NodeTransformer):
    """Turn names into look-ups, keeping functions apart from columns that happen to share their names."""

    def __init__(self) -> None:
        self.values: list[str] = []
        self.calls: list[str] = []
        self.factors: set[str | None] = set()
        self.compared: set[str | None] = set()

    def visit_Name(self, node: ast.AST) -> ast.AST:
        self.values.append(named(node) or "")
        return ast.Name(f"value{len(self.values) - 1}", ast.Load())

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if any(isinstance(side, ast.Constant) and isinstance(side.value, str) for side in node.comparators):
            self.compared.add(named(node.left))
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if named(node) is not None:
            return self.visit_Name(node)
        if not isinstance(node.func, ast.Name):
            return self.generic_visit(node)
        if node.func.id == "C" and node.args:
            self.factors.add(named(node.args[0]))
        self.calls.append(node.func.id)
        function = ast.Name(f"call{len(self.calls) - 1}", ast.Load())
        return ast.Call(function, [self.visit(a) for a in node.args], [self.visit(k) for k in node.keywords])


@lru_cache(maxsize=1024)
def _compiled(code: str) -> tuple[CodeType, _Rewriter]:
    rewriter = _Rewriter()
    tree = ast.fix_missing_locations(ast.Expression(rewriter.visit(parse(code))))
    return compile(tree, "<formula>", "eval"), rewriter


@dataclass(frozen=True)
class Scope:
    """What the names in a model's formulas stood for when it was built: `columns`, or the caller's `names`."""

    columns: dict[str, str]
    names: dict[str, Any]

    @classmethod
    def capture(
        cls, formulas: Iterable[str], frames: dict[str, pd.DataFrame], namespace: Mapping[str, Any]
    ) -> tuple["Scope", dict[str, pd.DataFrame]]:
        """Resolve every name. A caller's array with a value for each row joins the returned frames as a column."""
        frames, scope = dict(frames), cls({}, {})
        # Python normalises identifiers, so a column is also known by its normalised name.
        known = {unicodedata.normalize("NFKC", str(c)): c for frame in frames.values() for c in frame.columns}
        for code in (c for f in formulas for c in (split_formula(f)[0], *factor_codes(f)) if c):
            found = _compiled(code)[1]
            for name in found.calls:
                function = namespace.get(name)
                if callable(function) and name not in OUTCOMES and function is not getattr(patsy.builtins, name, None):
                    scope.names[name] = function
                elif name not in (*_PROVIDED, *OUTCOMES) and not hasattr(builtins, name):
                    raise ValueError(f"{code!r} calls {name}(), which is not defined. {_FROM_R.get(name, '')}".strip())
            if any(isinstance(node, ast.BitXor) for node in ast.walk(parse(code))):
                raise ValueError(f"{code!r} uses ^, which is not a power in Python. Write **.")
            for name in found.values:
                value, column = namespace.get(name), known.get(unicodedata.normalize("NFKC", name))
                owner = next((key for key, frame in frames.items() if _is_column(value, frame)), None)
                bare = named(parse(code)) is not None
                if column is not None:
                    scope.columns[name] = column
                elif owner is not None:
                    frames[owner] = frames[owner].assign(**{name: value})
                    scope.columns[name] = name
                elif name in namespace and not bare and not isinstance(value, pd.Series | pd.DataFrame):
                    scope.names[name] = value
                elif bare or not (name in _PROVIDED or name in ("int", "float", "bool", "str")):
                    raise no_such_column(name, known.values())
        return scope, frames

    def used(self, codes: Iterable[str]) -> list[str]:
        """Return the columns that some expressions read."""
        names = (name for code in codes for name in _compiled(code)[1].values)
        return list(dict.fromkeys(self.columns[name] for name in names if name in self.columns))

    def labels(self, codes: Iterable[str]) -> set[str]:
        """Return the columns that some expressions treat as labels, by ``C()`` or by comparing with text."""
        found = [_compiled(code)[1] for code in codes]
        return {self.columns[name] for f in found for name in f.factors | f.compared if name in self.columns}

    def compared(self, code: str) -> set[str]:
        """Return the columns that an expression compares with text."""
        return {self.columns[name] for name in _compiled(code)[1].compared if name in self.columns}

    def column(self, code: str) -> str | None:
        """Return the column that an expression is, if it is nothing more."""
        return self.columns.get(named(parse(code)) or "")

    def constants(self, code: str) -> list[float]:
        """Return the numbers that an expression mentions, directly or by the caller's names."""
        values = [node.value for node in ast.walk(parse(code)) if isinstance(node, ast.Constant)]
        values += [self.names.get(name) for name in _compiled(code)[1].values]
        return [float(value) for value in values if isinstance(value, int | float)]

    def evaluate(
        self, code: str, table: Table, states: dict[int, State] | None = None, weights: Floats | None = None
    ) -> Any:
        """Evaluate an expression. Stateful transforms learn into `states` on first use, and then reuse them."""
        if (column := self.column(code)) is not None:
            return unboxed(table.columns[column])
        compiled, found = _compiled(code)
        names = {f"value{i}": self._value(name, table) for i, name in enumerate(found.values)}
        for i, name in enumerate(found.calls):
            function: Callable[..., Any] = self._lookup(name)
            foreign = getattr(function, "__patsy_stateful_transform__", None)
            if foreign or function is STATEFUL.get(name):
                state = {} if states is None else states.setdefault(i, {})
                counts = np.ones(len(table)) if weights is None and not state else weights
                function = partial(from_patsy(foreign) if foreign else function, state, counts)
            names[f"call{i}"] = function
        try:
            with np.errstate(all="ignore"):
                return eval(compiled, names)
        except (TypeError, ValueError, AttributeError, ArithmeticError, LookupError) as error:
            raise DataError(f"Cannot evaluate {code!r} on the columns {self.used([code])}: {error}") from error

    def _lookup(self, name: str) -> Any:
        value = self.names.get(name)
        return _PROVIDED.get(name, getattr(builtins, name, None)) if value is None else value

    def _value(self, name: str, table: Table) -> Any:
        if name not in self.columns:
            return self._lookup(name)
        column = unboxed(table.columns[self.columns[name]])
        # Powers of large integers would overflow in silence; small ones stay fit for & and |.
        if column.dtype.kind == "i" and np.abs(column).max(initial=0) > 1:
            column = column.astype(float)
        return pd.Series(column, copy=False)


def caller_namespace(eval_env: int | patsy.EvalEnvironment | Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the names visible where the calling function was called, or as `eval_env` says."""
    if isinstance(eval_env, Mapping):
        return eval_env
    return {} if eval_env == -1 else patsy.EvalEnvironment.capture(eval_env, reference=2).namespace


def _is_column(value: Any, frame: pd.DataFrame) -> bool:
    if not isinstance(value, np.ndarray | pd.Series):
        return False
    return value.shape == (len(frame),) and (isinstance(value, np.ndarray) or value.index.equals(frame.index))
