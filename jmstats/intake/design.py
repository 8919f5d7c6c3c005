"""The right-hand side of a formula as a design matrix, learned once and kept as plain values."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import patsy
import patsy.builtins

from ..numerics.arrays import Floats, Ints, Mask
from ..numerics.scaling import Whitening, in_span, triangle
from .columns import clean, label
from .errors import DataError, few
from .expressions import Factor, Scope
from .syntax import factor_codes, parse_terms
from .table import Table, factorize

MAX_COLUMNS = 250


@dataclass(frozen=True)
class Design:
    """A right-hand side that can be evaluated on any rows.

    `record` is plain values, and part of the format of saved results: the column ``names``; the ``factors``,
    each with its transforms' ``states`` and its ``levels`` or the ``first`` column kept; the ``terms``, each a list
    of products of (factor, contrast matrix or None); and, if not all of those products are in use, the ones ``kept``.
    """

    record: dict[str, Any]
    scope: Scope

    @classmethod
    def learn(cls, formula: str, scope: Scope, table: Table, weights: Floats | None = None) -> "Design":
        """Learn levels, contrasts and transforms from rows with no missing values."""
        factors: dict[str, dict[str, Any]] = {}
        samples = {}
        for code in factor_codes(formula):
            factors[code], samples[code] = _learn_factor(code, scope, table, weights)
        design = cls._coded(formula, scope, factors, samples)
        bases = [code for code, sample in samples.items() if sample.sums_to_one]
        if not bases:
            return design
        # A basis that sums to one, as cr() does, holds a constant, which other terms may already give.
        firsts = {code: design._first_columns(code) for code in bases}
        redundant = _redundant(design.matrix(table), np.logical_or.reduce(list(firsts.values())))
        if whole := [code for code in bases if redundant[firsts[code]].all()]:
            for code in whole:
                factors[code]["first"], samples[code] = 1, _Sample.numeric(code, samples[code].width - 1)
            design = cls._coded(formula, scope, factors, samples)
            redundant = redundant[~np.logical_or.reduce([firsts[code] for code in whole])]
        return design._keeping(~redundant) if redundant.any() else design

    @classmethod
    def _coded(
        cls, formula: str, scope: Scope, factors: dict[str, dict[str, Any]], samples: dict[str, "_Sample"]
    ) -> "Design":
        """Let patsy choose the contrasts, the order of the terms and the names of the columns."""
        terms = parse_terms(formula)
        widths = {code: sample.width for code, sample in samples.items()}
        if (size := sum(prod(widths[code] for code in term) for term in terms)) > MAX_COLUMNS:
            widest = max(widths, key=lambda code: widths[code])
            raise DataError(
                f"The formula {formula!r} needs about {size:,} columns, and the limit is {MAX_COLUMNS}. {widest!r} has "
                f"{widths[widest]:,} levels or columns: if it is an id or a measurement, do not use it as a factor."
            )
        described = [patsy.Term([samples[code] for code in term]) for term in terms]
        info = patsy.design_matrix_builders([described], lambda: iter([None]), patsy.EvalEnvironment([]))[0]
        coded = {
            term.name(): [
                [
                    (f.name(), part.contrast_matrices[f].matrix if f in part.contrast_matrices else None)
                    for f in part.factors
                ]
                for part in parts
            ]
            for term, parts in info.term_codings.items()
        }
        sizes = {name: where.stop - where.start for name, where in info.term_name_slices.items()}
        return cls({"names": list(info.column_names), "factors": factors, "terms": coded, "sizes": sizes}, scope)

    def _first_columns(self, code: str) -> Mask:
        """Mark the columns that are products with the first column of a numeric factor."""
        return np.array([f":{code}[0]:" in f":{name}:" for name in self.names])

    def _keeping(self, kept: Mask) -> "Design":
        names = [name for name, keep in zip(self.names, kept) if keep]
        sizes = dict(Counter(term for term, keep in zip(self.terms, kept) if keep))
        return Design(self.record | {"names": names, "sizes": sizes, "kept": kept}, self.scope)

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return list(self.record["names"])

    @property
    def terms(self) -> list[str]:
        """The term that each column belongs to."""
        return [term for term, size in self.record["sizes"].items() for _ in range(size)]

    @property
    def columns(self) -> list[str]:
        """The columns of the data that it reads."""
        return self.scope.used(self.record["factors"])

    @property
    def label_columns(self) -> set[str]:
        """The columns of the data that it reads as labels."""
        factors = self.record["factors"]
        bare = {self.scope.column(code) for code, factor in factors.items() if "levels" in factor}
        return self.scope.labels(factors) | {column for column in bare if column is not None}

    def breaks(self, column: str) -> Floats:
        """Return the values of a column at which the design may not be smooth: knots and thresholds."""
        found: list[float] = []
        for code, factor in self.record["factors"].items():
            if column in self.scope.used([code]):
                found += [knot for state in factor["states"].values() for knot in state.get("knots", ())]
                if any(word in code for word in ("<", ">", "max", "min", "abs", "clip", "cut", "digitize")):
                    found += self.scope.constants(code)
        return np.unique(found)

    def matrix(self, table: Table) -> Floats:
        """Evaluate the design, refusing new levels and values that are not finite."""
        values = {code: self._values(code, factor, table) for code, factor in self.record["factors"].items()}
        kept = self.record.get("kept")
        out, filled = np.empty((len(self.record["names"] if kept is None else kept), len(table))), 0
        for parts in self.record["terms"].values():
            for part in parts:
                block = np.ones((1, 1))
                for i, (code, contrast) in enumerate(part):
                    rows = values[code] if contrast is None else contrast.T[:, values[code]]
                    block = (rows[:, None] * block).reshape(len(rows) * len(block), len(table)) if i else rows
                out[filled : filled + len(block)] = block
                filled += len(block)
        return (out if kept is None else out[kept]).T

    def _values(self, code: str, factor: dict[str, Any], table: Table) -> Floats | Ints:
        for column, seen in factor.get("compared", {}).items():
            codes, found = table.labels(column)
            new = [name for name in found if name not in seen]
            unseen = np.array([*(name in new for name in found), False])[codes]
            table.refuse(unseen, f"{column!r} has the new level {few(new)}", f"The model knows {few(seen, 12)}.")
        value, is_factor = _evaluate(code, self.scope, table, factor["states"], None)
        if "levels" not in factor:
            if is_factor and not (isinstance(value.values, np.ndarray) and value.values.dtype == bool):
                raise DataError(f"{code!r} was a number when the model was built, and is now a label. Give numbers.")
            return _finite(code, value.values, table)[factor["first"] :]
        codes, distinct = factorize(value.values)
        known = {level: i for i, level in enumerate(factor["levels"])}
        lookup = np.array([*(known.get(_level(v), -1) for v in distinct), -1])
        if (unknown := lookup[codes] < 0).any():
            level = few(distinct[lookup[:-1] < 0]) or "a missing value"
            table.refuse(unknown, f"{code!r} has the new level {level}", f"The model knows {few(known, 12)}.")
        return lookup[codes]


def refuse_collinear(whitening: Whitening, names: list[str], part: str) -> None:
    """Name the columns of a design that cannot be told apart."""
    if not whitening.collinear:
        return
    *others, last = (names[j] for j in whitening.collinear)
    cause = f"a combination of {few(others, 8)}" if others and others != ["Intercept"] else "the same in every row"
    raise DataError(f"Columns of {part} are collinear: {last!r} is {cause}. Drop it, or add rows in which it differs.")


class _Sample:
    """A stand-in factor from which patsy chooses contrasts and names, without seeing the rows."""

    origin = None

    def __init__(self, code: str, value: Any, width: int, sums_to_one: bool = False) -> None:
        self.code, self.value, self.width, self.sums_to_one = code, value, width, sums_to_one

    @classmethod
    def numeric(cls, code: str, width: int, sums_to_one: bool = False) -> "_Sample":
        return cls(code, np.zeros((1, width)), width, sums_to_one)

    def name(self) -> str:
        return self.code

    def memorize_passes_needed(self, state: object, environment: object) -> int:
        return 0

    def eval(self, state: object, data: object) -> Any:
        return self.value


def compared_labels(learned: Any) -> Iterator[tuple[str, list[Any]]]:
    """Give each column that some design among nested records compares with text, with the labels that it kept."""
    if isinstance(learned, dict) and "states" in learned and "compared" in learned:
        yield from learned["compared"].items()
    elif isinstance(learned, dict | list):
        for part in learned.values() if isinstance(learned, dict) else learned:
            yield from compared_labels(part)


def _redundant(matrix: Floats, optional: Mask) -> Mask:
    """Mark the `optional` columns that add nothing to the others. Later ones are kept in preference."""
    matrix, kept = triangle(matrix), ~optional
    for j in np.flatnonzero(optional)[::-1]:
        kept[j] = not in_span(matrix[:, kept], matrix[:, [j]])
    return ~kept


def _level(value: Any) -> Any:
    value = label(value)
    return value if isinstance(value, str | int | float) else str(value)


def _evaluate(code: str, scope: Scope, table: Table, states: Any, weights: Floats | None) -> tuple[Factor, bool]:
    """Evaluate a factor to a cleaned column or a matrix, and tell whether it is categorical."""
    value = scope.evaluate(code, table, states, weights)
    factor = value if isinstance(value, Factor) else Factor(value)
    values = factor.values
    if np.ndim(values) not in (1, 2) or len(values) != len(table):
        raise DataError(f"{code!r} does not give a value for each row. Build it from columns of the data.")
    plain = isinstance(values, np.ndarray) and values.dtype.kind in "fib"
    if np.ndim(values) == 2:
        values = np.asarray(values, float)
    elif not plain and scope.column(code) is None:
        values = pd.Series(values)
        # Text that an expression makes is meant as labels, even if it is digits.
        values = clean(values, code, labels=isinstance(value, Factor) or pd.api.types.is_string_dtype(values))
    categorical = isinstance(value, Factor) or isinstance(values, pd.Categorical) or values.dtype == bool
    return Factor(values, factor.contrast, factor.levels), categorical


def _finite(code: str, values: Floats, table: Table) -> Floats:
    rows = np.atleast_2d(np.asarray(values, float).T)
    if not np.isfinite(rows).all():
        remedy = (
            "Correct those values or leave the rows out. The log of 0 is infinite, and of a negative number undefined."
        )
        table.refuse(~np.isfinite(rows).all(axis=0), f"{code!r} is not finite", remedy)
    return rows


def _learn_factor(code: str, scope: Scope, table: Table, weights: Floats | None) -> tuple[dict[str, Any], _Sample]:
    record: dict[str, Any] = {"states": {}}
    if scope.column(code) is None:
        for column in scope.used([code]):
            if table.columns[column].dtype.kind == "f":
                table.numbers(column)
    factor, categorical = _evaluate(code, scope, table, record["states"], weights)
    if not categorical:
        rows = _finite(code, factor.values, table)
    if scope.column(code) is None:
        refuse_row_dependence(code, scope, table, record["states"], factor.values)
        # A comparison such as I(sex == "f") would take any new spelling for the other group.
        record["compared"] = {column: table.labels(column)[1] for column in scope.compared(code)}
    if categorical:
        boolean = isinstance(factor.values, np.ndarray) and factor.values.dtype == bool
        found = [False, True] if boolean else factorize(factor.values)[1]
        levels = record["levels"] = [_level(v) for v in (found if factor.levels is None else factor.levels)]
        return record, _Sample(code, patsy.builtins.C(levels[:1], factor.contrast, levels), len(levels))
    record["first"] = 0
    return record, _Sample.numeric(code, len(rows), len(rows) > 1 and np.allclose(rows.sum(axis=0), 1))


def refuse_row_dependence(code: str, scope: Scope, table: Table, states: Any, values: Any) -> None:
    """Refuse a term such as ``I(t - t.mean())``, which would mean something else on new rows."""
    extremes = set()
    for column in (values, *(table.columns[name] for name in scope.used([code]))):
        raw = column.codes if isinstance(column, pd.Categorical) else np.reshape(column, (len(table), -1))[:, 0]
        extremes |= {int(raw.argmin()), int(raw.argmax())}
    for row in extremes:
        try:
            alone = np.asarray(_evaluate(code, scope, table.take(np.array([row])), states, None)[0].values)
            whole = np.asarray(values[row : row + 1])
            same = alone.shape == whole.shape and (
                np.allclose(alone, whole, 1e-9, 1e-12) if whole.dtype.kind == "f" else (alone == whole).all()
            )
        except DataError:
            same = False
        if not same:
            raise DataError(
                f"The value of {code!r} in one row depends on the other rows, so it would change at prediction. "
                "Use center(), standardize() or C(), which remember, or compute a column beforehand."
            )
