"""What piecewise-constant intensities imply: probabilities, times and counts, from any start."""

from dataclasses import dataclass, replace

import numpy as np

from ..numerics.arrays import Floats, Ints, Mask, sum_by
from ..numerics.expm import TRACE, Generators, exponential, product
from ..numerics.parallel import map_blocks
from .graph import Graph, closure

_BLOCK = 8192


def piece_lengths(knots: Floats, start: Floats | float, end: Floats | float) -> Floats:
    """Return how much of each stretch of time lies in each piece (first axis)."""
    start, end = np.broadcast_arrays(start, end)
    return np.diff([start, *(np.clip(knot, start, end) for knot in knots), end], axis=0)


def advance(graph: Graph, knots: Floats, rates: Floats, shares: Floats, start: Floats | float, times: Floats) -> Floats:
    """Carry distributions over the states from `start` to each of `times`.

    `rates` is by piece, move and profile, and `shares` by state and profile. The result is by profile, time and
    state. A time before a profile's start leaves its distribution as it is.
    """
    count = shares.shape[1]
    start = np.broadcast_to(start, count)

    def run(first: int) -> Floats:
        profile, time = np.divmod(np.arange(first, min(first + _BLOCK, count * len(times))), len(times))
        here = shares.take(profile, axis=1)
        keep = graph.reach.T @ (here > 0)
        for piece, length in zip(rates, piece_lengths(knots, start[profile], np.maximum(times[time], start[profile]))):
            if length.any():
                flow = piece.take(profile, axis=1) * length
                found = product(Generators(graph.moves[0], graph.moves[1], flow, flow, keep), here[None], here, 0)
                here = found.forward[0] * np.exp(found.scale)
        return np.minimum(here, 1).T

    return np.concatenate(map_blocks(run, range(0, count * len(times), _BLOCK))).reshape(count, len(times), -1)


@dataclass(frozen=True)
class Course:
    """One profile's moves, with their `rates` by piece of time, seen from the time `start`."""

    size: int
    origin: Ints
    target: Ints
    rates: Floats
    knots: Floats
    start: float

    def stopped(self, states: Mask) -> "Course":
        """Make some states absorbing."""
        kept = ~states[self.origin]
        return replace(self, origin=self.origin[kept], target=self.target[kept], rates=self.rates[:, kept])

    def stays(self) -> Floats:
        """Return the expected time that an unbroken stay in each state spends in each piece (first axis)."""
        exits = sum_by(self.origin, self.rates.T, self.size).T
        lengths = piece_lengths(self.knots, self.start, np.inf)[:, None]
        hazard = exits * lengths
        reached = np.exp(-np.cumsum(np.vstack([np.zeros(self.size), hazard[:-1]]), axis=0))
        return np.where(exits > 0, reached * -np.expm1(-hazard) / exits, lengths)

    def next_states(self) -> Floats:
        """Return the probability that a stay in each state ends in each other."""
        out = np.zeros((self.size, self.size))
        out[self.origin, self.target] = np.minimum((self.stays()[:, self.origin] * self.rates).sum(axis=0), 1)
        return out

    def times(self, length: float, discount: float) -> Floats:
        """Return the discounted time spent in each state within `length`, by piece, first state and state."""
        lengths = piece_lengths(self.knots, self.start, self.start + length)
        finite, states = np.where(np.isinf(lengths), 0, lengths), np.arange(self.size)
        # A copy of each state collects a trace of its occupancy, and the discount drains without a flow.
        ones = np.ones((self.size, len(lengths)))
        flow = np.vstack([self.rates.T * finite, TRACE * ones, 0 * ones])
        drain = np.vstack([flow[: -self.size], ones * discount * finite])
        origin, target = np.r_[self.origin, states, states], np.r_[self.target, self.size + states, states]
        matrices, scale = exponential(Generators(origin, target, flow, drain, np.vstack([ones, ones]) > 0))
        reached, out = np.eye(self.size), []
        for matrix, span in zip(np.moveaxis(matrices[: self.size] * np.exp(scale), -1, 0), lengths):
            if np.isinf(span):
                out.append(self._forever(reached, discount))
            else:
                out.append(reached @ matrix[:, self.size :] * span / TRACE)
                reached = reached @ matrix[:, : self.size]
        return np.array(out)

    def entries(self, length: float, discount: float) -> Floats:
        """Return the discounted number of entries to each state within `length`, by first state."""
        moves = (self.times(length, discount)[:, :, self.origin] * self.rates[:, None]).sum(axis=0)
        return sum_by(self.target, moves.T, self.size).T

    def _forever(self, reached: Floats, discount: float) -> Floats:
        """Integrate over the last piece, which has no end."""
        flows = np.zeros((self.size, self.size))
        flows[self.origin, self.target] = self.rates[-1]
        reach = closure(flows > 0)
        passing = (reach & ~reach.T).any(axis=1) | (discount > 0)
        out = np.where(reach & ~passing, np.inf, 0.0)
        inner = (np.diag(flows.sum(axis=1) + discount) - flows)[np.ix_(passing, passing)]
        out[:, passing] = np.linalg.solve(inner.T, reached[:, passing].T).T * reach[:, passing]
        return out
