"""What the parameters mean: a linear predictor for each rate and probability, built without the data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.layout import Layout
from ..intake.design import Design
from ..intake.errors import DataError, few
from ..intake.expressions import Scope
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints, Mask
from ..numerics.baselines import Baseline, place_knots
from .clocks import refuse_clocks
from .graph import Graph
from .reading import covariate_codes, fixed_initial, rate_formulas
from .sample import Sample

MAX_COEFFICIENTS = 2000
CONSTANT = "~ 1"


@dataclass(frozen=True)
class Part:
    """A design in one `role` (move, visit, error or initial), and its `rows` in the stack of all designs."""

    role: str
    design: Design
    names: list[str]
    rows: slice


@dataclass(frozen=True)
class Structure:
    """Linear predictors, in the order moves, visits, errors, first states.

    Each coefficient ties a `predictor` to a `column` of the stacked designs and to a `parameter`; shared effects
    are several coefficients with one parameter. `visited` lists the states with a rate of visits. The first state
    has odds `prior`, times the exponential of a predictor for each of the states in `opened`. `start` is the data's
    first time, from which quantities look ahead by default.
    """

    graph: Graph
    pieces: Baseline
    parts: list[Part]
    means: Floats
    layout: Layout
    predictor: Ints
    column: Ints
    parameter: Ints
    visited: Ints
    opened: Ints
    prior: Floats
    start: float

    @property
    def spans(self) -> dict[str, slice]:
        """Where the predictors of each role are."""
        counts = [len(self.graph.moves[0]), len(self.visited), len(self.graph.errors[0]), len(self.opened)]
        ends = np.cumsum(counts).tolist()
        return {role: slice(end - n, end) for role, n, end in zip(("move", "visit", "error", "initial"), counts, ends)}

    @property
    def width(self) -> int:
        """The number of predictors."""
        return self.spans["initial"].stop

    @property
    def knots(self) -> Floats:
        """The times at which the intensities change."""
        return self.pieces.breaks

    def coefficients(self, values: Floats) -> Floats:
        """Lay out a value for each coefficient, so as to multiply the stacked designs."""
        out = np.zeros((self.width, len(self.means)))
        out[self.predictor, self.column] = values
        return out

    def columns(self, *roles: str) -> list[str]:
        """Return the columns of the data that some roles read."""
        return list(dict.fromkeys(name for part in self.parts if part.role in roles for name in part.design.columns))

    def stack(self, table: Table, *roles: str) -> Floats:
        """Evaluate the designs of some roles, in the first piece of time, with the rows on the last axis."""
        out = np.zeros((len(self.means), len(table)))
        for part in self.parts:
            if part.role in roles:
                out[part.rows][: len(part.design.names)] = part.design.matrix(table).T
        return out

    def set_piece(self, stack: Floats, piece: Ints | int) -> None:
        """Move stacked designs to the given pieces of time, in place."""
        later = np.arange(1, len(self.knots) + 1)[:, None] == piece
        for part in self.parts:
            if part.role == "move":
                stack[part.rows][len(part.design.names) :] = later

    def predictors(self, params: Floats, stack: Floats, role: str) -> Floats:
        """Return the linear predictors of one role."""
        return self.coefficients(params[self.parameter])[self.spans[role]] @ stack

    def piece_rates(self, params: Floats, stack: Floats) -> Floats:
        """Return the intensities, by piece of time, move and row."""
        stack, rates = stack.copy(), []
        for piece in range(len(self.knots) + 1):
            self.set_piece(stack, piece)
            rates.append(np.exp(self.predictors(params, stack, "move")))
        return np.array(rates)

    def recording(self, logits: Floats) -> Floats:
        """Return the probabilities of each record (second axis) given each true state, from the errors' logits."""
        odds = np.repeat(np.eye(self.graph.size)[:, :, None], logits.shape[1], axis=2)
        odds[self.graph.errors] = np.exp(logits)
        return odds / odds.sum(axis=1, keepdims=True)

    def first_state(self, logits: Floats, among: Mask | bool = True) -> Floats:
        """Return the probabilities of the first state, given that it is `among` some."""
        odds = np.repeat(self.prior[:, None], logits.shape[1], axis=1)
        odds[self.opened] = np.exp(logits)
        odds *= among
        return odds / odds.sum(axis=0)


def learn(sample: Sample, options: Mapping[str, Any], scope: Scope, graph: Graph) -> dict[str, Any]:
    """Learn the designs, their means, the knots, and which states have visits or may come first."""
    starts, weights = sample.ends - 1, sample.row_weights
    if len(starts) == 0:
        raise DataError(
            f"No subject has two usable rows, so there is no gap to model. Check that groups={options['groups']!r} "
            "names the subject, and that each visit has its own row."
        )
    held = scope.used(covariate_codes(options, graph)[0])
    if unused := [name for name in options["stepwise"] if name not in held]:
        raise ValueError(f"stepwise names {few(unused)}, which no formula of the rates uses as a covariate.")
    refuse_clocks(sample, [name for name in held if name not in options["stepwise"]], options["time"])
    designs: dict[str, dict[str, Any]] = {}
    for role, formulas in _formulas(options, graph).items():
        rows = np.flatnonzero(sample.noisy) if role == "error" and sample.noisy.any() else starts
        table = sample.table.take(rows)
        designs[role] = {}
        for formula in dict.fromkeys(formulas):
            design = Design.learn(formula, scope, table, weights[rows])
            if not design.names:
                raise ValueError(f"The formula {formula!r} has no terms. Write '~ 1' for a constant.")
            means = weights[rows] @ design.matrix(table) / weights[rows].sum()
            designs[role][formula] = {"record": design.record, "means": means}
    changes = sample.ends[sample.latest[sample.ends] != sample.latest[starts]]
    span = (sample.time.min(), sample.time.max())
    knots = (
        () if options["knots"] is None else place_knots(options["knots"], sample.time[changes], weights[changes], span)
    )
    estimated = sample.possible[:, sample.opening].any(axis=1) & (options["initial"] is None)
    return {
        "designs": designs,
        "knots": list(knots),
        "start": float(span[0]),
        "visited": np.flatnonzero(sample.visited).tolist(),
        "first": np.flatnonzero(estimated).tolist(),
    }


def arrange(learned: Mapping[str, Any], options: Mapping[str, Any], scope: Scope, graph: Graph) -> Structure:
    """Name and place the parameters."""
    pieces, formulas = Baseline("piecewise", tuple(learned["knots"])), _formulas(options, graph)
    visited = np.array(learned["visited"] if formulas["visit"] else [], int)
    candidates = np.array(learned["first"], int)
    prefixes = {
        "move": [f"{name}." for name in graph.names(graph.moves)],
        "visit": [f"visit[{graph.labels[state]}]." for state in visited],
        "error": [f"error[{name}]." for name in graph.names(graph.errors)],
        "initial": [f"initial[{graph.labels[state]}]." for state in candidates[1:]],
    }
    parts: dict[tuple[str, str], Part] = {}
    means: list[float] = []
    owners = []
    for role, names in prefixes.items():
        for i, prefix in enumerate(names):
            key = role, CONSTANT if role == "initial" else formulas[role][i if role == "move" else 0]
            if key not in parts:
                known = learned["designs"][role].get(key[1], INTERCEPT)
                design, extra = Design(known["record"], scope), pieces.names * (role == "move")
                columns = design.names + extra
                parts[key] = Part(role, design, columns, slice(len(means), len(means) + len(columns)))
                means += [*known["means"], *[0.0] * len(extra)]
            owners.append((prefix, parts[key]))
    if sum(len(part.names) for _, part in owners) > MAX_COEFFICIENTS:
        raise DataError(f"The model needs over {MAX_COEFFICIENTS:,} coefficients, the limit. Use fewer terms or knots.")

    layout, shared = Layout(), _shared(options["shared"], graph, [part for _, part in owners])
    slots, placed = [], {}
    for predictor, (prefix, part) in enumerate(owners):
        for j, (name, term) in enumerate(zip(part.names, _terms(part))):
            owner = shared.get((predictor, name), prefix)
            if (owner, name) not in placed or owner == prefix:
                placed[owner, name] = layout.add(owner, [name], [term])[0]
            slots.append((predictor, part.rows.start + j, placed[owner, name]))
    prior = np.isin(np.arange(graph.size), candidates).astype(float)
    if options["initial"] is not None:
        prior = fixed_initial(options["initial"], graph)
    predictors, columns_of, parameters = np.array(slots).T
    return Structure(
        graph, pieces, list(parts.values()), np.array(means), layout,
        predictors, columns_of, parameters, visited, candidates[1:], prior, learned["start"],
    )  # fmt: skip


INTERCEPT = {
    "record": {"names": ["Intercept"], "factors": {}, "terms": {"Intercept": [[]]}, "sizes": {"Intercept": 1}},
    "means": [1.0],
}


def _formulas(options: Mapping[str, Any], graph: Graph) -> dict[str, list[str]]:
    return {
        "move": rate_formulas(options, graph),
        "visit": [options["visit_formula"]] * (options["unscheduled"] is not None),
        "error": [options["error_formula"]] * bool(options["misclassification"]),
        "initial": [],
    }


def _terms(part: Part) -> list[str]:
    terms = part.design.terms
    return terms + ["piece"] * (len(part.names) - len(terms))


def _shared(shared: Mapping[str, list[list[Any]]], graph: Graph, parts: list[Part]) -> dict[tuple[int, str], str]:
    """Give the prefix of the shared parameter for each (move, column) that has one."""
    moves, names = graph.pairs(graph.moves), graph.names(graph.moves)
    prefixes: dict[tuple[int, str], str] = {}
    for wanted, groups in shared.items():
        for group in groups:
            if unknown := [move for move in group if move not in moves]:
                raise ValueError(f"shared names {few(unknown)}, but the moves are {few(moves, 40)}.")
            members = [moves.index(move) for move in group]
            for move in members:
                part = parts[move]
                columns = [name for name, term in zip(part.names, _terms(part)) if wanted in (name, term)]
                if not columns:
                    raise ValueError(f"shared names {wanted!r}, but {names[move]} has only {few(part.names, 20)}.")
                if any((move, name) in prefixes for name in columns):
                    raise ValueError(f"shared lists {wanted!r} twice for the move {names[move]}.")
                prefixes |= {(move, name): "&".join(names[m] for m in members) + "." for name in columns}
    return prefixes
