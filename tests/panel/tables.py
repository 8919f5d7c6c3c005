"""Tables of pairs of states, fitted with a graph that forbids moves which happened, so that optima compete."""

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.optimize import minimize

import jmstats

GAP = 2.0


def draw(seed):
    """Return which of the moves between four states the model allows, and the counts of pairs."""
    rng, moves = np.random.default_rng(seed), ~np.eye(4, dtype=bool)
    while True:
        allowed = (rng.random((4, 4)) < 0.5) & moves
        if allowed.sum() <= 7 and (np.linalg.matrix_power(allowed + np.eye(4), 4) > 0).all():
            break
    chances = probabilities(rng.exponential(0.25, (4, 4)) * moves * (rng.random((4, 4)) < 0.7))
    sizes = rng.integers(2000, 30000, 4)
    return allowed, np.array([rng.multinomial(n, p / p.sum()) for n, p in zip(sizes, chances)])


def probabilities(rates):
    return np.abs(expm(GAP * (rates - np.diag(rates.sum(axis=1)))))


def model(allowed, counts):
    columns = {"id": np.repeat(range(16), 2), "t": [0, GAP] * 16, "w": np.repeat(counts, 2)}
    data = pd.DataFrame(columns).assign(state=np.ravel(list(np.ndindex(4, 4))))
    graph = {state: list(np.flatnonzero(row)) for state, row in enumerate(allowed)}
    return jmstats.PanelMarkov.from_formula("state ~ 1", data, groups="id", time="t", weights="w", transitions=graph)


def highest(allowed, counts, starts):
    """The best log-likelihood that SciPy reaches from random starts, with no code from the package."""

    def loss(log_rates):
        rates = np.zeros((4, 4))
        rates[allowed] = np.exp(log_rates)
        return -(counts * np.log(np.maximum(probabilities(rates), 1e-300))).sum() / counts.sum()

    options = {"method": "L-BFGS-B", "bounds": [(-20, 12)] * allowed.sum(), "options": {"ftol": 1e-12}}
    points = np.random.default_rng(0).normal(-0.5, 1.5, (starts, allowed.sum()))
    return -counts.sum() * min(minimize(loss, point, **options).fun for point in points)
