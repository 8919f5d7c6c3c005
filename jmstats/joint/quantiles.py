"""Quantiles of a marker's predictor under each subject's posterior, which is skewed for a binary marker or a count."""

import numpy as np
from scipy import special

from ..numerics.arrays import Floats, Ints, expand
from . import rules
from .assembly import Question, Sampling
from .cohort import Cohort
from .likelihood import Posterior
from .posterior import Fitted, Predictor

_DRAWS = 1024
# The distribution function is found at these multiples of the SD of the normal approximation at the mode.
_GRID = np.linspace(-8, 8, 81)


def posterior_quantiles(
    fitted: Fitted, history: Cohort, landmark: Floats, predictor: Predictor, scores: Floats
) -> Floats:
    """Return the quantiles, (rows, scores), at the probabilities whose normal scores are `scores`.

    Draws estimate only how far the posterior is from its normal approximation, so a normal one is exact.
    """
    structure, assembly = fitted.structure, fitted.assemble(history)
    rule = rules.sampling_rule(structure, _DRAWS * (1 if len(structure.effect_names) < 3 else 4))
    question = Question.survival(np.arange(len(history)), landmark)
    likelihood = assembly.ask(question, min(fitted.level, 1), fitted.power, sampling=Sampling(rule, landmark))
    affine, inverse = predictor.affine(structure, fitted.params), np.linalg.pinv(rule.nodes)
    sizes = np.bincount(predictor.subject, minlength=len(history))
    first = np.cumsum(sizes) - sizes

    def of_block(posterior: Posterior) -> tuple[Ints, Floats]:
        case, rank = expand(sizes[posterior.block.subject])
        rows = first[posterior.block.subject][case] + rank
        # Each draw of the effects is the mode plus axes times the rule's node.
        mode = np.einsum("rj,jr->r", affine[rows], posterior.u.mean(axis=2)[:, case])
        loading = np.einsum("rj,jrq->rq", affine[rows], (posterior.u @ inverse)[:, case])
        sd = np.linalg.norm(loading, axis=1, keepdims=True)
        standardised = loading / np.where(sd > 0, sd, 1) @ rule.nodes
        below = _distribution(standardised, (posterior.mass - rule.weights)[case])
        return rows, mode[:, None] + sd * _inverted(below, scores)

    out = np.empty((len(affine), len(scores)))
    for rows, quantiles in likelihood.map(assembly.scaling.to_internal(fitted.params), of_block):
        out[rows] = quantiles
    return out


def _distribution(draws: Floats, excess: Floats) -> Floats:
    """Add to the normal distribution function on the grid the `excess` mass of the draws below each point."""
    cell = np.ceil((draws - _GRID[0]) / (_GRID[1] - _GRID[0])).clip(0, len(_GRID)).astype(int)
    cell += np.arange(len(draws))[:, None] * (len(_GRID) + 1)
    masses = np.bincount(cell.ravel(), excess.ravel(), len(draws) * (len(_GRID) + 1)).reshape(len(draws), -1)
    return special.ndtr(_GRID) + np.cumsum(masses, axis=1)[:, :-1]


def _inverted(below: Floats, scores: Floats) -> Floats:
    """Find where each row's distribution function reaches each normal score, interpolating on that scale."""
    reached = np.maximum.accumulate(special.ndtri(below.clip(1e-12, 1 - 1e-12)), axis=1)
    right = (reached[:, :, None] < scores).sum(axis=1).clip(1, len(_GRID) - 1)
    low, high = (np.take_along_axis(reached, at, axis=1) for at in (right - 1, right))
    share = ((scores - low) / np.maximum(high - low, 1e-12)).clip(0, 1)
    return _GRID[right - 1] + share * (_GRID[1] - _GRID[0])
