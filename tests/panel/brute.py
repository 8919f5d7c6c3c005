"""The panel likelihood written out directly, one row at a time, with SciPy's matrix exponential."""

from itertools import pairwise

import numpy as np
from scipy.linalg import expm


class Brute:
    """Takes the options of ``from_formula`` and parameters by name, for formulas of plain numeric columns."""

    def __init__(self, params, options):
        self.params, self.options = dict(params), options
        moves = options["transitions"]
        self.states = sorted({*moves, *(b for ends in moves.values() for b in ends)})
        self.place = {state: i for i, state in enumerate(self.states)}
        self.knots = options.get("knots") or []

    def linear(self, owner, row, piece=0):
        total = 0.0
        for name, value in self.params.items():
            owners, term = name.split(".")
            if owner in owners.split("&"):
                known = {"Intercept": 1, **{f"piece{j + 2}": j + 1 == piece for j in range(len(self.knots))}}
                total += value * (known[term] if term in known else row[term])
        return total

    def jumps(self, row, piece):
        q = np.zeros((len(self.states),) * 2)
        for a, ends in self.options["transitions"].items():
            for b in ends:
                q[self.place[a], self.place[b]] = np.exp(self.linear(f"{a}->{b}", row, piece))
        return q

    def visits(self, row):
        has = [f"visit[{s}].Intercept" in self.params for s in self.states]
        return np.array([np.exp(self.linear(f"visit[{s}]", row)) for s in self.states]) * has

    def members(self, row):
        return np.isin(self.states, self.options.get("censored_states", {}).get(row["state"], [row["state"]]))

    def noisy(self, row):
        return "misclassification" in self.options and row["state"] in self.states and not self.flag(row, "true_state")

    def flag(self, row, option):
        name = self.options.get(option, False)
        return name if isinstance(name, bool) else bool(row[name])

    def record(self, row):
        if not self.noisy(row):
            return self.members(row).astype(float)
        odds = np.eye(len(self.states))
        for a, ends in self.options["misclassification"].items():
            for b in ends:
                odds[self.place[a], self.place[b]] = np.exp(self.linear(f"error[{a}->{b}]", row))
        return odds[:, self.place[row["state"]]] / odds.sum(axis=1)

    def paths(self, row, start, end, held=False):
        out = np.eye(len(self.states))
        for a, b in pairwise([start, *(k for k in self.knots if start < k < end), end]):
            q = self.jumps(row, np.searchsorted(self.knots, b))
            out = out @ expm((q * (not held) - np.diag(q.sum(axis=1) + self.visits(row))) * (b - a))
        return out

    def gap(self, before, row):
        held = self.flag(row, "exact_times")
        out = self.paths(before, before["t"], row["t"], held)
        died = set(np.array(self.states)[self.members(row)]) <= set(self.options.get("exact_states", ()))
        if died or (held and not (self.members(before) & self.members(row)).any()):
            out = out @ self.jumps(before, np.searchsorted(self.knots, row["t"]))
        elif self.flag(row, "unscheduled"):
            out = out * self.visits(before)
        return out * self.record(row)

    def first(self, row):
        if not self.noisy(row) and row["state"] in self.states:
            return self.record(row)
        if "initial" in self.options:
            odds = np.array([self.options["initial"].get(s, 0.0) for s in self.states])
        else:
            odds = np.exp([self.params.get(f"initial[{s}].Intercept", -np.inf) for s in self.states])
            odds[0] = 1
        odds = odds * (self.noisy(row) | self.members(row))
        return odds / odds.sum() * self.record(row)

    def loglikeobs(self, data):
        out = []
        for _, own in data.sort_values(["id", "t"]).groupby("id"):
            rows = own.to_dict("records")
            forward = self.first(rows[0])
            for before, row in pairwise(rows):
                forward = forward @ self.gap(before, row)
            out.append(np.log(forward.sum()))
        return np.array(out)
