"""Discrimination and calibration of dynamic predictions, at landmarks and horizons."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..base import plots, resampling
from ..base.estimates import Prediction
from ..base.report import group_of, quantile_cuts
from ..intake.errors import DataError, few
from ..numerics.accuracy import Followed
from ..numerics.arrays import Floats, Ints
from . import predict
from .cohort import Cohort
from .posterior import Fitted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_KEYS = ["landmark", "horizon"]


@dataclass(frozen=True, repr=False)
class Validation:
    """The accuracy of predicted risks. Every frame is indexed first by ``landmark`` and ``horizon``.

    Attributes
    ----------
    counts : DataFrame
        The subjects ``at_risk`` at the landmark, and the ``events`` and ``censored`` within the horizon.
    auc, brier : DataFrame
        The ``estimate``, ``se``, ``ci_lower`` and ``ci_upper``. They are NaN where follow-up is too short.
    calibration : DataFrame
        For each group of predicted risk: its ``subjects``, their mean ``predicted`` risk, and the ``observed``
        risk with its ``se`` and interval.
    roc : DataFrame
        The ``false_positive`` and ``true_positive`` rates at each ``threshold``.
    risks : DataFrame
        Each subject's predicted ``risk``, whether it is a ``case``, and its censoring ``weight``.
    """

    counts: pd.DataFrame
    auc: pd.DataFrame
    brier: pd.DataFrame
    calibration: pd.DataFrame
    roc: pd.DataFrame
    risks: pd.DataFrame

    def summary_frame(self) -> pd.DataFrame:
        """Return the counts, the AUC and the Brier score side by side."""
        parts = [
            table.add_prefix(f"{name}_").rename(columns={f"{name}_estimate": name})
            for name, table in (("auc", self.auc), ("brier", self.brier))
        ]
        return pd.concat([self.counts, *parts], axis=1)

    def __repr__(self) -> str:
        return str(self.summary_frame().drop(columns=["auc_se", "brier_se"]).to_string(float_format="{:.3f}".format))

    def _repr_html_(self) -> str:
        return str(self.summary_frame().to_html(float_format="{:.3f}".format))

    def plot_roc(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw the ROC curve of each landmark and horizon, on `ax` if it is given, and return the figure."""
        figure, axes = _square(ax, 1, "1 - specificity", "Sensitivity")
        for i, (key, curve) in enumerate(self.roc.groupby(_KEYS)):
            label = f"{_window(key)}: AUC {self.auc['estimate'][key]:.2f}"
            axes.plot(curve["false_positive"], curve["true_positive"], color=plots.colour(i), label=label)
        axes.legend(frameon=False, loc="lower right")
        return figure

    def plot_calibration(self, *, ax: "Axes | None" = None) -> "Figure":
        """Draw observed against predicted risk, by group, on `ax` if it is given, and return the figure."""
        top = min(1.05 * np.nanmax(self.calibration[["predicted", "ci_upper"]].to_numpy()), 1)
        figure, axes = _square(ax, top, "Predicted risk", "Observed risk")
        for i, (key, table) in enumerate(self.calibration.groupby(_KEYS)):
            axes.vlines(table["predicted"], table["ci_lower"], table["ci_upper"], color=plots.colour(i), linewidth=1)
            axes.plot(
                table["predicted"], table["observed"], "o-", color=plots.colour(i), label=_window(key), clip_on=False
            )
        axes.legend(frameon=False, loc="lower right")
        return figure


def _window(key: Any) -> str:
    return f"From {key[0]:g} to {key[0] + key[1]:g}"


def _square(ax: "Axes | None", top: float, xlabel: str, ylabel: str) -> tuple["Figure", Any]:
    figure, axes = plots.canvas(ax, (4.8, 4.8))
    axes.plot([0, top], [0, top], color="0.6", linewidth=0.8, linestyle="--")
    axes.set(xlim=(0, top), ylim=(0, top * 1.005), aspect="equal", xlabel=xlabel, ylabel=ylabel)
    return figure, axes


def as_recorded(cohort: Cohort, rounded: bool) -> Cohort:
    """Take rounded event times at their face value, and refuse other intervals."""
    events = cohort.events
    remedy = "Censoring weights need exact or rounded event times, so validate() does not apply."
    cohort.subjects.refuse(events.observed & ~events.exact & (not rounded), "The event lies in an interval", remedy)
    return replace(cohort, events=events.timed(events.middle))


def risks(fitted: Fitted, cohort: Cohort, landmarks: Floats, horizons: Floats, cause: int) -> Floats:
    """Predict by subject, landmark and horizon, with NaN for subjects who are not at risk at a landmark."""
    out = np.full((len(cohort), len(landmarks), len(horizons)), np.nan)
    for i, landmark in enumerate(landmarks):
        if (at_risk := cohort.events.at_risk(landmark)).any():
            start = np.full(at_risk.sum(), landmark)
            history = cohort.keep_subjects(at_risk).history(start)
            out[at_risk, i] = predict.event(fitted, history, start, landmark + horizons, "cumulative_incidence", cause)[
                0
            ]
    return out


def cross_validated(
    results: Any, folds: int, rng: resampling.Seed, n_jobs: int | None, grid: tuple[Floats, Floats, int]
) -> Floats:
    """Predict each subject from a fit to the other folds, which are balanced by cause."""
    causes = results.model._cohort.events.cause
    if not 2 <= folds <= len(causes):
        raise ValueError(f"folds must be from 2 to the number of subjects, not {folds!r}.")
    fold = np.empty(len(causes), int)
    fold[np.lexsort((np.random.default_rng(rng).random(len(causes)), causes))] = np.arange(len(causes)) % folds
    parts = resampling.run_jobs(partial(_held_out, fold, grid), results, range(folds), n_jobs, None, "Cross-validation")
    if failed := [k + 1 for k, part in enumerate(parts) if part is None]:
        raise DataError(f"The fit did not converge without fold {few(failed)}. Use more folds, or a simpler model.")
    return np.concatenate(parts)[np.argsort(np.argsort(fold, kind="stable"))]


def _held_out(fold: Ints, grid: tuple[Floats, Floats, int], results: Any, k: int) -> Floats | None:
    cohort = results.model._cohort
    found = resampling.refit(results, cohort.weights * (fold != k))
    if found is None:
        return None
    return risks(replace(results._fitted, params=found[0]), as_recorded(cohort, True).keep_subjects(fold == k), *grid)


def assess(cohort: Cohort, predicted: Floats, grid: tuple[Floats, Floats, int], bins: int, alpha: float) -> Validation:
    """Compare predicted risks with what followed."""
    (landmarks, horizons, cause), events = grid, cohort.events
    found: dict[str, dict[tuple[float, float], pd.DataFrame]] = {name: {} for name in Validation.__annotations__}
    for i, landmark in enumerate(landmarks):
        if not (rows := cohort.events.at_risk(landmark)).any():
            raise DataError(f"Nobody is at risk at the landmark {landmark:g}. Use one within the follow-up.")
        for j, horizon in enumerate(horizons):
            own = events.take(rows)
            followed = Followed(own.left, ~own.observed, own.cause == cause, cohort.weights[rows], landmark + horizon)
            for name, table in _measures(followed, predicted[rows, i, j], cohort.ids[rows], bins, alpha).items():
                found[name][float(landmark), float(horizon)] = table
    tables = {name: pd.concat(parts, names=_KEYS) for name, parts in found.items()}
    return Validation(**{n: t if n in ("calibration", "risks") else t.droplevel(-1) for n, t in tables.items()})


def _measures(followed: Followed, risk: Floats, ids: pd.Index, bins: int, alpha: float) -> dict[str, pd.DataFrame]:
    def with_intervals(*estimates: tuple[float, float]) -> pd.DataFrame:
        index = pd.RangeIndex(1, len(estimates) + 1, name="group")
        return Prediction.of(*np.transpose(estimates), index, "logit").summary_frame(alpha)  # type: ignore[call-arg,arg-type]

    counts, case = followed.counts, followed.case
    group = group_of(risk, quantile_cuts(risk, counts, bins))
    members = [followed.take(group == g) for g in range(group.max() + 1)]
    calibration = with_intervals(*(m.mean(m.case.astype(float)) for m in members)).rename(
        columns={"estimate": "observed"}
    )
    calibration.insert(0, "predicted", np.bincount(group, counts * risk) / np.bincount(group, counts))
    calibration.insert(0, "subjects", np.bincount(group, counts).astype(int))
    # With no events in a group, or only events, the exact binomial bound takes the place of an interval of no width.
    bound = (alpha / 2) ** (1 / np.maximum(np.bincount(group, counts * (followed.weights > 0)), 1))
    calibration["ci_upper"] = calibration["ci_upper"].mask(calibration["observed"] == 0, 1 - bound)
    calibration["ci_lower"] = calibration["ci_lower"].mask(calibration["observed"] == 1, bound)
    totals = {"at_risk": counts.sum(), "events": counts @ case, "censored": counts @ (followed.weights == 0)}
    return {
        "counts": pd.DataFrame([totals]).astype(int),
        "auc": with_intervals(followed.auc(risk)),
        "brier": with_intervals(followed.mean((case - risk) ** 2)),
        "calibration": calibration,
        "roc": pd.DataFrame(dict(zip(("threshold", "false_positive", "true_positive"), followed.roc(risk)))),
        "risks": pd.DataFrame({"risk": risk, "case": case, "weight": followed.weights / counts}, ids),
    }
