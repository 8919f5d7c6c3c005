"""Starting values, and the climb to a quadrature rule on which the estimates no longer move."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..base.search import Evaluate, Search, objective_of
from ..numerics.arrays import Floats, cross_products
from ..numerics.likelihood import Evaluation
from ..numerics.newton import Optimum
from ..numerics.uncertainty import Uncertainty
from . import rules
from .assembly import Assembly
from .likelihood import JointLikelihood, inverse_root
from .structure import Structure

_SAMPLE = 1000
# The optimiser's tolerance on the first rule, and on the others.
_ROUGH, _FINE = 1e-2, 2e-3
# Information below this leaves an internal coordinate uncertain by more than 0.5, and other optima can then compete.
_WEAK = 4.0
_LEAST_ITERATIONS = 10
# Residual SDs, as shares of the marker's: one that may be on its way to zero, and one too small to compute with.
_SMALL_SD, _LEAST_SD = 0.03, 1e-6


def start(assembly: Assembly) -> Floats:
    """Return starting values: for a large cohort, the fit to a part of it, if that determines everything."""
    cohort = assembly.cohort
    if len(cohort) >= 4 * _SAMPLE:
        kept = np.random.default_rng(0).random(len(cohort)) < max(_SAMPLE / len(cohort), 1 / 16)
        part = Assembly(assembly.structure, cohort.keep_subjects(kept), assembly.units)
        theta = start(part)
        likelihood = part.observed(0, _power(part, theta))
        found = Search(maxiter=25)(objective_of(likelihood, part.cohort.weights), theta, 0.03)
        if found.converged and np.linalg.eigvalsh(-found.hessian)[0] > 0.5:
            return found.theta
    theta = _mixed_model(assembly)
    events, weights = cohort.events, cohort.weights
    exposure = weights @ (events.middle - events.entry)
    for c, (cause, whitening) in enumerate(zip(assembly.structure.causes, assembly.units.hazard)):
        theta[cause.gamma[0]] = np.log(max(weights @ (events.cause == c), 0.5) / exposure) / whitening[0, 0]
    return theta


def _mixed_model(assembly: Assembly) -> Floats:
    """Fit the markers alone by a few EM steps, treating those that are not Gaussian as if they were."""
    structure, cohort, size = assembly.structure, assembly.cohort, len(assembly.structure.effect_names)
    weights, theta, parts = cohort.weights, np.zeros(len(structure.layout)), []
    for marker, unit, measured in zip(structure.markers, assembly.units.markers, cohort.markers):
        table, subject = cohort.visits.take(measured.rows, marker.columns), cohort.subject[measured.rows]
        x, z = unit.fixed.T @ marker.fixed.matrix(table).T, unit.random.T @ marker.random.matrix(table).T
        gram = cross_products([*z, *x, marker.family.rough(measured.nearest) / unit.unit], subject, len(cohort))
        parts.append((marker, slice(marker.effects[0], marker.effects[-1] + 1), gram, max(weights[subject].sum(), 1)))
    covariance, variances = 0.5 * np.eye(size), np.full(len(parts), 0.3)
    for _ in range(5):
        precision, pull = np.zeros((size, size, len(cohort))) + np.linalg.inv(covariance)[:, :, None], []
        for (marker, own, gram, _), variance in zip(parts, variances):
            precision[own, own] += gram[: len(marker.effects), : len(marker.effects)] / variance
        root = inverse_root(precision)
        spread = np.einsum("kin,kjn->ijn", root, root)
        for (marker, own, gram, _), variance in zip(parts, variances):
            # Generalised least squares for the fixed effects, which EM alone would move very slowly.
            q = len(marker.effects)
            shrunk = np.einsum("ijn,jbn->ibn", spread[own, own], gram[:q, q:]) * (weights / variance)
            normal = gram[q:, q:] @ weights - np.einsum("ian,ibn->ab", gram[:q, q:], shrunk)
            theta[marker.beta] = np.linalg.lstsq(normal[:-1, :-1], normal[:-1, -1], rcond=None)[0]
            pull.append(np.r_[-theta[marker.beta], 1] @ gram[:q, q:] / variance)
        mean = np.einsum("ijn,jn->in", spread, np.vstack(pull))
        covariance = ((mean * weights) @ mean.T + spread @ weights) / weights.sum() + 1e-8 * np.eye(size)
        covariance = np.diag(np.diag(covariance)) if structure.diagonal else covariance
        for m, (marker, own, gram, count) in enumerate(parts):
            q, fixed = len(marker.effects), np.r_[-theta[marker.beta], 1]
            residual = np.vstack([-mean[own], np.broadcast_to(fixed[:, None], (len(fixed), len(cohort)))])
            squares = np.einsum("an,abn,bn->n", residual, gram, residual) + (gram[:q, :q] * spread[own, own]).sum(
                (0, 1)
            )
            variances[m] = max(squares @ weights / count, 1e-10)
    theta[structure.chol] = np.linalg.cholesky(covariance)[structure.chol_row, structure.chol_column]
    for marker, variance in zip(structure.markers, variances):
        theta[np.r_[marker.log_sd, marker.post_log_sd]] = np.log(variance) / 2
    return theta


def _objective(assembly: Assembly, likelihood: JointLikelihood, weights: Floats) -> Evaluate:
    """Return the log-likelihood, made flat in a residual SD that has run to zero.

    Nothing is left to gain by following it further, and the other derivatives would drown in rounding error.
    """
    log_sds = assembly.structure.log_sds

    def evaluate(theta: Floats, order: int) -> Evaluation:
        found = likelihood.total(theta, weights, order)
        if (theta[log_sds] < np.log(_LEAST_SD)).any():
            return replace(found, value=np.nan)
        for j in log_sds[theta[log_sds] < np.log(_SMALL_SD)] if order == 2 else ():
            if -1e-3 < found.score[j] < 1e-4 and abs(found.hessian[j, j]) < 1e-2:
                found.score[j] = found.hessian[j] = found.hessian[:, j] = 0
        return found

    return evaluate


def _power(assembly: Assembly, theta: Floats) -> float:
    return rules.time_power(assembly.structure, assembly.scaling.to_user(theta))


def maximize(assembly: Assembly, theta: Floats, weights: Floats, search: Search) -> tuple[Optimum, dict[str, Any]]:
    """Fit from `theta`. If a variance collapses or a direction is weakly determined, try other starts too."""
    best, details = _refined(assembly, theta, weights, search)
    if not search.restarts or search.maxiter < _LEAST_ITERATIONS or not np.isfinite(best.hessian).all():
        return best, details
    collapsed = _boundary(assembly, best.theta, 0.05)["rank"] < len(assembly.structure.effect_names)
    if best.converged and not collapsed and np.linalg.eigvalsh(-best.hessian)[0] > _WEAK:
        return best, details
    objective = _objective(assembly, assembly.observed(0, _power(assembly, theta)), weights)
    scouted = [search.scouting()(objective, other, _ROUGH) for other in _other_starts(assembly.structure, theta)]
    # The roughest rule can flatter a start, so each that looks higher is fitted in full before it is believed.
    tried = [objective(best.theta, 0).value if best.converged else -np.inf]
    for found in sorted((found for found in scouted if found.converged), key=lambda found: -found.value):
        if found.value > tried[0] + 0.02 and np.abs(np.array(tried) - found.value).min() > 0.02:
            tried.append(found.value)
            other, its_details = _refined(
                assembly, found.theta, weights, replace(search.afresh(), iterations=found.iterations)
            )
            is_sound = other.converged and its_details["integration_shift"] < 0.05
            # A far higher point that did not converge still shows that the first is not the maximum.
            margin = (0.01 if best.converged else -0.01) if is_sound else 2.0
            if other.value > best.value + margin:
                return other, its_details
    return best, details


def _refined(assembly: Assembly, start: Floats, weights: Floats, search: Search) -> tuple[Optimum, dict[str, Any]]:
    """Fit on finer and finer rules until the estimates move by under 2% of a standard error.

    A subject on which two rules already agree climbs no further: usually only a few have an awkward posterior.
    """
    theta, level, levels = start, 0, np.zeros(len(weights), np.int8)
    previous: tuple[Optimum, JointLikelihood] | None = None
    while True:
        power = _power(assembly, theta)
        likelihood = assembly.observed(levels, power)
        objective = _objective(assembly, likelihood, weights)
        theta = _positive_diagonal(assembly, theta) if search.maxiter else theta
        found = search(objective, theta, _FINE if level else _ROUGH)
        shift, error = np.inf, np.inf
        # Too rough a rule can show a saddle from which no step leads up.
        found = replace(found, converged=found.converged and np.linalg.eigvalsh(-found.hessian)[0] > -0.05)
        if previous is not None and found.converged:
            shift, error = _movement(assembly, previous[0], found), abs(found.value - previous[0].value)
        # The error of a sum over subjects grows with their number, and matters less as it does.
        accurate = shift < 0.02 and error < max(0.02, 2e-5 * weights.sum())
        if accurate or not rules.can_refine(assembly.structure, level) or search.iterations >= search.maxiter:
            break
        climbing = levels == level
        if previous is not None:
            coarse, fine = (rule.by_subject(found.theta, 0)[0] for rule in (previous[1], likelihood))
            climbing &= ~(np.abs(fine - coarse) < 5e-6)
        usable = np.isfinite(np.r_[found.value, found.hessian.ravel(), assembly.scaling.to_user(found.theta)]).all()
        theta, previous = (found.theta, (found, likelihood)) if usable else (theta, None)
        level += 1
        levels[climbing] = level
    found = search.examine(objective, start, found)
    details = {"level": int(levels.max()), "levels": levels, "power": power, **_boundary(assembly, found.theta)}
    # A Weibull's shape can go below 0 when the hazards begin after time 0.
    converged = found.converged and not np.isnan(assembly.scaling.to_user(found.theta)).any()
    found = replace(found, value=likelihood.total(found.theta, weights, 0).value, converged=converged)
    return found, {**details, "integration_error": error, "integration_shift": shift}


def _other_starts(structure: Structure, start: Floats) -> Iterator[Floats]:
    """Share the markers' variance out in other ways, each with associations of either sign.

    With few measurements the markers hardly tell error from real variation, and the event decides between them.
    """
    row, column = structure.chol_row, structure.chol_column
    first = np.isin(row, [marker.effects[0] for marker in structure.markers])
    linked = np.concatenate([cause.linked for cause in structure.causes])
    for level, others, error in ((0.7, 0.1, 0.7), (0.2, 0.2, 0.9), (0.7, 0.7, 0.3)):
        for association in (1.0, -1.0) if len(linked) else (0.0,):
            theta = start.copy()
            theta[structure.chol] = (row == column) * np.where(first, level, others)
            theta[structure.log_sds], theta[linked] = np.log(error), association / np.sqrt(max(len(linked), 1))
            yield theta


def _positive_diagonal(assembly: Assembly, theta: Floats) -> Floats:
    """Choose the usual one among the Cholesky factors that give the same covariance."""
    structure, theta = assembly.structure, theta.copy()
    theta[structure.chol] *= np.where(np.diag(structure.cholesky(theta)) < 0, -1, 1)[structure.chol_column]
    return theta


def _movement(assembly: Assembly, coarse: Optimum, fine: Optimum) -> float:
    """Return the largest change in an estimate or in its standard error, as a share of that standard error."""
    scaling, convert = assembly.scaling, partial(_positive_diagonal, assembly)
    old, new = (Uncertainty.from_information(-fit.hessian, scaling.jacobian(fit.theta)).se for fit in (coarse, fine))
    moved = np.abs(scaling.to_user(convert(fine.theta)) - scaling.to_user(convert(coarse.theta)))
    return float(np.nanmax(np.r_[0, moved / new, np.abs(old / new - 1) / 2]))


def _boundary(assembly: Assembly, theta: Floats, tolerance: float = 1e-3) -> dict[str, Any]:
    """Give the ``rank`` of the random effects' covariance, and name those whose variance has ``vanished``."""
    structure, effects = assembly.structure, assembly.units.effects(assembly.structure)
    root = structure.cholesky(theta)
    least = tolerance * min(
        [1.0, *(max(np.exp(theta[j]), 1e-3) for marker in structure.markers for j in marker.log_sd)]
    )
    sds = np.linalg.norm(effects @ root, axis=1) / np.abs(np.diag(effects))
    vanished = [name for name, sd in zip(structure.effect_names, sds) if sd < least]
    return {"rank": int(np.linalg.matrix_rank(np.nan_to_num(root), least)), "vanished": vanished}
