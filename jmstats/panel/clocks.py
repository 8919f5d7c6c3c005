"""Covariates that climb with the clock, such as age, which a model of constant covariates would freeze."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from ..intake.columns import is_missing
from ..intake.errors import DataError
from ..numerics.arrays import Floats, Ints, run_starts
from .sample import Sample

# A year, in clocks of days, weeks, months and years.
_YEARS = (365.25, 365.25 / 7, 12.0, 1.0)
_LEAST_CHANGES = 20
# The share of subjects, or of changes, that must agree: real data have a few slips.
_MOST = 0.95
# A name such as age, agegrp, current_age or ageBand, and not stage or agent.
_AGE = re.compile(r"(?<![A-Za-z])(age|AGE)(?!n|N)|Age(?!n)")


def refuse_clocks(sample: Sample, names: Iterable[str], time: str) -> None:
    """Refuse those of some columns that climb with the clock, offering the two things that they could mean."""
    for name in names:
        if name == time or _is_clock(sample, name):
            fixed = "" if name == time else f" For its value at entry, give each subject's first {name!r} on every row."
            raise DataError(
                f"The covariate {name!r} climbs with the clock, but a covariate is frozen across each gap and in every "
                f"prediction. If the rates are to change with it within gaps and in predictions, make it the clock, "
                f"with time={name!r} and knots=, and take it out of the formulas. If it is to hold at each row's "
                f"value until the next, as in msm, say stepwise=[{name!r}].{fixed}"
            )


def _is_clock(sample: Sample, name: str) -> bool:
    column = sample.table.columns[name]
    values = np.asarray(column.codes if isinstance(column, pd.Categorical) else column, float)
    known = ~is_missing(column) & ~sample.added & np.isfinite(values)
    # A last row, such as a death, often just repeats the covariates of the visit before it.
    known &= ~sample.last | (values != np.roll(values, 1))
    subject, time, values = sample.subject[known], sample.time[known], values[known]
    change = np.diff(values, prepend=0)[~run_starts(subject)]
    if len(change := change[change != 0]) < 2:
        return False
    one_way = abs(np.mean(np.sign(change)))
    # Wide bands of age cannot be told from a stage that only worsens, except by their name.
    if _AGE.search(name) and one_way >= 0.8:
        return True
    ranks = np.unique(values, return_inverse=True)[1].astype(float)
    if ranks.max() < 2 or one_way < 2 * _MOST - 1:
        return False
    direction = np.sign(np.median(change))
    # A clock may stop at either end, as a top-coded age does, and its ranks undo a function of whole years.
    inner = (ranks > 0) & (ranks < ranks.max())
    return any(
        _keeps_pace(subject[rows], time[rows], direction * series[rows])
        for rows in (np.ones(len(ranks), bool), inner)
        for series in (values, ranks)
    )


def _keeps_pace(subject: Ints, time: Floats, values: Floats) -> bool:
    """Tell whether a column that nearly always rises does so as a clock would."""
    later = ~run_starts(subject)
    change, gap = np.diff(values, prepend=0)[later], np.diff(time, prepend=0)[later]
    if np.count_nonzero(change > 0) < 2:
        return False
    if len(change) >= 3 and np.allclose(change / gap, np.median(change / gap), 0.01, 0):
        return True
    if np.count_nonzero(change > 0) < _LEAST_CHANGES:
        return False
    return _climbs_in_every_gap(change, gap) or _follows_the_clock(time, values) or _is_rounded(subject, time, values)


def _climbs_in_every_gap(change: Floats, gap: Floats) -> bool:
    """Recognise a smooth function of a subject's own clock, such as the log of age: long gaps climb further."""
    if np.mean(change > 0) < _MOST:
        return False
    pace = np.log(change[change > 0] / gap[change > 0])
    return bool(np.median(np.abs(np.diff(pace))) < 0.15)


def _follows_the_clock(time: Floats, values: Floats) -> bool:
    """Recognise a function of the time itself, such as bands of age on the scale of age."""
    ranked = values[np.lexsort((values, time))]
    return bool(np.mean(ranked < np.maximum.accumulate(ranked)) < 0.01)


def _is_rounded(subject: Ints, time: Floats, values: Floats) -> bool:
    """Recognise a clock in whole steps, such as age in years: it keeps within one step of a straight line."""
    starts = np.flatnonzero(run_starts(subject))
    change = np.diff(values, prepend=0)[~run_starts(subject)]
    step = np.quantile(change[change > 0], 0.02, method="lower")

    def ranges(series: Floats) -> Floats:
        return np.maximum.reduceat(series, starts) - np.minimum.reduceat(series, starts)

    span, climb = ranges(time), ranges(values)

    def keeps_to(slope: float, judged: Floats) -> bool:
        # Rounding blurs the slope too, so its neighbours are tried.
        strays = (ranges(values - near * time)[judged] for near in slope * np.linspace(0.9, 1.1, 21))
        return bool(judged.any()) and any(np.mean(stray <= 1.05 * step) >= _MOST for stray in strays)

    # A count of events keeps to such a line too, for as long as it has not had time to take a step.
    slope = climb.sum() / span.sum()
    long = slope * span > 1.2 * step
    if long.sum() >= _LEAST_CHANGES / 2:
        return keeps_to(slope, long)
    is_yearly = any(abs(np.log(slope * year)) < 0.3 for year in _YEARS) and len(pd.unique(values)) >= 10
    return is_yearly and keeps_to(slope, span > 0)
