"""Whether one panel model is a special case of another."""

import numpy as np

from ..base.nesting import Columns
from ..intake.table import Table
from ..numerics.arrays import Floats
from ..numerics.scaling import in_span, triangle
from .sample import Sample
from .structure import Structure


def lacks(larger: Structure, smaller: Structure, samples: tuple[Sample, Sample] | None) -> str | None:
    """Name the part of the `smaller` model that the `larger` cannot reproduce, given the samples of both."""
    if not set(smaller.knots) <= set(larger.knots):
        return "knots"
    for role, part in (("move", "transitions"), ("error", "misclassification")):
        if not set(_predictors(smaller, role)) <= set(_predictors(larger, role)):
            return part
    priors = [dict(zip(structure.graph.states, structure.prior)) for structure in (larger, smaller)]
    if not len(larger.opened) and priors[0] != priors[1]:
        return "probabilities of the first state"
    if samples is not None and not _same_rows(*samples):
        samples = None
    if samples is not None and smaller.graph.confused.any() and (samples[0].noisy != samples[1].noisy).any():
        return "true_state"
    for role in ("move", "visit", "error"):
        if not (wanted := _predictors(smaller, role)):
            continue
        tables = [None, None] if samples is None else [_rows(sample, role) for sample in samples]
        stacks = [_stack(s, Columns(table), role, larger.knots) for s, table in zip((larger, smaller), tables)]
        # R has the same column space as the designs side by side, and far fewer rows.
        own, theirs = np.split(triangle(np.hstack(stacks)), [len(larger.means)], axis=1)
        if not in_span(_by_parameter(larger, own, role, wanted), _by_parameter(smaller, theirs, role, wanted)):
            return "terms"
    return None


def _predictors(structure: Structure, role: str) -> list[str]:
    graph = structure.graph
    if role == "visit":
        return [str(graph.labels[state]) for state in structure.visited]
    return graph.names(graph.moves if role == "move" else graph.errors)


def _same_rows(own: Sample, other: Sample) -> bool:
    return own.ids.equals(other.ids) and len(own.time) == len(other.time) and np.allclose(own.time, other.time, 1e-9, 0)


def _rows(sample: Sample, role: str) -> Table:
    return sample.table.take(sample.noisy if role == "error" else sample.ends - 1)


def _stack(structure: Structure, columns: Columns, role: str, knots: Floats) -> Floats:
    """Return a role's designs side by side in the first piece of time, and then one row after each of `knots`."""
    stack = np.zeros((len(structure.means), len(columns.constant())))
    for part in structure.parts:
        if part.role == role:
            stack[part.rows][: len(part.design.names)] = columns.design(part.design).T
    later = np.repeat(stack[:, :1], len(knots) * (role == "move"), axis=1)
    if later.size:
        structure.set_piece(later, np.searchsorted(structure.knots, knots, "right"))
    return np.hstack([stack, later]).T


def _by_parameter(structure: Structure, designs: Floats, role: str, wanted: list[str]) -> Floats:
    """Return what each parameter (columns) adds to the `wanted` linear predictors, one below the other (rows)."""
    names, first = _predictors(structure, role), structure.spans[role].start
    out = np.zeros((len(wanted), len(designs), len(structure.layout)))
    for block, name in zip(out, wanted):
        own = structure.predictor == first + (names.index(name) if name in names else -np.inf)
        block[:, structure.parameter[own]] = designs[:, structure.column[own]]
    return out.reshape(-1, len(structure.layout))
