"""How far the extrapolations of several fits disagree."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..base.compare import compare
from ..base.estimates import Prediction
from ..intake.columns import Label
from ..intake.table import FrameLike
from ..intake.times import read_time, read_times
from .results import IntervalResults


def compare_tails(
    fits: Mapping[str, IntervalResults],
    times: ArrayLike,
    *,
    horizon: float | None = None,
    column: str | None = None,
    values: Sequence[Label] | None = None,
    reference: Label | None = None,
    covariates: FrameLike | None = None,
    landmark: float | None = None,
    discount: float = 0.0,
    alpha: float = 0.05,
) -> pd.DataFrame:
    """Tabulate fits of the same observations by AIC, with their survival and restricted mean.

    Each fit's curve is the mean over the sample, as in `IntervalResults.standardize`, and is of all causes.

    Parameters
    ----------
    fits : mapping
        Results by name, with parametric baselines.
    times : array_like
        Those at which to give survival.
    horizon : float, optional
        The end of the restricted mean. By default the last of the `times`.
    column, values, reference, covariates, landmark, discount
        As in `IntervalResults.standardize`. With a `reference`, every prediction is a difference from it.
    alpha : float
        The restricted mean's interval has level ``1 - alpha``.

    Returns
    -------
    DataFrame
        A row for each fit, the best first, and for each value of any `column`. The columns are ``aic``,
        ``delta_aic``, ``survival <time>`` for each time, and ``restricted_mean`` with its ``ci_lower`` and
        ``ci_upper``. A ``note`` appears if a fit did not converge, or had a warning that bears on its tail.

    Examples
    --------
    >>> import jmstats
    >>> women, formula = jmstats.datasets.load_cosmesis(), "Interval(lower, upper) ~ chemo"
    >>> fits = {
    ...     baseline: jmstats.IntervalRegression.from_formula(formula, women, baseline=baseline, effect="aft").fit()
    ...     for baseline in ("weibull", "lognormal")
    ... }
    >>> jmstats.compare_tails(fits, [120])[["delta_aic", "survival 120", "restricted_mean"]].round(2)
               delta_aic  survival 120  restricted_mean
    model
    weibull         0.00          0.01            33.77
    lognormal       9.05          0.05            37.83
    """
    ranking = compare(fits)
    for name, fit in fits.items():
        if not isinstance(fit, IntervalResults) or fit.model.baseline == "nonparametric":
            raise ValueError(f"{name!r} has no tail to extrapolate. Give interval fits with parametric baselines.")
    at = read_times(times)
    end = at.max() if horizon is None else read_time(horizon, "horizon")

    def standardized(fit: IntervalResults, which: str, points: ArrayLike, rate: float) -> Prediction:
        return fit.standardize(
            column,
            values,
            which=which,
            times=points,
            landmark=landmark,
            reference=reference,
            covariates=covariates,
            discount=rate,
        )

    tables = {}
    for name, criteria in ranking.iterrows():
        fit = fits[name]
        try:
            survival = standardized(fit, "survival", at, 0.0).predicted.to_numpy().reshape(-1, len(at))
            mean = standardized(fit, "restricted_mean", [end], discount).summary_frame(alpha)
        except ValueError as error:
            error.add_note(f"This is of the fit {name!r}.")
            raise
        columns = {
            **criteria[["aic", "delta_aic"]].astype(float),
            **{f"survival {time:g}": of_time for time, of_time in zip(at, survival.T)},
            "restricted_mean": mean["estimate"].to_numpy(),
            **{limit: mean[limit].to_numpy() for limit in ("ci_lower", "ci_upper")},
            "note": _note(fit),
        }
        tables[name] = pd.DataFrame(columns, None if column is None else mean.index.droplevel("time"))
    table = pd.concat(tables, names=["model"])
    table = table.droplevel(-1) if column is None else table
    return table if np.any(table["note"] != "") else table.drop(columns="note")


def _note(fit: IntervalResults) -> str:
    """Give the first sentence of each warning."""
    warnings = [note.removeprefix("Warning: ") for note in fit.summary().notes if note.startswith("Warning: ")]
    return " ".join(re.split(r"[.:] ", warning)[0] + "." for warning in warnings)
