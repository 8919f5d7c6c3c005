"""Mean event times, as integrals of survival. Every array has a value for each curve."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.polynomial import legendre

from ...numerics.arrays import Floats, Mask
from ...numerics.jets import Jet
from .curves import EventCurves
from .quantiles import LOG_TIME_RANGE, time_of_rise

# An integral is cut where the cumulative hazard has risen by these amounts, so that every panel is smooth and on its
# own scale. Survival past the last is below rounding error.
_RISES = np.array([1e-8, 1e-6, 1e-4, 3e-3, 0.03, 0.2, 0.7, 2, 4, 7, 12, 20, 36])
# The Gauss-Legendre rule for each panel, on (-1, 1).
_NODES, _WEIGHTS = legendre.leggauss(8)


def restricted_mean(curves: EventCurves, start: Floats, stop: Floats) -> Jet:
    """Return ``E[min(T, stop) | T > start]``, which is `start` plus the integral of ``S(t) / S(start)`` up to `stop`.

    `stop` may be infinite. So is the mean if the tail is too heavy, and it then has no gradient.
    """
    at_start = curves.cumulative_hazard(start)
    area, end = _integrate(curves, lambda hazard: (at_start - hazard).exp(), start, stop)
    is_restricted = stop < np.inf
    if is_restricted.all():
        return area + start
    tail, tail_converges = _power_tail(curves, at_start, end)
    mean = area + start + tail.first_order_where(~is_restricted & tail_converges)
    is_finite = is_restricted | tail_converges
    return Jet.of(np.where(is_finite, mean.value, np.inf), [(mean, np.where(is_finite, 1, np.nan))], None)


def mean_between(curves: EventCurves, left: Floats, right: Floats) -> Jet:
    """Return ``E[T | left < T <= right]``, for finite ends that differ.

    It is `left` plus the integral of ``(S(t) - S(right)) / (S(left) - S(right))``.
    """
    at_left = curves.cumulative_hazard(left)
    at_right = curves.cumulative_hazard(right)
    log_probability = (at_right - at_left).log_event_probability()

    def probability_of_later(hazard: Jet) -> Jet:
        return (at_left - hazard - log_probability).exp() * (at_right - hazard).event_probability()

    area, _ = _integrate(curves, probability_of_later, left, right)
    return area + left


def _power_tail(curves: EventCurves, at_start: Jet, end: Floats) -> tuple[Jet, Mask]:
    """Return the integral of ``S(t) / S(start)`` from `end` on, and whether it converges.

    What is left of a heavy tail falls as ``t^-p``, with ``p = end h(end)``. Its integral is ``end S(end) / (p - 1)``.
    """
    has_end = end < np.inf
    end = np.where(has_end, end, curves.form.time_unit)
    power_less_one = curves.log_hazard(end).exp() * end - 1.0
    log_tail = at_start - curves.cumulative_hazard(end) - power_less_one.log() + np.log(end)
    return log_tail.exp(), has_end & (power_less_one.value > 0)


def _integrate(curves: EventCurves, integrand: Callable[[Jet], Jet], start: Floats, stop: Floats) -> tuple[Jet, Floats]:
    """Integrate a function of the cumulative hazard that falls as survival does. Also return where that ended."""
    cuts, end = _panels(curves.untracked, start, stop)
    total = Jet(np.zeros(len(start)))
    for low, high in pairwise(cuts):
        if not (high > low).any():
            continue
        # The rule is in log time, except from 0, where the panel holds almost no hazard.
        in_log_time = low > 0
        log_width = np.where(in_log_time, np.log(high / low), 0)
        for node, weight in zip((_NODES + 1) / 2, _WEIGHTS / 2):
            time = np.where(in_log_time, low * np.exp(log_width * node), high * node)
            time_by_node = np.where(in_log_time, time * log_width, high)
            term = integrand(curves.cumulative_hazard(time)) * (weight * time_by_node)
            total = (total + term).first_order()
    return total, end


def _panels(curves: EventCurves, start: Floats, stop: Floats) -> tuple[Floats, Floats]:
    """Return the edges of the panels in order, (edges, curves), and the time at which the integral can end.

    That is `stop`, or earlier if survival is negligible by then. If it is infinite, all the panels are empty.
    """
    edges, whole_rise = _edges_of_rises(curves, start, stop)
    end = np.where(whole_rise > _RISES[-1], np.minimum(edges[-1], stop), stop)
    last_edge = np.where(end < np.inf, end, start)
    if not curves.is_plain:
        # A few uncured subjects, or a small excess hazard, can change survival quickly and yet by little.
        edges += _edges_of_rises(curves.uncured, start, stop)[0]
    edges += [np.broadcast_to(time, start.shape) for time in curves.breaks()]
    return np.sort(np.clip([start, *edges, last_edge], start, last_edge), axis=0), end


def _edges_of_rises(curves: EventCurves, start: Floats, stop: Floats) -> tuple[list[Floats], Floats]:
    """Return the times at which the cumulative hazard has risen by each of `_RISES`, and its whole rise."""
    latest = np.minimum(stop, curves.form.time_unit * np.exp(LOG_TIME_RANGE))
    whole_rise = curves.cumulative_hazard(latest).value - curves.cumulative_hazard(start).value
    # If the hazard rises by less than 1 in all, the panels shrink in proportion.
    rises = np.minimum(_RISES[:, None] * np.minimum(whole_rise, 1), whole_rise)
    return [time_of_rise(curves, start, rise).value for rise in rises], whole_rise
