"""Averages over the sample with one column set to each of its values, and their differences."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..intake.columns import Column
from ..intake.errors import few
from ..intake.table import Table
from ..numerics.arrays import Floats
from ..numerics.uncertainty import Uncertainty
from .estimates import Prediction, crossed
from .report import MAX_GROUPS

Average = Callable[[Mapping[str, Column]], tuple[Floats, Floats]]


def standardized(
    average: Average,
    table: Table,
    names: Sequence[str],
    setting: tuple[str | None, Sequence[Any] | None, Any],
    points: pd.Index,
    link: str,
    spread: Uncertainty,
) -> Prediction:
    """Contrast the (column, values, reference) of `setting`, where `table` holds the subjects' covariates `names`.

    `average` takes columns to replace, and returns a mean and a gradient for each of `points`.
    """
    column, values, reference = setting

    def at(value: Any) -> tuple[Floats, Floats]:
        one = Table.read(pd.DataFrame({column: [value]}), [column], [column]).complete([column], "raise")
        return average(one.take(np.zeros(len(table), int)).columns)

    if column is None:
        if values is not None or reference is not None:
            raise ValueError("values= and reference= need the column that they belong to.")
        found, index = [average({})], points
    else:
        if column not in names:
            raise ValueError(f"The model does not use a column {column!r}. It uses {few(names, 12) or 'none'}.")
        chosen = table.labels(column)[1] if values is None else list(values)
        if values is None and len(chosen) > MAX_GROUPS:
            raise ValueError(f"{column!r} takes {len(chosen):,} values. Name the ones to compare in values=.")
        if not (values := [value for value in chosen if value != reference]):
            raise ValueError("values must hold something other than the reference.")
        found, index = [at(value) for value in values], pd.Index(values, name=column)
        index = index if points.name is None else crossed(index, points)
    base = (0.0, 0.0) if reference is None else at(reference)
    means, gradients = (np.concatenate([pair[i] - base[i] for pair in found]) for i in (0, 1))
    return Prediction.of(means, spread.along(gradients).se, index, link if reference is None else "identity")
