"""What is seen at the end of a step: perhaps a move at that instant, then a record of the state."""

from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Floats, Ints, Mask
from ..numerics.expm import Generators
from .steps import Steps
from .structure import Structure


def generators(structure: Structure, steps: Steps, predictors: Floats) -> Generators:
    """Return each step's rates times its length. An unscheduled visit ends a gap, so its rate only drains."""
    (origin, target), visited = structure.graph.moves, structure.visited
    drain = np.exp(predictors[: len(origin) + len(visited)]) * steps.length
    flow = drain * ~steps.held
    flow[len(origin) :] = 0
    return Generators(np.concatenate([origin, visited]), np.concatenate([target, visited]), flow, drain, steps.keep)


@dataclass(frozen=True)
class Observation:
    """The matrix ``(diag(stay) + jumps) @ diag(chance)`` for each step, and what its derivatives need.

    `jumps` holds each move's rate where one happened at that instant. `chance` is the probability or density of the
    record in each true state, and `slopes` its log-derivative by each predictor after the moves. Of those, the
    errors and first states are multinomial `shares`, which act in the states that `acts` marks.
    """

    origin: Ints
    target: Ints
    stay: Mask
    jumps: Floats
    chance: Floats
    slopes: Floats
    shares: Floats
    acts: Floats

    @classmethod
    def of(cls, structure: Structure, steps: Steps, predictors: Floats) -> "Observation":
        """Evaluate the observations of some steps."""
        graph, spans, count = structure.graph, structure.spans, len(steps)
        moves, units = spans["move"].stop, np.eye(graph.size)
        chance, slopes = steps.allowed.astype(float), np.zeros((structure.width, graph.size, count))[moves:]
        visited, (true, seen), opened = structure.visited, graph.errors, structure.opened
        shares = np.zeros((len(true) + len(opened), count))
        if len(visited):
            chance[visited] *= np.exp(predictors[spans["visit"]] * steps.unscheduled)
            slopes[np.arange(len(visited)), visited] = steps.unscheduled
        if len(true):
            recording = structure.recording(predictors[spans["error"]])
            chance *= np.where(steps.noisy, recording[:, steps.record * steps.noisy, np.arange(count)], 1)
            shares[: len(true)] = recording[true, seen] * steps.noisy
            chosen = (steps.record == seen[:, None]) & steps.noisy
            slopes[len(visited) + np.arange(len(true)), true] = chosen - shares[: len(true)]
        if len(first := np.flatnonzero(steps.opening)):
            among = steps.allowed[:, first] | steps.noisy[first]
            prior = structure.first_state(predictors[spans["initial"], first], among)
            chance[:, first] *= prior
            shares[len(true) :, first] = prior[opened]
            slopes[len(visited) + len(true) :, :, first] = units[opened, :, None] - prior[opened, None]
        acts = np.vstack([units[true], np.ones((len(opened), graph.size))])
        jumps = np.exp(predictors[:moves]) * steps.jump
        return cls(graph.moves[0], graph.moves[1], ~steps.jump, jumps, chance, slopes, shares, acts)

    def forward(self, rows: Floats) -> Floats:
        """Multiply row vectors by the matrix."""
        return self._jump(rows, self.origin, self.target) * self.chance

    def backward(self, columns: Floats) -> Floats:
        """Multiply the matrix by column vectors."""
        return self._jump(columns * self.chance, self.target, self.origin)

    def forward_slopes(self, rows: Floats) -> Floats:
        """Given a row vector and then its derivatives by the rates, do the same for its product, by all predictors."""
        moved, moves = self.forward(rows), len(self.origin)
        out = np.zeros((1 + moves + len(self.slopes), *self.chance.shape))
        out[: len(moved)] = moved
        out[1 + np.arange(moves), self.target] += rows[0, self.origin] * self.jumps * self.chance[self.target]
        out[1 + moves :] += moved[0] * self.slopes
        return out

    def backward_slopes(self, column: Floats) -> Floats:
        """Differentiate the matrix by each predictor, and multiply by a column vector."""
        moves = len(self.origin)
        out = np.zeros((moves + len(self.slopes), *self.chance.shape))
        out[np.arange(moves), self.origin] = self.jumps * (column * self.chance)[self.target]
        out[moves:] = self.backward(column * self.slopes)
        return out

    def curvature(self, posterior: Floats) -> Floats:
        """Return the second derivatives of `chance` over `chance`, averaged over the true state."""
        out = np.einsum("ajn,bjn->abn", self.slopes * posterior, self.slopes)
        weighted, skip = (self.acts @ posterior) * self.shares, len(self.slopes) - len(self.shares)
        rivals = (self.acts[:, None] == self.acts).all(axis=2)
        out[skip:, skip:] += weighted[:, None] * (self.shares * rivals[:, :, None] - np.eye(len(rivals))[:, :, None])
        return out

    def _jump(self, vectors: Floats, source: Ints, sink: Ints) -> Floats:
        arrives = (np.arange(len(self.chance))[:, None] == sink).astype(float)
        return vectors * self.stay + arrives @ (vectors.take(source, axis=-2) * self.jumps)
