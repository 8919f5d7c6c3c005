"""The states, the moves between them, and what may be recorded in their place."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..intake.columns import label, spelled_as
from ..intake.errors import DataError, few
from ..numerics.arrays import Floats, Ints, Mask

MAX_STATES = 30
MAX_MOVES = 150


def listed(values: Any) -> list[Any]:
    """Read one label, or several, as a list of plain labels."""
    many = isinstance(values, Iterable) and not isinstance(values, str)
    return list(dict.fromkeys(label(value) for value in (values if many else [values])))


def label_lists(option: str, given: Any, example: str) -> dict[Any, list[Any]]:
    """Read an option that gives a list of states for each of some labels."""
    if given is not None and not isinstance(given, Mapping):
        raise TypeError(f"{option} must be a dict such as {example}, not a {type(given).__name__}.")
    return {label(key): listed(values) for key, values in (given or {}).items()}


def pair(move: Any, option: str) -> tuple[Any, Any]:
    """Read a move, given as (from, to)."""
    if not isinstance(move, tuple | list) or len(move) != 2 or any(isinstance(end, tuple | list) for end in move):
        raise ValueError(f"{option} names a move as a pair (from, to), not as {move!r}.")
    return label(move[0]), label(move[1])


def closure(direct: Mask) -> Mask:
    """Tell which states lead to which, in any number of moves or none."""
    reach = direct | np.eye(len(direct), dtype=bool)
    for _ in range(len(direct).bit_length()):
        reach = reach @ reach
    return reach


@dataclass(frozen=True)
class Graph:
    """States by number, with the `labels` of the states followed by those that stand for sets of them.

    `direct` marks the moves and `confused` the errors (true state, recorded state). `sets` has a row for each
    label, which marks the states that it names; its last row, with no label, is every state that can be visited.
    """

    labels: list[Any]
    direct: Mask
    exact: Mask
    confused: Mask
    sets: Mask

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Graph":
        """Check and number the options."""
        moves, censored, errors = (options[key] for key in ("transitions", "censored_states", "misclassification"))
        states = list(dict.fromkeys([*moves, *(state for ends in moves.values() for state in ends)]))
        count = sum(map(len, moves.values()))
        if len(states) > MAX_STATES or max(count, len(censored), sum(map(len, errors.values()))) > MAX_MOVES:
            raise DataError(
                f"The model has {len(states):,} states and {count:,} moves. The limits are {MAX_STATES} states, and "
                f"{MAX_MOVES} each of moves, errors and censored labels. Merge states."
            )
        if count == 0:
            raise ValueError("transitions has no move. Write, for example, {1: [2, 3], 2: [3]}.")
        if not any(isinstance(state, str) for state in states):
            states.sort()

        def marks(names: Iterable[Any], option: str) -> Mask:
            names = [spelled_as(name, states) for name in names]
            if unknown := [name for name in names if name not in states]:
                raise ValueError(f"{option} names {few(unknown)}, but the states in transitions are {few(states, 30)}.")
            return np.array([state in names for state in states])

        def square(lists: Mapping[Any, list[Any]], option: str) -> Mask:
            marks(lists, option)
            lists = {
                spelled_as(state, states): [spelled_as(end, states) for end in ends] for state, ends in lists.items()
            }
            if loops := [state for state, ends in lists.items() if state in ends]:
                raise ValueError(f"{option} lists {few(loops)} under itself. List only the other states.")
            return np.array([marks(lists.get(state, []), option) for state in states])

        direct, confused = square(moves, "transitions"), square(errors, "misclassification")
        exact = marks(options["exact_states"], "exact_states")
        if (exact & direct.any(axis=1)).any():
            raise ValueError("exact_states must be absorbing. For exactly timed moves to other states use exact_times.")
        if confused[exact].any() or confused[:, exact].any():
            raise ValueError("A state in exact_states cannot be misclassified, or be recorded in error.")
        if wrong := [name for name, members in censored.items() if name in states or not members]:
            raise ValueError(f"censored_states needs a label that is not a state, and its states: see {few(wrong)}.")
        labels = [*states, *censored]
        if len(set(map(str, labels))) < len(labels):
            raise ValueError(
                f"Two of the labels {few(labels, 30)} differ only by type. Use numbers or text throughout."
            )
        named = [marks(members, "censored_states") for members in censored.values()]
        return cls(labels, direct, exact, confused, np.vstack([np.eye(len(states), dtype=bool), *named, ~exact]))

    @property
    def size(self) -> int:
        """The number of states."""
        return len(self.direct)

    @property
    def states(self) -> list[Any]:
        """The labels of the states."""
        return self.labels[: self.size]

    @cached_property
    def moves(self) -> tuple[Ints, ...]:
        """The origin and the target of each move."""
        return np.nonzero(self.direct)

    @cached_property
    def errors(self) -> tuple[Ints, ...]:
        """The true and the recorded state of each error."""
        return np.nonzero(self.confused)

    @cached_property
    def reach(self) -> Mask:
        """Which states lead to which."""
        return closure(self.direct)

    @property
    def absorbing(self) -> Mask:
        """The states that no move leaves."""
        return self.direct.sum(axis=1) == 0

    @property
    def certain(self) -> Mask:
        """The states that take no part in any error."""
        return (self.confused | self.confused.T).sum(axis=0) == 0

    def pairs(self, ends: tuple[Ints, ...]) -> list[tuple[Any, Any]]:
        """Label moves or errors."""
        return [(self.labels[a], self.labels[b]) for a, b in zip(*ends)]

    def names(self, ends: tuple[Ints, ...]) -> list[str]:
        """Name moves or errors."""
        return [f"{a}->{b}" for a, b in self.pairs(ends)]

    def index(self, name: str, records: bool = False) -> pd.Index:
        """Label an axis with the states, or with all that can be recorded."""
        return pd.Index([*self.labels, "unknown"] if records else self.states, name=name, tupleize_cols=False)

    def codes(self, found: Iterable[Any]) -> Ints:
        """Number labels, whether they came as numbers or as text, in any case. One that is not known gets -1."""
        known = {name: i for i, name in enumerate(self.labels)}
        return np.array([known.get(spelled_as(name, self.labels), -1) for name in found], int)

    def matrix(self, rates: Floats) -> Floats:
        """Lay out a rate for each move as an intensity matrix."""
        out = np.zeros(self.direct.shape)
        out[self.moves] = rates
        return out - np.diag(out.sum(axis=1))
