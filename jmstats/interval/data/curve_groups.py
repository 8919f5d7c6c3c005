"""The groups that each have a nonparametric curve: the combinations of the values on the right of a formula."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...intake.columns import clean, label
from ...intake.errors import DataError
from ...intake.expressions import Factor, Scope
from ...intake.syntax import factor_codes
from ...intake.table import Table, factorize, subdivide
from ...numerics.arrays import Floats, Ints, Mask, first_rows, run_starts
from ...numerics.step_model import PRODUCT_LIMIT, StepModel

MAX_CURVES = 250


@dataclass(frozen=True)
class CurveRows:
    """The rows of Turnbull's estimate, in order of subject. The fields are part of a pickled `TurnbullResults`.

    Attributes
    ----------
    entry, left, right, weights, subject, group : (rows,)
    is_sampled : bool
        Whether the weights are sampling weights.
    """

    entry: Floats
    left: Floats
    right: Floats
    weights: Floats
    subject: Ints
    group: Ints
    is_sampled: bool

    @property
    def subject_weights(self) -> Floats:
        """The weights, (subjects,)."""
        return self.weights[run_starts(self.subject)]

    def model(self, curve: Ints) -> StepModel:
        """State the likelihood, given the number of each row's curve."""
        return StepModel.of(PRODUCT_LIMIT, self.entry, self.left, self.right, self.weights, curve)

    def at_risk(self, start: float, times: Floats) -> Floats:
        """Count each group's subjects who are known to be at risk both just after a start and at later times.

        The result is (groups, times), and is the lesser of the two counts. Sampling weights give an effective number.
        """
        return np.minimum(
            self._count(self.entry <= start, self.left > start)[:, None],
            np.transpose([self._count(self.entry < time, self.left >= time) for time in times]),
        )

    def _count(self, has_entered: Mask, is_free: Mask) -> Floats:
        weights = self.weights * (has_entered & is_free)
        total = np.bincount(self.group, weights)
        return total**2 / np.bincount(self.group, weights**2).clip(1e-300) if self.is_sampled else total

    def counts(self, group: Ints) -> Ints:
        """Count the subjects in each group. One with start-stop rows may be in several."""
        by_group = np.argsort(group.astype(np.int16), kind="stable")
        first = by_group[run_starts(self.subject[by_group]) | run_starts(group[by_group])]
        return np.bincount(group[first], None if self.is_sampled else self.weights[first]).astype(int)


def curve_groups(formula: str, scope: Scope, table: Table) -> tuple[Ints, pd.Index]:
    """Return the number of each row's group, and the groups' labels, with a level for each factor."""
    group = np.zeros(len(table), int)
    factors = []
    for code in factor_codes(formula):
        level, labels = _levels(code, scope, table)
        factors.append((level, labels))
        group = subdivide(group, level, len(labels))
        if group.max() >= MAX_CURVES:
            raise DataError(f"{code!r} makes more than {MAX_CURVES} curves, which is the limit. Cut it into groups.")
    if not factors:
        return group, pd.Index(["all"])
    first = first_rows(group, group.max() + 1)
    by_factor = [labels[level[first]] for level, labels in factors]
    return group, by_factor[0] if len(by_factor) == 1 else pd.MultiIndex.from_arrays(by_factor)


def within_strata(group: Ints, labels: pd.Index, stratum: Ints) -> tuple[Ints, pd.Index]:
    """Merge the groups of some rows over any factor that is constant within their strata, if another is not."""
    if not isinstance(labels, pd.MultiIndex):
        return group, labels
    a_row = first_rows(stratum, stratum.max() + 1)[stratum]
    constant = [level for level, codes in enumerate(labels.codes) if (codes[group] == codes[group[a_row]]).all()]
    if len(constant) in (0, labels.nlevels):
        return group, labels
    others = labels.droplevel(constant)
    merged = others.unique()
    return merged.get_indexer(others)[group], merged


def _levels(code: str, scope: Scope, table: Table) -> tuple[Ints, pd.Index]:
    """Return the number of each row's level of one factor, and the levels."""
    evaluated = scope.evaluate(code, table)
    values = evaluated.values if isinstance(evaluated, Factor) else evaluated
    if np.shape(values) != (len(table),):
        raise DataError(f"{code!r} does not give one value for each row, so it cannot define groups.")
    level, labels = factorize(clean(pd.Series(values), code, labels=True))
    table.refuse(level < 0, f"{code!r} is undefined", "Give every row a group.")
    return level, labels.map(label).rename(code)
