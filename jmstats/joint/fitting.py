"""Starting values, and the climb to a quadrature rule on which the estimates no longer move."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..base.search import Evaluate, Search, objective_of
from ..numerics.arrays import Floats, cross_products
from ..numerics.newton import Optimum
from ..numerics.uncertainty import Uncertainty
from . import rules
from .assembly import Assembly
from .likelihood import JointLikelihood, inverse_root

_SAMPLE = 1000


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


def _power(assembly: Assembly, theta: Floats) -> float:
    return rules.time_power(assembly.structure, assembly.scaling.to_user(theta))


def maximize(assembly: Assembly, theta: Floats, weights: Floats, search: Search) -> tuple[Optimum, dict[str, Any]]:
    """Fit on finer and finer rules until the estimates move by under 2% of a standard error.

    A subject on which two rules already agree climbs no further: usually only a few have an awkward posterior.
    """
    first, level, levels = theta, 0, np.zeros(len(weights), np.int8)
    previous: tuple[Optimum, JointLikelihood] | None = None
    while True:
        power = _power(assembly, theta)
        likelihood = assembly.observed(levels, power)
        objective = objective_of(likelihood, weights)
        found = search(
            objective, _positive_diagonal(assembly, theta) if search.maxiter else theta, 2e-3 if level else 1e-2
        )
        if level == 0 and search.restarts:
            found = _restarted(assembly, objective, first, found, search)
        shift, error = np.inf, np.inf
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
    found = search.examine(objective, first, found)
    details = {
        "level": int(levels.max()),
        "levels": levels,
        "power": power,
        **_boundary(assembly, found.theta),
    }
    value = likelihood.total(found.theta, weights, 0).value
    # A Weibull's shape can go below 0 when the hazards begin after time 0.
    found = replace(found, converged=found.converged and not np.isnan(assembly.scaling.to_user(found.theta)).any())
    return replace(found, value=value), {**details, "integration_error": error, "integration_shift": shift}


def _restarted(assembly: Assembly, objective: Evaluate, start: Floats, found: Optimum, search: Search) -> Optimum:
    return found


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
    least = tolerance * min([1.0, *(np.exp(theta[j]) for marker in structure.markers for j in marker.log_sd)])
    sds = np.linalg.norm(effects @ root, axis=1) / np.abs(np.diag(effects))
    vanished = [name for name, sd in zip(structure.effect_names, sds) if sd < least]
    return {"rank": int(np.linalg.matrix_rank(np.nan_to_num(root), least)), "vanished": vanished}
