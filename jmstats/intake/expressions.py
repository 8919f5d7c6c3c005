"""The Python expressions inside formulas: what their names mean, and their values on a table."""

import ast
import builtins
import contextlib
import pickle
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import patsy
import patsy.builtins
from pandas.api import types

from ..numerics.arrays import Floats
from . import habits
from .columns import as_categorical, label
from .errors import DataError, few, no_such_column
from .syntax import expression, factor_codes, named, parse, split_formula
from .table import Table, unboxed
from .transforms import STATEFUL, State, from_patsy

OUTCOMES = ("Surv", "Interval")


@dataclass(frozen=True)
class Factor:
    """What ``C(values, contrast, levels)`` evaluates to."""

    values: Any
    contrast: Any = None
    levels: Any = None


def _factor(data: Any, contrast: Any = None, levels: Any = None) -> Factor:
    inner = data if isinstance(data, Factor) else Factor(data)
    return Factor(
        inner.values, inner.contrast if contrast is None else contrast, inner.levels if levels is None else levels
    )


_PROVIDED: dict[str, Any] = {
    **{name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    **STATEFUL,
    "np": np,
    "C": _factor,
}


@dataclass(frozen=True)
class Scope:
    """What the names in a model's formulas stood for when it was built. It is part of the format of saved results.

    Attributes
    ----------
    columns : dict
        The column behind each name that is one.
    names : dict
        Copies of the caller's own values and functions.
    dtypes : dict
        For columns whose type an expression can see: "boolean", "integer", or a categorical's ``labels`` and whether
        they are ``ordered``. New data are given the same type, so that a row means the same alone as in a batch.
    may_be_missing : list
        The columns whose missing values an expression deals with, as ``x.fillna(0)`` does.
    """

    columns: dict[str, str]
    names: dict[str, Any]
    dtypes: dict[str, Any] = field(default_factory=dict)
    may_be_missing: list[str] = field(default_factory=list)

    @classmethod
    def capture(
        cls,
        formulas: Iterable[str],
        frames: dict[str, pd.DataFrame],
        namespace: Mapping[str, Any],
        options: Collection[str] = (),
    ) -> tuple["Scope", dict[str, pd.DataFrame]]:
        """Resolve every name. A caller's array with a value for each row joins the returned frames as a column.

        `options` are those that the estimator has, for advice.
        """
        frames, scope, terms = dict(frames), cls({}, {}), []
        for formula in formulas:
            outcome, codes = split_formula(formula)[0], factor_codes(formula)
            habits.refuse_random_terms(formula, codes, list(frames.values()), options)
            for code in filter(None, (outcome, *codes)):
                habits.refuse_caret(code)
                scope._capture_functions(code, namespace, options)
                scope._capture_values(code, frames, namespace)
                scope._capture_dtypes(code, frames)
            terms += codes
        needed = {name for code in terms for name in set(expression(code).values) - expression(code).may_be_missing}
        spared = {name for code in terms for name in expression(code).values} - needed
        scope.may_be_missing.extend(column for name, column in scope.columns.items() if name in spared)
        return scope, frames

    def _capture_functions(self, code: str, namespace: Mapping[str, Any], options: Collection[str]) -> None:
        for name in expression(code).calls:
            function = namespace.get(name)
            if callable(function) and name not in OUTCOMES and function is not getattr(patsy.builtins, name, None):
                self._keep(name, function)
            elif name not in (*_PROVIDED, *OUTCOMES) and not hasattr(builtins, name):
                remedy = habits.remedy_for_function(name, options)
                raise ValueError(f"{code!r} calls {name}(), which is not defined. {remedy}".strip())

    def _capture_values(self, code: str, frames: dict[str, pd.DataFrame], namespace: Mapping[str, Any]) -> None:
        # Python normalises identifiers, so a column is also known by its normalised name.
        known = {unicodedata.normalize("NFKC", str(c)): c for frame in frames.values() for c in frame.columns}
        found, bare = expression(code), named(parse(code)) is not None
        for i, name in enumerate(found.values):
            value, lookup = namespace.get(name), name in found.lookups
            rows = np.array(value) if isinstance(value, list) and (bare or i in found.by_label) else value
            owner = next((key for key, frame in frames.items() if _is_column(rows, frame)), None)
            if (column := known.get(unicodedata.normalize("NFKC", name))) is not None:
                self.columns[name] = column
            elif owner is not None and not lookup:
                frames[owner] = frames[owner].assign(**{name: rows})
                self.columns[name] = name
            elif name in namespace and not bare and (lookup or not isinstance(value, pd.Series | pd.DataFrame)):
                self._keep(name, value)
            elif isinstance(value, pd.DataFrame) and not bare:
                raise ValueError(
                    f"{code!r} reads the frame {name!r}, which new data could not replace. Name a column by itself, "
                    "and compute a constant such as a median before the formula."
                )
            elif bare or not (name in _PROVIDED or _is_builtin(name, lookup)):
                raise no_such_column(name, known.values())

    def _keep(self, name: str, value: Any) -> None:
        """Keep a copy of the caller's value, or of its function with all that the function refers to."""
        if name not in self.names and value is not _PROVIDED.get(name, self):
            self.names[name] = value
            # What holds a lock or an open file cannot be copied, and is used as it is.
            with contextlib.suppress(TypeError, NotImplementedError, pickle.PicklingError):
                self.names[name] = pickle.loads(cloudpickle.dumps(value))

    def _capture_dtypes(self, code: str, frames: dict[str, pd.DataFrame]) -> None:
        found = expression(code)
        for i, name in enumerate(found.values if self.column(code) is None else ()):
            if name not in self.columns or i in found.by_label:
                continue
            column = self.columns[name]
            values = next(frame[column] for frame in frames.values() if column in frame.columns)
            if isinstance(values, pd.DataFrame):
                continue  # a repeated column is refused when the table is read
            if (own := as_categorical(values)) is not None:
                labels = list(dict.fromkeys(map(label, own.categories)))
                self.dtypes[column] = {"labels": labels, "ordered": bool(own.ordered)}
            elif types.is_bool_dtype(values.dtype) or types.is_integer_dtype(values.dtype):
                self.dtypes[column] = "boolean" if types.is_bool_dtype(values.dtype) else "integer"

    def used(self, codes: Iterable[str]) -> list[str]:
        """Return the columns that some expressions read."""
        names = (name for code in codes for name in expression(code).values)
        return list(dict.fromkeys(self.columns[name] for name in names if name in self.columns))

    def required(self, columns: Iterable[str]) -> list[str]:
        """Return those of some columns that a row cannot do without."""
        return [column for column in columns if column not in self.may_be_missing]

    def labels(self, codes: Iterable[str]) -> set[str]:
        """Return the columns that some expressions treat as labels, as ``C()`` and a comparison with text do."""
        found = map(expression, codes)
        return {self.columns[name] for f in found for name in f.labels | f.compared if name in self.columns}

    def compared(self, code: str) -> set[str]:
        """Return the columns that an expression compares with text."""
        return {self.columns[name] for name in expression(code).compared if name in self.columns}

    def column(self, code: str) -> str | None:
        """Return the column that an expression is, if it is nothing more."""
        return self.columns.get(named(parse(code)) or "")

    def constants(self, code: str, kind: Any = int | float) -> list[Any]:
        """Return the numbers, or values of another `kind`, that an expression mentions directly or by name."""
        values = [node.value for node in ast.walk(parse(code)) if isinstance(node, ast.Constant)]
        values += [self.names.get(name) for name in expression(code).values]
        flat = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
        return [value for value in flat if isinstance(value, kind)]

    def evaluate(
        self, code: str, table: Table, states: dict[int, State] | None = None, weights: Floats | None = None
    ) -> Any:
        """Evaluate an expression. Stateful transforms learn into `states` on first use, and then reuse them."""
        if (column := self.column(code)) is not None:
            return unboxed(table.columns[column])
        found, names = expression(code), {}
        for i, name in enumerate(found.calls):
            function: Callable[..., Any] = self._lookup(name)
            foreign = getattr(function, "__patsy_stateful_transform__", None)
            if foreign or function is STATEFUL.get(name):
                state = {} if states is None else states.setdefault(i, {})
                counts = np.ones(len(table)) if weights is None and not state else weights
                function = partial(from_patsy(foreign) if foreign else function, state, counts)
            names[f"call{i}"] = function
        # Powers of integers would overflow in silence, so they are floats unless the expression needs integers.
        for integers in (False, True):
            for i, name in enumerate(found.values):
                names[f"value{i}"] = self._value(name, table, i in found.by_label, integers or i in found.converted)
            try:
                with np.errstate(all="ignore"):
                    return eval(found.compiled, names)
            except (TypeError, ValueError, AttributeError, ArithmeticError, LookupError) as error:
                failure = error
        raise DataError(f"Cannot evaluate {code!r} on the columns {self.used([code])}: {failure}") from failure

    def _lookup(self, name: str) -> Any:
        return self.names[name] if name in self.names else _PROVIDED.get(name, getattr(builtins, name, None))

    def _value(self, name: str, table: Table, by_label: bool, integers: bool) -> Any:
        """Return a value, or a column with the type that it had when the model was built."""
        if name not in self.columns:
            return self._lookup(name)
        column = self.columns[name]
        values, dtype = unboxed(table.columns[column]), self.dtypes.get(column)
        if by_label:
            return pd.Series(values, copy=False)
        if isinstance(dtype, dict):
            return pd.Series(_with_categories(table, column, dtype["labels"], dtype["ordered"]))
        if isinstance(values, pd.Categorical):
            plain = pd.Series(values.categories.tolist()).reindex(values.codes).reset_index(drop=True)
            if not types.is_numeric_dtype(plain):
                return plain
            values = plain.to_numpy()
        if dtype == "boolean" and np.isin(values, (0, 1)).all():
            return pd.Series(values.astype(bool))
        if values.dtype == bool and dtype is None:
            return pd.Series(values, copy=False)
        whole = integers and (dtype == "integer" or values.dtype.kind == "i") and (values % 1 == 0).all()
        return pd.Series(values.astype(np.int64 if whole else float, copy=False), copy=False)


def caller_namespace(eval_env: int | patsy.EvalEnvironment | Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the names visible where the calling function was called, or as `eval_env` says."""
    if isinstance(eval_env, Mapping):
        return eval_env
    return {} if eval_env == -1 else patsy.EvalEnvironment.capture(eval_env, reference=2).namespace


def _with_categories(table: Table, column: str, labels: list[Any], ordered: bool) -> pd.Categorical:
    codes, found = table.labels(column)
    place = {name: i for i, name in enumerate(labels)}
    recoded = np.array([*(place.get(name, -2) for name in found), -1])[codes]
    new = few(name for name in found if name not in place)
    table.refuse(recoded == -2, f"{column!r} has the new level {new}", f"The model knows {few(labels, 12)}.")
    return pd.Categorical.from_codes(recoded, pd.Index(labels, tupleize_cols=False), ordered)


def _is_builtin(name: str, as_function: bool) -> bool:
    return name in ("int", "float", "bool", "str") or (as_function and hasattr(builtins, name))


def _is_column(value: Any, frame: pd.DataFrame) -> bool:
    if not isinstance(value, np.ndarray | pd.Series) or value.shape != (len(frame),):
        return False
    # A Series by id can happen to have the labels of a frame's rows.
    return isinstance(value, np.ndarray) or (value.index.equals(frame.index) and value.index.names == frame.index.names)
