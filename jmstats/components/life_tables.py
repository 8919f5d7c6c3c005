"""A population's death rates, by age and perhaps by calendar year and group."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import TypedDict

import numpy as np
import pandas as pd

from ..intake.columns import Label, spelled_as
from ..intake.errors import DataError, few
from ..intake.table import FrameLike, Table, as_frame
from ..numerics.arrays import Floats, Ints, Mask
from ..numerics.groups import group_of
from .population import PopulationRows

_AGE, _YEAR, _RATE = "age", "year", "rate"


class LifeTableRecord(TypedDict):
    """A life table as plain values. It is part of the saved format.

    Attributes
    ----------
    edges : dict of list of float
        The ages, and any years, at which bands begin, by the column of the data that gives each at time 0.
    levels : dict of list
        The labels of each column that is matched by name.
    rates : ndarray
        The yearly rates, with an axis for each of the `edges` and then of the `levels`. NaN is a cell that it lacks.
    time_unit : float
    """

    edges: dict[str, list[float]]
    levels: dict[str, list[Label]]
    rates: Floats
    time_unit: float


class LifeTable:
    """A population's death rates, matched to each subject as it ages.

    A band runs from its row's age or year to the next, and includes its right end. The last is as wide as the one
    before it. Follow-up outside the table is an error, while a prediction keeps the last age's and year's rates.

    Parameters
    ----------
    table : DataFrame
        The columns ``age``, ``rate`` (deaths per person-year) and perhaps ``year``. Every other column, such as
        ``sex``, is matched to the data's column of that name.
    age : str
        The data's column of age in years at time 0, or the time column itself if that is age.
    year : str, optional
        The data's column of the calendar year at time 0, such as 1995.5. On the scale of age it is the year of birth.
    time_unit : float
        The unit of the data's times, in years: ``1 / 365.25`` for days.

    Attributes
    ----------
    record : dict
        The table as plain values.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import jmstats
    >>> ages = np.arange(110)
    >>> jmstats.LifeTable(pd.DataFrame({"age": ages, "rate": np.exp(0.09 * ages - 10)}), age="age")
    <LifeTable: age 0 to 109>
    """

    def __init__(self, table: FrameLike, age: str = "age", year: str | None = None, time_unit: float = 1) -> None:
        if isinstance(time_unit, bool) or not isinstance(time_unit, Real) or not 0 < time_unit < np.inf:
            raise ValueError(f"time_unit is the unit of the times in years, such as 1 / 365.25, not {time_unit!r}.")
        if not isinstance(age, str) or not isinstance(year, str | None) or age == year:
            raise TypeError("age and year must each name a column of the data.")
        scales = {age: _AGE} | ({} if year is None else {year: _YEAR})
        self.record: LifeTableRecord = _read_table(as_frame(table), scales, float(time_unit))

    def __repr__(self) -> str:
        edges, levels = self.record["edges"], self.record["levels"]
        ranges = [f"{name} {values[0]:g} to {values[-1]:g}" for name, values in zip((_AGE, _YEAR), edges.values())]
        return f"<LifeTable: {', '.join([*ranges, *(f'by {name}' for name in levels)])}>"


def _read_table(frame: pd.DataFrame, scales: Mapping[str, str], time_unit: float) -> LifeTableRecord:
    """Check a table. `scales` gives its own columns of age and year, by the data's."""
    if absent := [name for name in (*scales.values(), _RATE) if name not in frame.columns]:
        raise DataError(f"The life table has no column {absent[0]!r}. Its columns are {few(frame.columns, 12)}.")
    if _YEAR in frame.columns and _YEAR not in scales.values() and frame[_YEAR].nunique() > 1:
        raise DataError("The life table has several years. Name the data's column of the year at time 0, with year=.")
    groups = [name for name in frame.columns if name not in (_AGE, _YEAR, _RATE)]
    names = [*scales.values(), *groups, _RATE]
    rows = Table.read(frame, names, groups).without_empty_rows().complete(names, "raise")
    if len(rows) == 0:
        raise DataError("The life table has no rows.")
    rate = rows.numbers(_RATE)
    rows.refuse(
        (rate < 0) | (rate > 20), "The life table's rate is negative or above 20", "Give deaths per person-year."
    )

    bands = {column: np.unique(rows.numbers(name), return_inverse=True) for column, name in scales.items()}
    labelled = {name: rows.labels(name) for name in groups}
    cell = (*(codes for _, codes in bands.values()), *(codes for codes, _ in labelled.values()))
    shape = tuple(int(codes.max()) + 1 for codes in cell)
    if np.prod(shape, dtype=float) > 100 * len(rows):
        raise DataError(f"The life table's columns {few(groups, 8)} are taken as groups, but are not. Leave them out.")
    is_repeat = pd.Index(np.ravel_multi_index(cell, shape)).duplicated()
    rows.refuse(is_repeat, "The life table repeats an age, year and group", "Give each one rate.")
    rates = np.full(shape, np.nan)
    rates[cell] = rate
    return LifeTableRecord(
        edges={column: edges.tolist() for column, (edges, _) in bands.items()},
        levels={name: labels for name, (_, labels) in labelled.items()},
        rates=rates,
        time_unit=time_unit,
    )


@dataclass(frozen=True, eq=False)
class PopulationRates:
    """A life table's `record`, for data whose times are in the column `clock`."""

    record: LifeTableRecord
    clock: str | None

    @property
    def columns(self) -> list[str]:
        """The columns of the data that it reads, besides the time."""
        return [name for name in (*self.record["edges"], *self.record["levels"]) if name != self.clock]

    def edges(self, rows: Table) -> list[tuple[Floats, Floats]]:
        """For age and for any year, give the bands' inner edges and each row's value at time 0, in the data's unit."""
        unit = self.record["time_unit"]
        return [
            (np.array(edges[1:]) / unit, self._at_time_zero(rows, name) / unit)
            for name, edges in self.record["edges"].items()
        ]

    def rates(self, rows: Table, time: Floats) -> Floats:
        """Return each row's rate at its time, per unit of the data's times."""
        self._refuse_before(rows, time)
        placed = self._placed(rows)
        bands = (group_of(at_zero + time, edges) for edges, at_zero in zip(placed.edges, placed.at_zero))
        rates = placed.rates[(*bands, placed.group)]
        self._refuse_absent(rows, np.isnan(rates))
        return rates

    def of_rows(self, rows: Table) -> PopulationRows:
        """Place rows in the table. A cell that it lacks has a rate of 0, so `refuse_lacking` must have passed."""
        placed = self._placed(rows)
        return replace(placed, rates=np.nan_to_num(placed.rates))

    def refuse_lacking(self, rows: Table, start: Floats, stop: Floats) -> None:
        """Refuse rows that are below the table, or in a cell that it lacks, at any time from `start` to `stop`."""
        self._refuse_before(rows, start)
        if np.isnan(self.record["rates"]).any():
            placed, every_row = self._placed(rows), np.arange(len(rows))
            absent = replace(placed, rates=np.isnan(placed.rates).astype(float)).hazard(stop)
            time_absent = absent.cumulative(stop, every_row) - absent.cumulative(start, every_row)
            self._refuse_absent(rows, time_absent * self.record["time_unit"] > 1e-5)

    def refuse_beyond(self, rows: Table, time: Floats) -> None:
        """Refuse times that are past the table's last age or year."""
        for scale, (name, edges) in zip((_AGE, _YEAR), self.record["edges"].items()):
            end = edges[-1] + (edges[-1] - edges[-2] if len(edges) > 1 else 1)
            value = self._at_time_zero(rows, name) + time * self.record["time_unit"]
            remedy = f"If its last rates are to go on, repeat them in later rows. {self._remedy}"
            rows.refuse(value > end + 1e-9, f"The {scale} is past the end of the life table, {end:g},", remedy)

    def _placed(self, rows: Table) -> PopulationRows:
        edges, at_zero = zip(*self.edges(rows))
        group = np.zeros(len(rows), int)
        for name, levels in self.record["levels"].items():
            group = group * len(levels) + self._level_numbers(rows, name, levels)
        rates = self.record["rates"] * self.record["time_unit"]
        return PopulationRows(list(edges), rates.reshape(*rates.shape[: len(edges)], -1), np.array(at_zero), group)

    def _refuse_before(self, rows: Table, time: Floats) -> None:
        for scale, (name, edges) in zip((_AGE, _YEAR), self.record["edges"].items()):
            value = self._at_time_zero(rows, name) + time * self.record["time_unit"]
            rows.refuse(value < edges[0] - 1e-9, f"The {scale} is below the life table's {edges[0]:g}", self._remedy)

    @staticmethod
    def _refuse_absent(rows: Table, is_absent: Mask) -> None:
        rows.refuse(is_absent, "The life table has no rate for the subject's age, year and group", "Add it.")

    @property
    def _remedy(self) -> str:
        return f"Check that {few(self.record['edges'])} is in years at time 0, and the life table's time_unit."

    def _at_time_zero(self, rows: Table, name: str) -> Floats:
        return np.zeros(len(rows)) if name == self.clock else rows.numbers(name)

    @staticmethod
    def _level_numbers(rows: Table, name: str, levels: list[Label]) -> Ints:
        codes, labels = rows.labels(name)
        matched = [spelled_as(value, levels) for value in labels]
        numbers = np.array([levels.index(value) if value in levels else -1 for value in matched], int)
        unknown = [value for value, number in zip(labels, numbers) if number < 0]
        rows.refuse(numbers[codes] < 0, f"The life table lacks {name!r} = {few(unknown)}", f"It has {few(levels, 12)}.")
        return numbers[codes]
