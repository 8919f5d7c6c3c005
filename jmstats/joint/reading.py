"""Which columns a joint model needs, from which table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ..intake.errors import few, no_such_column
from ..intake.expressions import Scope
from ..intake.outcomes import Outcome
from ..intake.syntax import factor_codes, split_formula
from ..intake.table import Table
from ..intake.transforms import State
from .options import TIE_ORDERS


@dataclass(frozen=True)
class Reader:
    """Knows which columns a model needs. With `history`, as for prediction, it needs no outcome or protocol.

    `states` holds what the transforms on each marker's left-hand side have learned, or are about to.
    """

    options: dict[str, Any]
    scope: Scope
    states: list[dict[int, State]]
    history: bool = False

    @cached_property
    def outcome(self) -> Outcome:
        """The event outcome."""
        return Outcome.parse(self.options["event_formula"], self.scope)

    @cached_property
    def responses(self) -> list[Outcome | str]:
        """Each marker's left-hand side: its code, or an ``Interval`` for one with a detection limit."""
        formulas = [marker["formula"] for marker in self.options["markers"]]
        lefts = [split_formula(formula)[0] for formula in formulas]
        return [
            Outcome.parse(f, self.scope) if left.startswith("Interval(") else left for f, left in zip(formulas, lefts)
        ]

    def _codes(self, *keys: str) -> list[str]:
        return [code for marker in self.options["markers"] for key in keys for code in factor_codes(marker[key])]

    def _columns(self, codes: list[str]) -> list[str]:
        return [name for name in self.scope.used(codes) if name != self.options["time"]]

    @cached_property
    def marker_covariates(self) -> list[str]:
        """The columns of the trajectories, besides time."""
        return self._columns(self._codes("formula", "re_formula"))

    @cached_property
    def covariates(self) -> list[str]:
        """The columns that must be known at all times."""
        hazard = self._columns(factor_codes(self.options["event_formula"]) + self._codes("association_formula"))
        strata = [self.options["strata"]] * (self.options["strata"] is not None)
        return list(dict.fromkeys([*self.marker_covariates, *hazard, *strata]))

    @cached_property
    def post_covariates(self) -> list[str]:
        """The columns that only post-event measurements need."""
        return (
            [] if self.history else [n for n in self._columns(self._codes("post_formula")) if n not in self.covariates]
        )

    @cached_property
    def response_columns(self) -> list[str]:
        """The columns of the markers themselves."""
        return self.scope.used(split_formula(marker["formula"])[0] for marker in self.options["markers"])

    def read(
        self, frames: dict[str, pd.DataFrame], labels: set[str] | None = None, causes: Sequence[Any] = ()
    ) -> dict[str, Table]:
        """Copy and clean the columns in use. A covariate may be in either table, or in both.

        For new data, `labels` are the columns that the fitted model reads as labels, and `causes` its causes.
        """
        options, last = self.options, list(frames)[-1]
        codes = self._codes("formula", "re_formula", "association_formula", "post_formula")
        codes += factor_codes(options["event_formula"])
        labels = {*(labels or ()), *self.scope.labels(codes), *self.outcome.label_columns, options["strata"]}
        needed: dict[str, list[str]] = {name: [] for name in frames} | {
            "data": [options["time"], *self.response_columns]
        }
        either = [*self.covariates, *self.post_covariates]
        if self.history:
            start = self.scope.used([self.outcome.codes.get("entry", "0")])
            needed[last] += [name for name in start if name in frames[last].columns]
        else:
            needed[last] += self.outcome.columns
            either += [options["weights"]] * (options["weights"] is not None)
            if (order := options["tie_order"]) not in (None, *TIE_ORDERS):
                if not isinstance(order, str) or not any(order in frame.columns for frame in frames.values()):
                    raise ValueError(f"tie_order must be one of {few(TIE_ORDERS)}, or a column of them, not {order!r}.")
                either.append(order)
        for name in either:
            if not (holders := [key for key, frame in frames.items() if name in frame.columns]):
                raise no_such_column(name, [column for frame in frames.values() for column in frame.columns])
            for key in holders:
                needed[key].append(name)
        if unused := set(options["time_varying"]) - {*self.covariates, *self.post_covariates}:
            raise ValueError(f"time_varying names {few(sorted(unused))}, which no formula uses as a covariate.")
        declared = self.outcome.declared(frames[last], causes) | {options["tie_order"]: list(TIE_ORDERS)}
        return {
            key: Table.read(frame, needed[key], labels, options["groups"], declared) for key, frame in frames.items()
        }
