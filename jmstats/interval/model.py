"""Regression for event times that are exact, censored on either side, or known to lie between visits."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..base.event_audit import audit_events, widths
from ..base.model import FollowUpModel
from ..base.records import Observed
from ..base.report import Report
from ..base.resampling import Seed
from ..base.signature import Signature, fingerprint
from ..intake.errors import check_choice
from ..intake.expressions import caller_namespace
from ..intake.table import Table
from ..numerics.arrays import Floats
from ..numerics.baselines import LOG_LINEAR
from ..numerics.distributions import FAMILIES
from . import estimation, nesting, sample, simulate, structure
from .hazard import EFFECTS
from .results import IntervalResults
from .rows import Rows
from .sample import Sample
from .structure import KNOTTED, Structure


class IntervalRegression(FollowUpModel[IntervalResults]):
    """A parametric model of an event time, fitted by the probability of each subject's recorded interval.

    Build one with `from_formula`.
    """

    _results_class = IntervalResults
    _structure: Structure
    _sample: Sample

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        baseline: str = "weibull",
        effect: str | None = None,
        knots: int | Sequence[float] | None = None,
        strata: str | None = None,
        groups: str | None = None,
        offset: str | None = None,
        missing: str = "drop",
        weights: str | None = None,
        eval_env: Any = 0,
    ) -> Self:
        """Build the model from a formula and a data frame.

        Parameters
        ----------
        formula : str
            ``Interval(left, right, entry=)``, ``Surv(time, status)`` or ``Surv(start, stop, status)``, then ``~``
            and the covariates.
        data : DataFrame
        baseline : str
            The distribution when all covariates are 0: ``exponential``, ``weibull``, ``gompertz``, ``piecewise``,
            ``spline``, ``lognormal``, ``loglogistic``, ``gamma`` or ``gengamma``.
        effect : {"ph", "aft", "po"}, optional
            Coefficients are log hazard ratios, log time ratios, or log odds ratios of the event. It must be stated
            for the last four baselines, and is otherwise ``"ph"``.
        knots : int or list of float, optional
            For the piecewise and spline baselines: the interior knots, or how many to put at quantiles of the
            times at which events were found.
        strata : str, optional
            A column. Each of its values has a baseline of its own, on common knots.
        groups : str, optional
            The column of subject ids, which joins a subject's start-stop rows and labels predictions.
        offset : str, optional
            A column that is added to the linear predictor, on the scale of `effect`.
        missing : {"drop", "raise"}
            What to do about rows with missing values. One open end of an interval is not missing.
        weights : str, optional
            A column of whole numbers: how many identical subjects each stands for.
        eval_env : int, mapping or EvalEnvironment
            Where names that are not columns are looked up: how many calls above the caller.

        Returns
        -------
        IntervalRegression

        Raises
        ------
        DataError
            If the data are faulty or ambiguous.
        """
        options = _checked(formula, baseline, effect, knots, missing, strata, groups, offset, weights)
        return cls._build(options, [formula], {"data": data}, caller_namespace(eval_env))

    @property
    def knots(self) -> list[float]:
        """The baseline's interior knots."""
        return list(self._structure.baseline.knots)

    def audit(self) -> Report:
        """Report what was observed: kinds of observation, rounding, and the widths of the intervals.

        Returns
        -------
        Report
            Each test asks whether the widths vary with a covariate, among intervals that begin at the same time.
        """
        data, last = self._sample, self._sample.last
        names = [self.exog_names[j] for j in self._structure.form.slopes]
        events, weights = data.outcomes, data.weights[last]
        return (audit_events(events, weights) + widths(events, weights, self._rows().design[last], names)).report()

    def simulate(
        self, params: ArrayLike | Mapping[str, float], *, rng: Seed = None, visits: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Draw new outcomes for the same subjects.

        Parameters
        ----------
        params : array_like or mapping
        rng : int or Generator, optional
        visits : array_like, optional
            Times at which everyone is examined, for an ``Interval`` outcome. By default each subject's visits and
            end of follow-up are drawn from those of the whole sample, whatever its own outcome was.

        Returns
        -------
        DataFrame
            Ready for the same ``from_formula`` call. A subject of weight w becomes w subjects of weight 1.
        """
        theta = self._structure.scaling.to_internal(self._vector(params))
        with np.errstate(all="ignore"):
            return simulate.cohort(self._structure, self._sample, theta, np.random.default_rng(rng), visits)

    def _read(self, frames: dict[str, pd.DataFrame]) -> dict[str, Table]:
        return {"data": sample.read(self._options, self._scope, frames["data"])}

    def _select(self, tables: dict[str, Table]) -> Sample:
        return sample.select(self._options, self._scope, tables["data"])

    def _learn(self) -> dict[str, Any]:
        return structure.learn(self._options, self._scope, self._sample)

    def _arrange(self, learned: dict[str, Any]) -> Structure:
        return Structure.arrange(self._options, self._scope, learned)

    def _rows(self) -> Rows:
        return self._structure.rows(self._sample.table)

    def _observe(self) -> Observed:
        return estimation.observe(self._structure, self._sample)

    def _check_estimable(self) -> None:
        estimation.check_estimable(self._structure, self._sample, self._observed)

    def _start(self) -> Floats:
        return estimation.start(self._structure, self._sample, self._observed)

    def _facts(self) -> dict[str, str]:
        data, options = self._sample, self._options
        counts = {kind.capitalize(): data.weights @ rows for kind, rows in data.events.kinds().items()}
        counts["Right-censored"] = self.nobs - data.weights @ data.events.observed
        if late := data.weights[data.first] @ (data.outcomes.entry > 0):
            counts["Entered late"] = late
        return {
            "Rows": f"{len(data.table):,}",
            **{kind: f"{int(count):,}" for kind, count in counts.items()},
            "Baseline": options["baseline"],
            **{role.capitalize(): str(options[role]) for role in ("strata", "offset", "weights") if options[role]},
        }

    def _conventions(self) -> list[str]:
        data, form = self._sample, self._structure.form
        notes = [
            "An event lies in (left, right], or is exact if the two are equal. Visits and censoring are taken to be "
            "independent of the event time, given the covariates."
        ]
        if data.has_spells:
            notes.append("A subject's covariates hold from the start to the stop of each of its rows.")
        if data.outcomes.entry.any():
            notes.append("A subject who entered late is taken to have been free of the event at entry.")
        if self.knots:
            notes.append(f"Knots: {', '.join(f'{knot:.5g}' for knot in self.knots)}.")
        if form.anchor != form.effect and len(form.slopes):
            notes.append(
                f"The distribution is {self._options['baseline']} only where all covariates are 0, so this fit "
                "depends on their origin and on the reference levels. center() moves the origin to the mean."
            )
        return notes

    def _biases(self) -> list[str]:
        return audit_events(self._sample.outcomes, self._sample.weights[self._sample.last]).biases

    def _signature(self) -> Signature:
        data = self._sample
        # Cutting follow-up into more rows changes nothing that was observed, so gaps in it count and cuts do not.
        outcomes, weights = data.outcomes, data.weights[data.last]
        at_risk = np.bincount(data.subject, data.events.end - data.events.entry)
        return {
            "event times": fingerprint(weights, outcomes.entry, outcomes.end, outcomes.right, at_risk, outcomes.left)
        }

    def _lacks(self, other: "IntervalRegression") -> str | None:
        samples = (self._sample, other._sample) if self._tables and other._tables else None
        return nesting.lacks(self._structure, other._structure, samples)

    def _endog_exog(self) -> tuple[Floats, Floats]:
        events = self._sample.events
        return np.c_[events.left, events.right], self._structure.design.matrix(self._sample.table)


class IntervalExponential(IntervalRegression):
    """Proportional hazards with a constant rate or, given `knots`, one that is constant between them.

    Build one with `from_formula`.
    """

    @classmethod
    def from_formula(  # type: ignore[override]
        cls,
        formula: str,
        data: Any,
        *,
        knots: int | Sequence[float] | None = None,
        groups: str | None = None,
        offset: str | None = None,
        missing: str = "drop",
        weights: str | None = None,
        eval_env: Any = 0,
    ) -> Self:
        """Build the model from a formula and a data frame.

        Parameters
        ----------
        formula : str
            ``Interval(left, right, entry=)``, ``Surv(time, status)`` or ``Surv(start, stop, status)``, then ``~``
            and the covariates.
        data : DataFrame
        knots : int or list of float, optional
            The times at which the rate changes, or how many to put at quantiles of the times at which events were
            found. A piece includes its right end.
        groups, offset, missing, weights, eval_env
            As in `IntervalRegression.from_formula`.

        Returns
        -------
        IntervalExponential
        """
        baseline = "exponential" if knots is None else "piecewise"
        options = _checked(formula, baseline, "ph", knots, missing, None, groups, offset, weights)
        return cls._build(options, [formula], {"data": data}, caller_namespace(eval_env))


def _checked(
    formula: str, baseline: str, effect: str | None, knots: Any, missing: str, *columns: Any
) -> dict[str, Any]:
    """Check the options, and make plain values of them."""
    check_choice("baseline", baseline, FAMILIES)
    if effect is None and baseline not in LOG_LINEAR:
        usual = "effect='aft' for time ratios" + ", or 'po' for odds ratios" * (baseline == "loglogistic")
        raise ValueError(
            f"With baseline={baseline!r}, state the effect of the covariates: {usual}. effect='ph' gives hazard "
            f"ratios, in a model that is {baseline} only where all covariates are 0, and so depends on their origin."
        )
    effect = "ph" if effect is None else effect
    check_choice("effect", effect, EFFECTS)
    if knots is not None and baseline not in KNOTTED:
        raise ValueError(f"knots apply to the 'piecewise' and 'spline' baselines, not to {baseline!r}.")
    if (baseline, effect) == ("piecewise", "aft"):
        raise ValueError(
            "baseline='piecewise' with effect='aft' is not identified by a regular likelihood: the jumps in the "
            "hazard move with the coefficients, which leaves them no standard errors. Use baseline='spline'."
        )
    named = dict(zip(("strata", "groups", "offset", "weights"), columns))
    for role, column in named.items():
        if not isinstance(column, str | int | None):
            raise TypeError(f"{role} must be the name of a column, not a {type(column).__name__}. Add it to the data.")
    if knots is not None:
        knots = int(knots) if isinstance(knots, Integral) else np.asarray(knots, float).tolist()
    return {"formula": formula, "baseline": baseline, "effect": effect, "knots": knots, "missing": missing, **named}
