"""The profile likelihood of the coefficients, in which a step baseline is at its maximum for each value of them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import LinAlgError

from ...base.estimation import Solution
from ...base.search import Search
from ...components.predictors import InternalCoordinates
from ...intake.events import Events
from ...numerics.arrays import Floats, Ints, sum_by
from ...numerics.groups import indicators
from ...numerics.likelihood import Evaluation
from ...numerics.step_fit import StepCovariates, StepFit
from ...numerics.step_model import StepModel
from ..data.sample import IntervalSample
from ..structure.fitted_baseline import STEPS, FittedBaseline, Origin
from ..structure.parameters import IntervalStructure
from ..structure.rows import PredictorRows
from .estimable import refuse_without_likelihood
from .fitting import IntervalTarget, whitened_design

# A start from the last baseline's tangent multiplies no rise by more than this, or by less than its reciprocal.
_LARGEST_FACTOR = 5.0
# With more strata, only their common level is allowed for in finding what rests on one cluster.
_MOST_LEVELS = 20


@dataclass(frozen=True)
class ProfileLikelihood:
    """The profile log-likelihood, in coordinates `theta` in which the design is whitened.

    Attributes
    ----------
    effect : {"ph", "po"}
    events : Events
    subject, stratum : (rows,)
    predictor : PredictorRows
        Centred at the `origin`, and whitened.
    origin : Origin
    weights : (subjects,)
        Those under which the baseline is fitted.
    model : StepModel
    start : (free rises,)
        Where the search for the baseline begins.
    """

    effect: str
    events: Events
    subject: Ints
    stratum: Ints
    predictor: PredictorRows
    origin: Origin
    weights: Floats
    model: StepModel
    start: Floats

    def total(self, theta: Floats, weights: Floats, order: int) -> Evaluation:
        """Sum over subjects, each counted `weights` times, with derivatives up to `order`."""
        if order == 0:
            return replace(Evaluation.zero(len(theta), 0), value=self._reweighted(weights).fit(theta).value)
        return self._reweighted(weights).evaluate(theta, None)[0]

    def by_subject(self, theta: Floats, order: int) -> tuple[Floats, Floats]:
        """Return each subject's log-likelihood and, if `order` is 1, its efficient score."""
        fit, covariates = self.fit(theta), StepCovariates(self.predictor.design)
        scores = np.empty((len(self.subject), 0))
        if order and len(theta):
            scores = fit.row_scores(covariates, fit.derivatives(covariates).tangent)
        count = len(self.weights)
        return sum_by(self.subject, fit.row_values(), count), sum_by(self.subject, scores, count)

    def risk(self, theta: Floats) -> Floats:
        """Return each row's relative risk."""
        with np.errstate(over="ignore"):
            return np.exp(self.predictor.linear(theta))

    def fit(self, theta: Floats, start: Floats | None = None) -> StepFit:
        """Maximise over the baseline."""
        return StepFit.of(self.model, self.risk(theta), self.start if start is None else start)

    def maximize(self, start: Floats, weights: Floats, search: Search) -> Solution:
        """Maximise over the coefficients, each time starting the baseline from the best point so far."""
        likelihood = self._reweighted(weights)
        best = _Point(start, -np.inf, likelihood.start, np.zeros((len(start), np.count_nonzero(likelihood.start))))

        def objective(theta: Floats, order: int) -> Evaluation:
            nonlocal best
            evaluation, point = likelihood.evaluate(theta, best.rises_near(theta))
            if evaluation.finite and point.value >= best.value:
                best = point
            return evaluation

        optimum = search.examine(objective, start, search.maximize(objective, start))
        fit = likelihood.fit(optimum.theta, best.rises_near(optimum.theta))
        details = {STEPS: FittedBaseline(fit.baseline, self.origin).to_record()}
        optimum = replace(optimum, converged=optimum.converged and fit.converged)
        return Solution(
            optimum, replace(likelihood, start=fit.rise), details, plain_scores=partial(self._plain_scores, fit)
        )

    def _plain_scores(self, fit: StepFit) -> tuple[Floats, Floats]:
        """Return the subjects' scores at a fixed baseline: by `theta`, and by the log level of each stratum."""
        residuals = fit.row_residuals()
        n_strata = int(self.stratum.max()) + 1
        levels = indicators(self.stratum, n_strata) if n_strata <= _MOST_LEVELS else np.ones((1, len(residuals)))
        by_theta, by_level = (
            sum_by(self.subject, (x * residuals).T, len(self.weights)) for x in (self.predictor.design, levels)
        )
        return by_theta, by_level

    def first_guess(self) -> Floats:
        """Return coefficients of 0 or, for odds with delayed entry, Cox's. At 0 the odds may have no finite maximum."""
        theta = np.zeros(len(self.predictor.design))
        if self.effect == "ph" or not self.model.has_late_entry:
            return theta
        model = _step_model("ph", self.events, self.weights[self.subject], self.stratum)
        cox = replace(self, effect="ph", model=model, start=model.start())
        optimum = cox.maximize(theta, self.weights, Search(maxiter=3)).optimum
        return optimum.theta if optimum.finite else theta

    def evaluate(self, theta: Floats, start: Floats | None) -> tuple[Evaluation, "_Point"]:
        """Return the profile with its derivatives, which are NaN if the baseline's information is not definite."""
        fit = self.fit(theta, start)
        try:
            score, hessian, tangent = fit.derivatives(StepCovariates(self.predictor.design))
        except LinAlgError:
            score, hessian, tangent = theta * np.nan, np.outer(theta, theta) * np.nan, np.empty((len(theta), 0))
        return Evaluation(fit.value, score, hessian), _Point(theta, fit.value, fit.rise, tangent)

    def _reweighted(self, weights: Floats) -> "ProfileLikelihood":
        if np.array_equal(weights, self.weights):
            return self
        model = _step_model(self.effect, self.events, weights[self.subject], self.stratum)
        return replace(self, weights=weights, model=model, start=model.start())


@dataclass(frozen=True)
class _Point:
    """The profile's `value` at `theta`, with the baseline's `rise` there and the `tangent` of the positive ones."""

    theta: Floats
    value: float
    rise: Floats
    tangent: Floats

    def rises_near(self, theta: Floats) -> Floats:
        """Follow the tangent to other coefficients."""
        rise = self.rise.copy()
        positive = rise > 0
        factor = 1 + (theta - self.theta) @ self.tangent / rise[positive]
        rise[positive] *= factor.clip(1 / _LARGEST_FACTOR, _LARGEST_FACTOR)
        return rise


def _step_model(effect: str, events: Events, weights: Floats, stratum: Ints) -> StepModel:
    return StepModel.of(effect, events.entry, events.left, events.right, weights, stratum)


def build_profile_target(structure: IntervalStructure, sample: IntervalSample) -> IntervalTarget:
    """Build the profile likelihood. If the structure has a fitted baseline, searches start from it."""
    refuse_without_likelihood(structure, sample)
    rows = structure.rows(sample.table)
    steps = structure.steps
    origin = Origin.of(rows.main, sample.weights * sample.events.observed) if steps is None else steps.origin
    centred = origin.centred(rows.main)
    whitened = whitened_design(structure.main, centred.design.T, sample.weights, "the formula")
    model = _step_model(structure.form.effect, sample.events, sample.weights, rows.stratum_numbers)
    likelihood = ProfileLikelihood(
        effect=structure.form.effect,
        events=sample.events,
        subject=sample.subject,
        stratum=rows.stratum_numbers,
        predictor=centred.whitened(whitened.matrix),
        origin=origin,
        weights=sample.subject_weights,
        model=model,
        start=model.start() if steps is None else model.rises(steps.baseline),
    )
    return IntervalTarget(
        likelihood=likelihood,
        scaling=InternalCoordinates.of(len(structure.layout), [whitened.block()]).scaling,
        weights=sample.subject_weights,
        maximizer=likelihood.maximize,
        whitened=[whitened],
    )
