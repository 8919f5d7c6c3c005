"""The joint model of repeated markers and an event time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..base.model import FollowUpModel
from ..base.records import Observed
from ..base.report import Report
from ..base.resampling import Seed
from ..base.search import Search
from ..base.signature import Signature, fingerprint
from ..intake.design import refuse_collinear
from ..intake.errors import DataError, few
from ..intake.expressions import caller_namespace
from ..intake.syntax import split_formula
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints
from ..numerics.likelihood import Evaluation
from ..numerics.newton import Optimum
from . import audit, fitting, nesting, options, rules, simulate, structure, ties
from .assembly import Assembly, Question
from .cohort import Cohort
from .likelihood import JointLikelihood
from .reading import Reader
from .results import JointMarkerEventResults
from .subjects import build_cohort
from .units import Units


class _OnDemand:
    """The likelihood on one rule, built when first used: a fit builds its own, and may never need this one."""

    def __init__(self, assembly: Assembly, level: int | Ints, power: float) -> None:
        self.assembly, self.level, self.power = assembly, level, power

    @cached_property
    def built(self) -> JointLikelihood:
        return self.assembly.observed(self.level, self.power)

    def total(self, theta: Floats, weights: Floats, order: int) -> Evaluation:
        return self.built.total(theta, weights, order)

    def by_subject(self, theta: Floats, order: int) -> tuple[Floats, Floats]:
        return self.built.by_subject(theta, order)


class JointMarkerEvent(FollowUpModel[JointMarkerEventResults]):
    """Repeated markers and an event time, linked by each subject's random effects. Build it with `from_formula`."""

    _results_class = JointMarkerEventResults
    _structure: structure.Structure
    _rule: tuple[int | Ints, float] | None = None

    @classmethod
    def from_formula(
        cls,
        formula: str | Mapping[str, str],
        data: Any,
        *,
        event_formula: str,
        groups: str,
        time: str,
        event_data: Any = None,
        re_formula: str | Mapping[str, str] = "~ 1",
        re_cov: str = "full",
        family: Any = "gaussian",
        baseline: str = "weibull",
        knots: int | Sequence[float] | None = None,
        strata: str | None = None,
        origin: float | None = None,
        association: Any = "value",
        association_formula: str | Mapping[str, str] = "~ 1",
        lag: float | Mapping[str, float] = 0.0,
        time_varying: str | Sequence[str] = (),
        tie_order: str | None = None,
        prob_before: float | None = 0.5,
        post_event: str | None = None,
        post_formula: str | Mapping[str, str] = "~ 1",
        weights: str | None = None,
        missing: str = "drop",
        eval_env: Any = 0,
    ) -> Self:
        """Build a joint model.

        With several markers, `re_formula`, `family`, `association`, `association_formula`, `lag` and
        `post_formula` are each one value for all, or a dict keyed by marker.

        Parameters
        ----------
        formula : str or dict of str
            The marker and its fixed effects, or a dict of them by name. ``Interval(low, high)`` on the left is a
            Gaussian marker with a detection limit.
        data : DataFrame
            A row for each visit.
        event_formula : str
            ``Surv(...)`` or ``Interval(...)``, and the covariates of the hazard.
        groups, time : str
            The columns of the subject's id and of the visit's time, on the clock of the event.
        event_data : DataFrame, optional
            A row for each subject, or its start-stop rows. By default the outcome is read from `data`.
        re_formula : str
            The random effects, at most 12 in all.
        re_cov : {"full", "diagonal"}
            Their covariance.
        family : {"gaussian", "binomial", "poisson"} or statsmodels family
        baseline : {"weibull", "exponential", "gompertz", "piecewise", "spline"}
        knots : int or list of float, optional
            The interior knots of the baseline, or how many to put at quantiles of the event times.
        strata : str, optional
            A column whose levels each have their own baseline.
        origin : float, optional
            The time at which the hazards begin and the random effects are normal. By default the earliest entry,
            which is 0 without delayed entry. With no entry times, everybody is at risk from it.
        association : str, list of str or None
            What the hazard depends on: any of ``"value"``, ``"slope"``, ``"area"`` and ``"shared"``.
        association_formula : str
            Covariates, or functions of time, by which the association differs.
        lag : float
            The hazard sees the trajectory this long ago, and before that as it was at the origin.
        time_varying : list of str
            Covariates that change between visits. Each value holds until the next.
        tie_order : {"before", "after", "unknown", "drop"} or str, optional
            The order of a measurement tied with its subject's event, or a column of these words. Ties without
            it are an error.
        prob_before : float or None
            The probability that a tie of unknown order came before the event. None estimates it.
        post_event : {"drop", "keep", "model"}, optional
            What to do with measurements after the event or censoring. Such rows without it are an error.
        post_formula : str
            What the post-event model adds to the trajectory.
        weights : str, optional
            A column that says how many identical subjects each one stands for.
        missing : {"drop", "raise"}
            A missing marker drops that measurement; a missing outcome or covariate drops the subject.
        eval_env : int or mapping
            Where formulas look for names that are not columns: how many frames above the caller, or a mapping.

        Returns
        -------
        JointMarkerEvent

        Raises
        ------
        DataError
            If the data are faulty, or the protocol that they need is not stated.
        """
        by_marker = {
            "re_formula": (re_formula, "~ 1"),
            "family": (family, "gaussian"),
            "association": (association, "value"),
            "association_formula": (association_formula, "~ 1"),
            "lag": (lag, 0.0),
            "post_formula": (post_formula, "~ 1"),
        }
        shared = {
            "event_formula": event_formula,
            "groups": groups,
            "time": time,
            "re_cov": re_cov,
            "baseline": baseline,
            "knots": knots,
            "strata": strata,
            "origin": origin,
            "time_varying": time_varying,
            "tie_order": tie_order,
            "prob_before": prob_before,
            "post_event": post_event,
            "weights": weights,
            "missing": missing,
        }
        resolved, frames = options.resolve(formula, by_marker, shared), {"data": data, "event_data": event_data}
        return cls._build(resolved, options.formulas_of(resolved), frames, caller_namespace(eval_env))

    @cached_property
    def _reader(self) -> Reader:
        learned = self._recipe.learned
        return Reader(
            self._options, self._scope, learned["responses"] if learned else [{} for _ in self._options["markers"]]
        )

    @property
    def _cohort(self) -> Cohort:
        return self._sample[0]  # type: ignore[no-any-return]

    def _read(self, frames: dict[str, pd.DataFrame]) -> dict[str, Table]:
        return self._reader.read(frames)

    def _select(self, tables: dict[str, Table]) -> tuple[Cohort, list[Any]]:
        learned = self._recipe.learned
        return build_cohort(self._reader, tables, None if learned is None else learned["causes"])

    def _learn(self) -> dict[str, Any]:
        learned = structure.learn(self._options, self._scope, self._cohort, self._sample[1], self._reader.covariates)
        return {**learned, "responses": self._reader.states}

    def _arrange(self, learned: dict[str, Any]) -> structure.Structure:
        return structure.Structure(self._options, self._scope, learned)

    @cached_property
    def _assembly(self) -> Assembly:
        return Assembly(self._structure, self._cohort, Units.of(self._structure, self._cohort))

    def _observe(self) -> Observed:
        for marker in self._structure.markers:
            if (
                set(marker.associations) - {"shared"}
                and self._options["time"] in marker.fixed.label_columns | marker.random.label_columns
            ):
                raise ValueError(
                    "The hazard needs the trajectory between visits, so time cannot be a factor. "
                    "Use a spline such as ns(), or association='shared'."
                )
        cohort, assembly = self._cohort, self._assembly
        if self._options["baseline"] == "weibull":
            remedy = "A Weibull has no finite density there: give an interval, or use another baseline."
            cohort.subjects.refuse(cohort.events.right == 0, "An event is at time 0 exactly", remedy)
        rule = self._rule or (
            4 if len(self._structure.effect_names) < 3 else 2,
            rules.time_power(self._structure, None),
        )
        return Observed(_OnDemand(assembly, *rule), assembly.scaling, cohort.weights, cohort.ids, cohort.visits)

    def _check_estimable(self) -> None:
        cohort, model = self._cohort, self._structure
        if self.nobs < 2 or not (cohort.events.end > cohort.events.entry).any():
            raise DataError("A fit needs at least two subjects, and some follow-up.")
        for part, (whitening, names) in self._assembly.units.checked.items():
            refuse_collinear(whitening, names, part)
        for marker, measured in zip(model.markers, cohort.markers):
            if np.ptp(measured.nearest) == 0:
                raise DataError(f"The marker {marker.label!r} is the same in every row, so there is nothing to fit.")
            if "slope" in marker.associations and model.time not in marker.columns:
                raise ValueError(f"The association 'slope' needs {model.time!r} in a formula of {marker.label!r}.")

    def _start(self) -> Floats:
        return fitting.start(self._assembly)

    def _maximize(self, start: Floats, weights: Floats, search: Search) -> tuple[Optimum, dict[str, Any]]:
        return fitting.maximize(self._assembly, start, weights, search)

    def _check_estimates(self, params: Floats) -> None:
        if np.isnan(params).any() and self._options["baseline"] == "weibull":
            raise DataError(
                f"The hazard falls faster than a Weibull's can on a clock that is at {self._structure.origin:g} when "
                "follow-up begins. Count time from there, or use baseline='gompertz', 'piecewise' or 'spline'."
            )

    def _with_details(self, details: dict[str, Any]) -> Self:
        # The copy shares the data, and evaluates the likelihood on the rule that its fit chose.
        model = object.__new__(type(self))
        model.__dict__ = {name: value for name, value in vars(self).items() if name != "_observed"}
        model._rule = details.get("levels", details["level"]), details["power"]
        return model

    def _facts(self) -> dict[str, str]:
        cohort, model = self._cohort, self._structure
        events, weights = cohort.events, cohort.weights
        counts: dict[str, Any] = {}
        for marker, measured in zip(model.markers, cohort.markers):
            counted, of = weights[cohort.subject[measured.rows]], "" if marker.name is None else f", {marker.name}"
            counts[f"Measurements{of}"], counts[f"Beyond a limit{of}"] = counted.sum(), counted @ ~measured.exact
        counts["Subjects not measured"] = weights @ (np.bincount(cohort.subject, minlength=len(cohort)) == 0)
        counts |= {
            f"Events, {c.name}": weights @ (events.cause == i) for i, c in enumerate(model.causes) if c.name is not None
        }
        counts |= {
            f"{kind.capitalize()}{' events' * (kind == 'exact')}": weights @ rows
            for kind, rows in events.kinds().items()
        }
        counts["Entered late"] = weights[self._assembly.entered_late].sum()
        facts = {"Event": split_formula(self._options["event_formula"])[0], "Rows": f"{len(cohort.visits):,}"}
        facts |= {name: f"{int(count):,}" for name, count in counts.items() if count}
        if cohort.subjects.dropped:
            facts["Subjects dropped"] = ", ".join(f"{n:,} {reason}" for reason, n in cohort.subjects.dropped.items())
        return facts | {"Baseline": self._options["baseline"]}

    def _conventions(self) -> list[str]:
        cohort, lines = self._cohort, ties.describe(self._cohort.protocol, self._options)
        if step := self._reader.outcome.resolution:
            lines.append(f"Event times are rounded to {step:g}, so each stands for an interval.")
        if origin := self._structure.origin:
            lines.append(
                f"Hazards begin at time {origin:.6g}, and the random effects are normal among those at risk then."
            )
        if len(self._assembly.entered_late):
            lines.append(
                "Delayed entry: each subject is conditioned on its marginal probability of surviving to entry."
            )
        if cohort.paths:
            lines.append(
                f"Values of {few(cohort.paths, 20)} hold until the next; the first also holds before its time."
            )
        return [*lines, "Visit and censoring times are taken as ignorable given the observed history."]

    def _biases(self) -> list[str]:
        return audit.against_protocol(self._cohort, self._structure, self._options).biases

    def _signature(self) -> Signature:
        cohort, events = self._cohort, self._cohort.events
        markers = []
        for marker, measured in zip(self._structure.markers, cohort.markers):
            weights, time = cohort.weights[cohort.subject[measured.rows]], cohort.time[measured.rows]
            # A density and a probability of the same numbers are not comparable.
            markers.append([*fingerprint(weights, measured.low, measured.high, time), float(marker.family.has_sd)])
        by_cause = [(events.cause == c).astype(float) for c in range(len(self._structure.causes))]
        by_cause.sort(key=lambda own: (cohort.weights @ own, cohort.weights @ (own * events.left)))
        return {
            "marker measurements": [total for marker in sorted(markers) for total in marker],
            "event times": fingerprint(cohort.weights, events.entry, events.left, events.right, *by_cause),
        }

    @property
    def _has_ties(self) -> bool:
        return any(self._cohort.protocol[order] for order in options.TIE_ORDERS)

    def _reordered(self, tie_order: str) -> Self:
        """Build the model under another order of ties. Only its post-event part is learned afresh."""
        other = self._variant(relearn=True, tie_order=tie_order)
        fresh = {key: (other._recipe.learned or {})[key] for key in ("post", "mixture")}
        return type(self)(replace(other._recipe, learned=(self._recipe.learned or {}) | fresh), other._frames)

    def _lacks(self, other: "JointMarkerEvent") -> str | None:
        cohorts = (self._cohort, other._cohort) if self._tables and other._tables else None
        return nesting.lacks(self._structure, other._structure, cohorts)

    def _endog_exog(self) -> tuple[Floats, Floats]:
        cohort = self._cohort
        measured = cohort.markers[0]
        order = np.argsort(cohort.visits.position[measured.rows])
        return measured.nearest[order], self._structure.markers[0].fixed.matrix(
            cohort.visits.take(measured.rows[order])
        )

    def conditional_loglike(self, params: ArrayLike | Mapping[str, float], random_effects: Any) -> pd.DataFrame:
        """Return each subject's log densities given its random effects.

        Their sum, with the log density of the random effects, is the integrand of the likelihood.

        Parameters
        ----------
        params : array_like or mapping
            The parameters. Those of the random effects' covariance play no part.
        random_effects : dict, DataFrame or array_like
            Effects by id, as in the results; or a row for each subject, in the order of `ids`; or one row for all.

        Returns
        -------
        DataFrame
            Columns ``marker`` and ``event``, by id. Survival counts from the origin, also under delayed entry.
        """
        cohort, model, params = self._cohort, self._structure, self._vector(params)
        given, everyone = self._effects(random_effects), np.arange(len(cohort))
        params[model.chol] = model.chol_row == model.chol_column
        assembly = Assembly(model, cohort, Units.plain(model))
        question = Question.survival(everyone, np.zeros(len(cohort)))
        question += Question(everyone, cohort.events, np.zeros(len(cohort), bool))
        likelihood = assembly.ask(question, 5, rules.time_power(model, params), given)
        values = likelihood.by_unit(assembly.scaling.to_internal(params), 0)[0]
        return pd.DataFrame(values.reshape(2, -1).T, cohort.ids, ["marker", "event"])

    def _effects(self, given: Any) -> Floats:
        names, ids = self._structure.effect_names, self.ids
        if isinstance(given, Mapping):
            rows = {key: row if isinstance(row, pd.Series) else pd.Series(np.ravel(row)) for key, row in given.items()}
            given = pd.DataFrame(rows).T
        if isinstance(given, pd.Series):
            given = given[names].to_numpy() if set(given.index) == set(names) else given.to_frame()
        if isinstance(given, pd.DataFrame):
            if len(absent := ids.difference(given.index)):
                raise ValueError(f"random_effects has no row for the subjects {few(absent)}.")
            given = (given[names] if set(names) <= set(given.columns) else given).loc[ids]
        values = np.asarray(given, float)
        values = values[:, None] if values.ndim == 1 and len(names) == 1 else values
        if values.shape not in ((), (len(names),), (1, len(names)), (len(ids), len(names))):
            raise ValueError(
                f"random_effects needs the effects {few(names, 12)}, for all or for each of {len(ids)} subjects."
            )
        return np.broadcast_to(values, (len(ids), len(names)))

    def audit(self) -> Report:
        """Say what was observed, and what to do about it. This needs no fit.

        Returns
        -------
        Report
            The kinds of event, the gaps between visits and what they vary with, ties and later rows, and event
            times that look rounded or that fall on visits.
        """
        return audit.audit(self._cohort, self._structure, self._options)

    def simulate(
        self, params: ArrayLike | Mapping[str, float], *, rng: Seed = None, visits: ArrayLike | None = None
    ) -> pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]:
        """Draw new markers and events for subjects with these covariates and entry times.

        Parameters
        ----------
        params : array_like or mapping
        rng : int or Generator, optional
        visits : list of float, optional
            The times of everyone's visits. By default the gaps are drawn from all those observed. Censoring
            times come from the reverse Kaplan-Meier estimate.

        Returns
        -------
        DataFrame, or (data, event_data) if the model was given both
            Ready for the same call of `from_formula`.
        """
        return simulate.simulate(
            self._reader, self._structure, self._cohort, self._tables, self._vector(params), rng, visits
        )
