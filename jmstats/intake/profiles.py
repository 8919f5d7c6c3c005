"""Covariates that the caller sets, for a prediction or for standardisation."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from .columns import Column
from .errors import DataError, few
from .table import Table, as_frame


def is_profile(new: Any) -> bool:
    """Tell whether covariates were typed by name, as a dict or a Series. A frame may hold any other columns."""
    return isinstance(new, Mapping | pd.Series)


def refuse_unknown_names(given: Iterable[Any], known: Collection[Any], row_marks: Collection[Any] = ()) -> None:
    """Refuse a profile that sets what the model lacks.

    With one of `row_marks`, such as the outcome or the id, it is a row of data, whose other columns are ignored.
    """
    given = list(given)
    if any(name in row_marks for name in given) or not (unknown := [name for name in given if name not in known]):
        return
    close = get_close_matches(str(unknown[0]), list(map(str, known)), 1, 0.7)
    hint = f"Did you mean {close[0]!r}?" if close else f"It reads {few(known, 12) or 'none'}."
    raise DataError(f"The model has no covariate {few(unknown)}, so setting it would change nothing. {hint}")


def set_for_all(covariates: Any, known: Collection[str], count: int) -> dict[str, Column]:
    """Read one value for each of some `known` covariates, as columns of `count` rows."""
    if covariates is None or (isinstance(covariates, Mapping) and not covariates):
        return {}
    frame = as_frame(covariates)
    if len(frame) != 1:
        raise ValueError("covariates must give one value for each column that is to be set.")
    refuse_unknown_names(frame.columns, known)
    names = list(frame.columns)
    return Table.read(frame, names, names).complete(names, "raise").take(np.zeros(count, int)).columns


def refuse_changing(changing: Iterable[str], given: Collection[Any]) -> None:
    """Refuse to average over a covariate that changes in time, whose future values nobody knows."""
    if unset := [name for name in changing if name not in given]:
        raise DataError(
            f"{few(unset)} changes over time, so the sample gives it no one value to hold. Say at what value it is "
            f"held for everybody, with covariates={{{unset[0]!r}: value}}."
        )
