"""The log density of one measurement, with its derivatives by each channel: the predictor, then any log SD."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import special

from ..numerics.arrays import Floats
from ..numerics.quadrature import product_rule

LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)


@dataclass(frozen=True)
class Density:
    """Log densities, their `first` derivatives by channel, and their `second` by ordered pair of channels.

    `stiffness` stands for minus the second derivative by the predictor, and is never negative.
    """

    value: Floats
    first: list[Any]
    second: dict[tuple[int, int], Any]
    stiffness: Any


Kernel: TypeAlias = Callable[..., Density]


def gaussian(y: Floats, _: Floats, eta: Floats, log_sd: Floats) -> Density:
    """Return the normal density."""
    precision = np.exp(-log_sd)
    z = (y - eta) * precision
    second = {(0, 0): -(precision**2), (0, 1): -2 * z * precision, (1, 1): -2 * z**2}
    return Density(-0.5 * z**2 - log_sd - LOG_ROOT_2PI, [z * precision, z**2 - 1], second, precision**2)


def censored(low: Floats, high: Floats, eta: Floats, log_sd: Floats) -> Density:
    """Return the normal probability of an interval, either end of which may be infinite."""
    precision = np.exp(-log_sd)
    a, b = (low - eta) * precision, (high - eta) * precision
    # Reflected into the lower tail, the two probabilities do not cancel.
    far, near = special.log_ndtr(np.minimum(a, -b)), special.log_ndtr(np.minimum(b, -a))
    value = near + np.log(-np.expm1(far - near))
    at_a, at_b = (np.exp(-0.5 * end**2 - LOG_ROOT_2PI - value) for end in (a, b))
    a, b = np.where(np.isfinite(low), a, 0), np.where(np.isfinite(high), b, 0)
    moments = []
    for _ in range(4):
        moments.append(at_a - at_b)
        at_a, at_b = at_a * a, at_b * b
    m0, m1, m2, m3 = moments
    bend = (m1 - m0**2) * precision**2
    second = {(0, 0): bend, (0, 1): (m2 - m0 - m0 * m1) * precision, (1, 1): m3 - m1 - m1**2}
    return Density(value, [m0 * precision, m1], second, np.abs(bend))


def binomial(y: Floats, _: Floats, eta: Floats) -> Density:
    """Return the Bernoulli probability, with a logit link."""
    against = np.minimum((1 - 2 * y) * eta, 300)
    odds = np.exp(against)
    right = 1 / (1 + odds)
    wrong = odds * right
    variance = wrong * right
    return Density(np.log(right), [(2 * y - 1) * wrong], {(0, 0): -variance}, variance)


def poisson(y: Floats, _: Floats, eta: Floats) -> Density:
    """Return the Poisson probability, with a log link."""
    mean = np.exp(np.minimum(eta, 300))
    return Density(y * eta - mean - special.gammaln(y + 1), [y - mean], {(0, 0): -mean}, mean)


def either_order(kernel: Kernel) -> Kernel:
    """Mix a pre-event and a post-event density, for a tied measurement whose order is unknown.

    The channels are the predictor, the post-event shift, the log odds of coming first, and any two log SDs.
    """

    def mixture(low: Floats, high: Floats, eta: Floats, shift: Floats, odds: Floats, *log_sds: Floats) -> Density:
        parts = kernel(low, high, eta, *log_sds[:1]), kernel(low, high, eta + shift, *log_sds[1:])
        logs = parts[0].value + special.log_expit(odds), parts[1].value + special.log_expit(-odds)
        value, prior = np.logaddexp(*logs), special.expit(odds)
        shares = [np.exp(log - value) for log in logs]
        # For each part: which of its own channels each channel of the mixture moves.
        routes = ({0: 0, 3: 1}, {0: 0, 1: 0, 4: 1})
        channels = range(3 + len(log_sds))
        slopes = [[part.first[route[c]] if c in route else 0.0 for c in channels] for part, route in zip(parts, routes)]
        slopes[0][2], slopes[1][2] = 1 - prior, -prior
        apart = [before - after for before, after in zip(*slopes)]
        second = {}
        for c in channels:
            for d in channels[c:]:
                second[c, d] = shares[0] * shares[1] * apart[c] * apart[d]
                for share, part, route in zip(shares, parts, routes):
                    if c in route and d in route:
                        second[c, d] += share * part.second[route[c], route[d]]
        second[2, 2] -= prior * (1 - prior)
        first = [shares[0] * before + shares[1] * after for before, after in zip(*slopes)]
        return Density(value, first, second, shares[0] * parts[0].stiffness + shares[1] * parts[1].stiffness)

    return mixture


@dataclass(frozen=True)
class Family:
    """A kind of marker. `rough` puts a measurement near the scale of the predictor, for starting values."""

    kernel: Kernel
    link: str
    mean: Callable[[Floats], Floats]
    rough: Callable[[Floats], Floats]
    draw: Callable[[np.random.Generator, Floats, Floats], Floats]

    @property
    def has_sd(self) -> bool:
        """Whether it has a residual standard deviation."""
        return self.kernel is gaussian

    def marginal(self, eta: Floats, sd: Floats) -> Floats:
        """Return the mean measurement when the predictor is itself normal."""
        if self.link != "logit":
            return eta if self.has_sd else np.exp(eta + sd**2 / 2)
        rule = product_rule((120,))
        return np.asarray(sum(w * special.expit(eta + sd * node) for node, w in zip(rule.nodes[0], rule.weights)))


FAMILIES = {
    "gaussian": Family(gaussian, "identity", np.positive, np.positive, lambda rng, mean, sd: rng.normal(mean, sd)),
    "binomial": Family(binomial, "logit", special.expit, lambda y: 5 * y - 2.5, lambda rng, p, _: rng.binomial(1, p)),
    "poisson": Family(poisson, "log", np.exp, lambda y: np.log(y + 0.5), lambda rng, mean, _: rng.poisson(mean)),
}
