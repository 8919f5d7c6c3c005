"""Where the risks of a validation come from: the fit, or refits without each fold of the subjects."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic

import numpy as np

from ..intake.errors import DataError, few
from ..intake.events import Events
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints, Mask
from .covariance import Covariance
from .exceptions import EstimationWarning
from .fit import Fit
from .problem import Problem, SampleT, StructureT
from .resampling import Seed, reweighted, run_jobs
from .validating import assess
from .validation import Validation
from .validation_windows import RiskWindows, ValidationCohort

# Of a structure, a sample, the parameters, the subjects to predict for, a landmark and times: (subjects, times).
RiskFunction = Callable[[StructureT, SampleT, Floats, Mask, float, Floats], Floats]


@dataclass(frozen=True)
class Validator(Generic[StructureT, SampleT]):
    """The arguments of ``validate`` that all estimators share, and the estimator's function that predicts a `risk`."""

    risk: RiskFunction[StructureT, SampleT]
    windows: RiskWindows
    is_external: bool
    folds: int | None
    bins: int
    alpha: float
    rng: Seed
    n_jobs: int | None

    def __post_init__(self) -> None:
        if self.folds is not None and self.is_external:
            raise ValueError("Give an external cohort as data, or folds to cross-validate the fitted one.")
        if self.bins < 1:
            raise ValueError("bins must be positive.")

    def design(self, fit: Fit) -> Covariance:
        """Return how the validated subjects were sampled. Those of another cohort are taken to be independent."""
        return Covariance(sampled=fit.sampled) if self.is_external else replace(fit.covariance, corrected=True)

    def validate(self, problem: Problem, fit: Fit, sample: SampleT, cohort: ValidationCohort) -> Validation:
        """Predict for a `sample`, whose outcomes are those of the `cohort`, and assess the predictions."""
        for landmark in self.windows.landmarks:
            if not cohort.may_be_at_risk(landmark).any():
                raise DataError(f"Nobody is at risk at the landmark {landmark:g}. Use one within the follow-up.")
        wanted = np.column_stack([cohort.predicted_for(landmark) for landmark in self.windows.landmarks])
        if self.folds is None:
            risks = self._risks(problem, sample, fit.params, wanted)
        else:
            fold = _draw_folds(cohort.events, self.folds, np.random.default_rng(self.rng))
            risks = self._cross_validated(problem, fit, wanted, fold)
        with np.errstate(all="ignore"):
            return assess(cohort, self.windows, risks, self.bins, self.alpha)

    def _risks(self, problem: Problem, sample: SampleT, params: Floats, wanted: Mask) -> Floats:
        """Predict, (subjects, landmarks, lengths), with NaN but where a subject is `wanted` at a landmark."""
        lengths = self.windows.lengths
        risks = np.full((*wanted.shape, len(lengths)), np.nan)
        for i, landmark in enumerate(self.windows.landmarks):
            if (subjects := wanted[:, i]).any():
                with np.errstate(all="ignore"):
                    times = landmark + lengths
                    risks[subjects, i] = self.risk(problem.structure, sample, params, subjects, landmark, times)
        return risks

    def _cross_validated(self, problem: Problem, fit: Fit, wanted: Mask, fold: Ints) -> Floats:
        task = partial(self._held_out, fit, wanted, fold)
        by_fold = run_jobs(task, problem, range(fold.max() + 1), self.n_jobs, None, "Cross-validation")
        if failed := [k + 1 for k, risks in enumerate(by_fold) if risks is None]:
            raise DataError(f"The fit did not converge without fold {few(failed)}. Use more folds, or a simpler model.")
        risks = np.empty((*wanted.shape, len(self.windows.lengths)))
        for k, held_out in enumerate(by_fold):
            risks[fold == k] = held_out
        return risks

    def _held_out(self, fit: Fit, wanted: Mask, fold: Ints, problem: Problem, k: int) -> Floats | None:
        refit = reweighted(problem, fit, problem.subjects.weights * (fold != k))
        if refit is None:
            return None
        refitted = problem.as_fitted(refit.solution.details)
        return self._risks(refitted, problem.sample, refit.params, wanted & (fold == k)[:, None])[fold == k]


def at_face_value(events: Events, resolution: float | None) -> Events:
    """Take event times that were rounded to a `resolution` as exact."""
    return events.timed(events.middle) if resolution else events


def warn_of_dropped(table: Table, what: str) -> None:
    """Say what was left out of an external cohort."""
    if table.dropped:
        reasons = ", ".join(f"{count} {reason}" for reason, count in table.dropped.items())
        warnings.warn(f"{what} left out of the validation: {reasons}.", EstimationWarning, stacklevel=3)


def _draw_folds(events: Events, folds: int, rng: np.random.Generator) -> Ints:
    """Give each subject a fold, at random but balanced by cause."""
    count = len(events.cause)
    if not 2 <= folds <= count:
        raise ValueError(f"folds must be from 2 to the number of subjects, not {folds!r}.")
    shuffled_within_cause = np.lexsort((rng.random(count), events.cause))
    fold = np.empty(count, int)
    fold[shuffled_within_cause] = np.arange(count) % folds
    return fold
