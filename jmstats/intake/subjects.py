"""A value for each subject, given as a column, as a value for each row, or by id."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..numerics.arrays import Ints
from .columns import clean, label
from .errors import DataError, few, no_such_column
from .table import Table, factorize

_VALUE = " value"
# A code for each subject, with -1 for a missing value, and the labels of the codes.
Reading = tuple[Ints, pd.Index]


def code_subjects(
    values: Any, frames: list[pd.DataFrame], used: Table, ids: pd.Index, role: str
) -> tuple[Ints, pd.Index]:
    """Code one value for each of `ids`, whose rows in the first of `frames` are `used`. Return codes and labels.

    Where the values could be matched to the subjects in two ways that differ, they are refused.
    """
    if isinstance(values, str):
        holders = [frame for frame in frames if values in frame.columns]
        if not holders:
            raise no_such_column(values, [column for frame in frames for column in frame.columns])
        readings = [_by_row(holders[-1], values, used, ids, role)]
    else:
        values = pd.Series(values) if isinstance(values, Mapping) else values
        values = values.iloc[:, 0] if isinstance(values, pd.DataFrame) and values.shape[1] == 1 else values
        if np.ndim(values) == 1:
            read = _series_readings if isinstance(values, pd.Series) else _array_readings
            readings = read(values, frames, used, ids, role)
        if np.ndim(values) != 1 or not readings:
            raise ValueError(
                f"The {role} must be a column's name, a value for each row, or a Series whose index holds every id."
            )
    codes, labels = readings[0]
    if any((labels.take(codes) != other.take(own)).any() for own, other in readings[1:]):
        by_id = f", or give a Series indexed by id, as data.groupby({used.groups!r})[column].first() is"
        raise DataError(
            f"The {role} could belong to the subjects in two ways, by position or by label, and the two differ. Name a "
            f"column{by_id * (used.groups is not None)}."
        )
    if (codes < 0).any():
        name = repr(values) if isinstance(values, str) else f"One of the {role}"
        raise DataError(f"{name} is missing for the subjects {few(ids[codes < 0])}. Fill it in.")
    present, codes = np.unique(codes, return_inverse=True)
    return codes, labels[present]


def _series_readings(
    values: pd.Series, frames: list[pd.DataFrame], used: Table, ids: pd.Index, role: str
) -> list[Reading]:
    by_id = []
    if used.groups is not None and values.index.is_unique:
        place = pd.Index(map(label, values.index), tupleize_cols=False).get_indexer(ids)
        by_id = [_coded(values.iloc[place], role)] if (place >= 0).all() else []
        if values.index.name == used.groups:
            return by_id
    for frame in frames:
        # Without ids, values are needed only for the rows in use.
        rows = frame.index if used.groups is not None else ids
        if values.index.equals(frame.index) or (values.index.is_unique and rows.isin(values.index).all()):
            by_row = _by_row(frame.assign(**{_VALUE: values}), _VALUE, used, ids, role)
            aligned = values if values.index.equals(frame.index) else values.reindex(frame.index)
            if values.name in frame.columns and aligned.equals(frame[values.name]):
                return [by_row]
            # An index that only counts from 0 may be no more than the order of the values.
            is_plain = values.index.equals(pd.RangeIndex(len(values)))
            by_position = _array_readings(values, frames, used, ids, role) if is_plain else []
            has_visits = used.groups is not None and len(frame) > frame[used.groups].nunique()
            return [by_row, *by_position, *([] if has_visits else by_id)]
    return by_id


def _array_readings(values: Any, frames: list[pd.DataFrame], used: Table, ids: pd.Index, role: str) -> list[Reading]:
    values, readings = pd.Series(values), []
    for frame in frames:
        if len(frame) == len(values):
            readings.append(_by_row(frame.assign(**{_VALUE: values.array}), _VALUE, used, ids, role))
            if frame is frames[0]:
                return readings
    if len(values) == len(ids):
        # In the order of the sorted ids, or in the order in which the subjects first appear.
        readings.append(_coded(values, role))
        if used.groups is not None and len(readings) == 1:
            first_row = np.full(len(ids), len(used.index))
            np.minimum.at(first_row, ids.get_indexer(used.subjects[1])[used.subjects[0]], used.position)
            readings.append(_coded(values.iloc[np.argsort(np.argsort(first_row, kind="stable"))], role))
    return readings


def _by_row(frame: pd.DataFrame, column: str, used: Table, ids: pd.Index, role: str) -> Reading:
    groups = used.groups
    if column == _VALUE:
        frame, column = frame.drop(columns=role, errors="ignore").rename(columns={_VALUE: role}), role
    table = Table.read(frame, [column], [column], groups).complete([groups], "drop")
    codes, labels = factorize(table.constant(column, f"Each subject belongs to one of the {role}."))
    rows = used.position if groups is None else table.subjects[1].get_indexer(ids)
    return np.r_[codes, -1][rows], labels


def _coded(values: pd.Series, role: str) -> Reading:
    return factorize(clean(values, role, labels=True))
