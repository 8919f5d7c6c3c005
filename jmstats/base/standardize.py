"""Averages over the sample with one column set to each of its values, and their differences."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..intake.columns import Column
from ..intake.errors import few
from ..intake.profiles import refuse_changing, set_for_all
from ..intake.table import Table
from ..numerics.arrays import Floats
from .estimates import Bounds, crossed
from .report import MAX_GROUPS

Average = Callable[[Mapping[str, Column]], tuple[Floats, Floats]]


@dataclass(frozen=True)
class Setting:
    """A `column` that takes each of `values` in turn, less its `reference`, while `covariates` are set for all."""

    column: str | None
    values: Sequence[Any] | None
    reference: Any
    covariates: Any


@dataclass(frozen=True)
class Standardized:
    """`means` by value and point, their `gradients` as rows, and how to form their intervals."""

    means: Floats
    gradients: Floats
    index: pd.Index
    link: str
    bounds: Bounds


def standardized(
    average: Average,
    table: Table,
    changing: Sequence[str],
    setting: Setting,
    points: pd.Index,
    link: str,
    bounds: Bounds,
) -> Standardized:
    """Average under a setting. `table` holds the subjects' covariates, of which some are `changing` in time.

    `average` takes columns to replace, and returns a mean and a gradient for each of `points`. Each mean lies
    within `bounds`.
    """
    column, values, reference = setting.column, setting.values, setting.reference
    names = [name for name in table.columns if name != table.groups]
    if column is not None and column not in names:
        raise ValueError(f"The model does not use a column {column!r}. It uses {few(names, 12) or 'none'}.")
    held = set_for_all(setting.covariates, names, len(table))
    if column in held:
        raise ValueError(f"{column!r} takes its values from values=, so leave it out of covariates=.")
    refuse_changing(changing, [column, *held])

    def at(value: Any) -> tuple[Floats, Floats]:
        return average(held | set_for_all({column: [value]}, names, len(table)))

    if column is None:
        if values is not None or reference is not None:
            raise ValueError("values= and reference= need the column that they belong to.")
        found, index = [average(held)], points
    else:
        if values is None and column in changing:
            raise ValueError(f"{column!r} changes over time. Name the values at which to hold it in values=.")
        chosen = table.labels(column)[1] if values is None else list(values)
        if values is None and len(chosen) > MAX_GROUPS:
            raise ValueError(f"{column!r} takes {len(chosen):,} values. Name the ones to compare in values=.")
        if not (values := [value for value in chosen if value != reference]):
            raise ValueError("values must hold something other than the reference.")
        found, index = [at(value) for value in values], pd.Index(values, name=column)
        index = index if points.name is None else crossed(index, points)
    means, gradients = map(np.array, zip(*found))
    if reference is not None:
        base, slope = at(reference)
        if (np.isinf(means) & np.isinf(base)).any():
            raise ValueError("Both means are infinite, so they have no difference. Use which='restricted_mean'.")
        means, gradients = means - base, gradients - slope
        link, bounds = "identity", (bounds[0] - bounds[1], bounds[1] - bounds[0])
    return Standardized(means, np.concatenate(gradients), index, link, bounds)
