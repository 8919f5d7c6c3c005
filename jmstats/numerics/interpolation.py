"""A smooth function of many values, from the function at a few."""

import numpy as np
from scipy import sparse

from .arrays import Floats

# The nodes around each value, counted from the one below it.
_STENCIL = np.arange(-3, 5)


def distinct_nodes(values: Floats) -> tuple[Floats, sparse.csr_array]:
    """Return the distinct values, and the matrix that repeats them, (values, nodes)."""
    nodes, node = np.unique(values, return_inverse=True)
    return nodes, sparse.csr_array((np.ones(len(values)), node, np.arange(len(values) + 1)), (len(values), len(nodes)))


def interpolation_nodes(values: Floats, spacing: float) -> tuple[Floats, sparse.csr_array]:
    """Return nodes, and a matrix M, (values, nodes), such that ``f(values)`` is ``M @ f(nodes)``.

    The nodes are the distinct values if those are fewer than a grid with this `spacing` would need. Otherwise each
    value has Lagrange's polynomial through eight nodes of the grid, whose error is ``0.001 spacing^8 f^(8)``.
    """
    cell, share = np.divmod(values / spacing, 1)
    cells, of_value = np.unique(cell, return_inverse=True)
    grid = np.unique(cells[:, None] + _STENCIL)
    if len(np.unique(values)) <= len(grid):
        return distinct_nodes(values)
    weights = np.ones((len(_STENCIL), len(values)))
    for row, node in zip(weights, _STENCIL):
        for other in _STENCIL[node != _STENCIL]:
            row *= (share - other) / (node - other)
    nodes = np.searchsorted(grid, cells)[of_value, None] + _STENCIL
    starts = np.arange(len(values) + 1) * len(_STENCIL)
    return grid * spacing, sparse.csr_array((weights.T.ravel(), nodes.ravel(), starts), (len(values), len(grid)))
