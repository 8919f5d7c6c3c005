"""Starting values, from the changes of state that the records show."""

import numpy as np

from ..numerics.arrays import Floats
from .graph import Graph
from .sample import Sample
from .structure import Structure


def pair_sums(sample: Sample, records: Floats, size: int, values: Floats | float = 1.0) -> Floats:
    """Add up a value for each gap, by the records at its two ends."""
    ends = sample.ends
    cell = records[ends - 1] * size + records[ends]
    return np.bincount(cell, sample.row_weights[ends] * values, size * size).reshape(size, size)


def crude_predictors(sample: Sample, structure: Structure) -> Floats:
    """Count each change as the fewest moves that explain it, over the time that seems to be spent in each state."""
    graph, size, ends = structure.graph, structure.graph.size, sample.ends
    length = sample.time[ends] - sample.time[ends - 1]
    pairs, times, came = (
        pair_sums(sample, sample.latest, len(graph.sets), values) for values in (1.0, length, sample.unscheduled[ends])
    )
    typical = times.sum() / pairs.sum()
    pairs, times, came = pairs[:size, :size], times[:size, :size], came[:size, :size]
    counts, exposure = _shortest_paths(graph, pairs, times)
    rates = (counts[graph.moves] + 0.5) / (exposure + typical)[graph.moves[0]]
    visits = ((came.sum(axis=0) + 0.5) / (exposure + typical))[structure.visited]
    errors = np.full(len(graph.errors[0]), 0.08)
    firsts = np.bincount(sample.record[sample.opening], sample.row_weights[sample.opening], size)[:size]
    firsts = firsts + 1 + 0.02 * firsts.sum()
    return np.log(np.concatenate([rates, visits, errors, firsts[structure.opened] / firsts[structure.prior.argmax()]]))


def _shortest_paths(graph: Graph, pairs: Floats, times: Floats) -> tuple[Floats, Floats]:
    """Spread each pair of states evenly over its shortest paths. Return the moves made and the time in each state."""
    routes, distance = np.eye(graph.size), np.where(np.eye(graph.size), 0.0, np.inf)
    walks = routes.copy()
    for length in range(1, graph.size):
        walks = walks @ graph.direct
        new = (walks > 0) & np.isinf(distance)
        routes[new], distance[new] = walks[new], length
    joined = routes > 0
    share = np.where(joined, 1 / np.maximum(routes, 1), 0)
    # Axes: the pair's first state, a state on the way, the pair's second state.
    through = routes[:, :, None] * routes * (distance[:, :, None] + distance == distance[:, None]) * share[:, None]
    through *= ~graph.exact[:, None]
    exposure = np.einsum("ab,aib->i", times / np.maximum(through.sum(axis=1), 1), through)
    counts = np.zeros(pairs.shape)
    for i, j in zip(*graph.moves):
        on = distance[:, i, None] + 1 + distance[j] == distance
        counts[i, j] = routes[:, i] @ (pairs * share * on) @ routes[j]
    return counts, exposure
