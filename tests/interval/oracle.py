"""The documented distributions, written from SciPy's, one subject at a time."""

import numpy as np
from scipy import integrate, interpolate, stats

BASELINES = [
    "exponential",
    "weibull",
    "gompertz",
    "piecewise",
    "spline",
    "lognormal",
    "loglogistic",
    "gamma",
    "gengamma",
]
COMBINATIONS = [(b, e) for b in BASELINES for e in ("ph", "aft", "po") if (b, e) != ("piecewise", "aft")]
KNOTS = [2.0, 4.5]
SHAPES = {
    "weibull": {"log_shape": 0.3},
    "gompertz": {"slope": 0.12},
    "piecewise": {"piece2": 0.4, "piece3": -0.3},
    "spline": {f"spline{j + 1}": value for j, value in enumerate([0.5, -0.4, 0.6, 0.1, 0.4])},
    "lognormal": {"log_sigma": -0.2},
    "loglogistic": {"log_shape": 0.6},
    "gamma": {"log_shape": 0.5},
    "gengamma": {"log_sigma": -0.1, "q": 0.6},
}


def options(baseline, effect):
    return {"baseline": baseline, "effect": effect, "knots": KNOTS if baseline in ("piecewise", "spline") else None}


def intercept_scale(baseline, effect):
    if baseline in ("piecewise", "spline"):
        return "ph"
    if effect == "aft" or (baseline, effect) == ("loglogistic", "po"):
        return effect
    return "ph" if baseline in ("exponential", "weibull", "gompertz") else "aft"


def parameters(baseline, effect):
    shape = {f"baseline.{name}": value for name, value in SHAPES.get(baseline, {}).items()}
    if (baseline, effect) == ("gompertz", "aft"):
        shape = {"baseline.asinh_slope": np.arcsinh(shape["baseline.slope"])}
    return {"Intercept": 1.3 if intercept_scale(baseline, effect) == "aft" else -1.9, "x": 0.35, "arm": -0.3, **shape}


def standard(baseline, effect, span, shape=None):
    """Return the survival function and the density when the intercept and the covariates are 0."""
    p = list(SHAPES.get(baseline, {}).values()) if shape is None else shape
    if baseline == "piecewise":
        edges, rates = np.r_[0, KNOTS, np.inf], np.exp(np.r_[0, p])
        survival = lambda t: np.exp(-rates @ np.diff(np.minimum(edges, t)))  # noqa: E731
        return survival, lambda t: rates[np.searchsorted(KNOTS, t)] * survival(t)
    if baseline == "spline":
        spline = interpolate.BSpline(np.r_[[span[0]] * 4, KNOTS, [span[1]] * 4], np.r_[0, p], 3)
        end, easing = span[1], span[1] / 4 if effect == "aft" else 1e-300

        def hazard(t):
            past = np.clip(t - end, 0, easing)
            return np.exp(spline(np.minimum(t, end)) + spline(end, 1) * past * (1 - past / easing / 2))

        grid = np.linspace(0, 4 * end, 16_001)
        total = interpolate.PPoly(
            np.hstack([interpolate.CubicSpline(part, hazard(part)).c for part in (grid[:4001], grid[4000:])]), grid
        ).antiderivative()
        return lambda t: np.exp(-total(t)), lambda t: hazard(t) * np.exp(-total(t))
    law, arguments = {
        "exponential": lambda: (stats.expon, ()),
        "weibull": lambda: (stats.weibull_min, (np.exp(p[0]),)),
        "gompertz": lambda: (stats.gompertz, (1 / p[0], 0, 1 / p[0])),
        "lognormal": lambda: (stats.lognorm, (np.exp(p[0]),)),
        "loglogistic": lambda: (stats.fisk, (np.exp(p[0]),)),
        "gamma": lambda: (stats.gamma, (np.exp(p[0]),)),
        "gengamma": lambda: (stats.gengamma, (p[1] ** -2, p[1] / np.exp(p[0]), 0, p[1] ** (2 * np.exp(p[0]) / p[1]))),
    }[baseline]()
    return lambda t: law.sf(t, *arguments), lambda t: law.pdf(t, *arguments)


class Oracle:
    def __init__(self, baseline, effect, span):
        self.effect, self.anchor = effect, intercept_scale(baseline, effect)
        self.params, self.base = parameters(baseline, effect), standard(baseline, effect, span)

    def both(self, t, row):
        """Return survival and the density."""
        acting = {"ph": 0.0, "aft": 0.0, "po": 0.0}
        acting[self.anchor] += self.params["Intercept"]
        acting[self.effect] += self.params["x"] * row["x"] + self.params["arm"] * row["arm"]
        power, slow, odds = (np.exp(acting[scale]) for scale in ("ph", "aft", "po"))
        survival, density = (function(t / slow) for function in self.base)
        survival, density = survival**power, power * survival ** (power - 1) * density / slow
        below = survival + odds * (1 - survival)
        return survival / below, odds * density / below**2

    def survival(self, t, row):
        return 0.0 if t == np.inf else self.both(t, row)[0]

    def loglike(self, row):
        left, right = row["left"], row["right"]
        seen = self.both(left, row)[1] if left == right else self.survival(left, row) - self.survival(right, row)
        return np.log(seen / self.survival(row["entry"], row))


def area(function, low, high):
    """Integrate a vectorised function by Simpson's rule."""
    grid = np.linspace(low, high, 6001)
    return integrate.simpson(function(grid), x=grid)


def numerical_derivative(function, at, step=1e-5):
    return np.array([(function(at + d) - function(at - d)) / (2 * step) for d in step * np.eye(len(at))])
