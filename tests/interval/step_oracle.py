"""The likelihood of a step baseline from its definition, with dense matrices, and its maximum by SciPy."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import optimize


def innermost(entry, left, right):
    """Return a time inside each innermost interval that can hold an event."""
    opening = [(t, -1 if t == r else 2) for t, r in zip(left, right)]
    closing = [(t, 1) for t in right if t < np.inf] + [(t, 1) for t in entry if t > 0]
    ends = sorted([(*end, "open") for end in opening] + [(*end, "close") for end in closing])
    times = np.array([(a[0] + b[0]) / 2 for a, b in pairwise(ends) if (a[2], b[2]) == ("open", "close")])
    return [t for t in times if (((left < t) | (left == right) & (left == t)) & (t <= right) & (right < np.inf)).any()]


@dataclass
class StepOracle:
    """`data` has entry, left, right, w, stratum and offset. The baseline can jump at `times` of the `strata`."""

    data: object
    design: np.ndarray
    effect: str
    strata: np.ndarray
    times: np.ndarray

    @classmethod
    def of(cls, data, columns, effect):
        found = [
            (name, time)
            for name, rows in data.groupby("stratum")
            for time in innermost(*(rows[end].to_numpy() for end in ("entry", "left", "right")))
        ]
        return cls(data, data[columns].to_numpy(float), effect, *map(np.array, zip(*found)))

    def passed(self, time, stratum, strictly=False):
        """Tell which jumps are over by each time, (rows, jumps)."""
        time, stratum = np.asarray(time, float)[:, None], np.asarray(stratum)[:, None]
        return (self.strata == stratum) & np.where(np.reshape(strictly, (-1, 1)), self.times < time, self.times <= time)

    def hazard(self, level):
        return level if self.effect == "ph" else np.log1p(level)

    def row_values(self, coefficients, jumps):
        """The arguments may be complex."""
        data = self.data
        risk = np.exp(self.design @ coefficients + data["offset"].to_numpy())
        exact, censored = (data["left"] == data["right"]).to_numpy(), np.isinf(data["right"].to_numpy())
        passed = [
            self.passed(data[end], data["stratum"], exact & (end == "left")) for end in ("entry", "left", "right")
        ]
        # Differences of the levels would lose a small jump after a large one.
        to_entry, to_left, to_right = passed
        at_entry, at_left, outlived, inside = (
            risk * (each @ jumps) for each in (to_entry, to_left, to_left & ~to_entry, to_right & ~to_left)
        )
        if self.effect == "po":
            outlived, inside = np.log1p(outlived / (1 + at_entry)), np.log1p(inside / (1 + at_left))
        within = np.where(censored, 1, inside)
        found = np.where(exact & (self.effect == "ph"), np.log(within) - within, np.log(-np.expm1(-within)))
        return np.where(censored, 0, found) - outlived

    def value(self, point):
        width = self.design.shape[1]
        return self.data["w"].to_numpy() @ self.row_values(point[:width], point[width:])

    def profile(self, coefficients):
        """Maximise over the logs of the jumps. An infinite one stops at a large value, and a zero at a small one."""

        def loss(logs):
            return -self.value(np.r_[coefficients, np.exp(logs)])

        found = optimize.minimize(
            loss,
            np.full(len(self.times), -2.0),
            jac=lambda logs: complex_gradient(loss, logs),
            bounds=[(-22, 22)] * len(self.times),
            options={"ftol": 1e-14, "gtol": 1e-8, "maxcor": 60},
        )
        return -found.fun


def complex_gradient(function, at):
    return np.array([function(at + 1e-30j * step).imag * 1e30 for step in np.eye(len(at))])
