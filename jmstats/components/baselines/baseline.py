"""What a baseline distribution declares and computes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias

import numpy as np

from ...intake.errors import DataError
from ...intake.events import Events
from ...intake.table import Table
from ...numerics.arrays import Floats
from ...numerics.jets import Jet
from .knots import Knots

# A jet for each of a baseline's `names`. It may be a shared parameter, or differ between rows.
ShapeParameters: TypeAlias = Sequence[Jet]


@dataclass(frozen=True)
class Baseline(ABC):
    """The distribution of an event time, with its level left to the model's intercept.

    It gives its cumulative hazard and log hazard as formulas on `Jet`s, which carry the derivatives. The density,
    means, quantiles and draws all follow from those two. The formulas are given times in multiples of a typical one.
    If the intercept multiplies the hazard or the odds, it must be the log of a rate, or the baseline must have
    `level_weights`, for the change back to the user's unit to hold.

    Attributes
    ----------
    knots : tuple of float
        The interior knots, if it has any.
    span : tuple of float
        The first and last time under observation, if it has knots.
    kind : str
        Its name in the option ``baseline``.
    parameters : tuple of str
        The names of its shape parameters, unless the knots decide them.
    has_knots : bool
    closed_under : tuple of str
        The effects (``ph``, ``aft``, ``po``) that keep a distribution in this family. The intercept acts as the
        covariates do if their effect is among these, and otherwise as the first.
    equivalent_effects : frozenset of str
        Effects that are one model, with the coefficients rescaled.
    special_cases : tuple of str
        The other kinds that it holds.
    logarithmic : bool
        Whether its formulas take the log of time. Its density at time 0 is then not finite and positive.
    power : bool
        Whether its one shape parameter is the exponent of time itself, of which users read the logarithm.
    per_time : bool
        Whether its shape parameters are rates, which are divided by the unit of time when that changes.
    piecewise_constant : bool
        Whether its hazard is constant between knots, and each shape parameter is the log of a later piece's rate
        over the first's.
    most_shapes : float
        The most distinct values that its shape parameters can take in the rows of a fit.
    """

    knots: tuple[float, ...] = ()
    span: tuple[float, float] = (0.0, 1.0)

    kind: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]] = ()
    has_knots: ClassVar[bool] = False
    closed_under: ClassVar[tuple[str, ...]]
    equivalent_effects: ClassVar[frozenset[str]] = frozenset()
    special_cases: ClassVar[tuple[str, ...]] = ()
    logarithmic: ClassVar[bool] = False
    power: ClassVar[bool] = False
    per_time: ClassVar[bool] = False
    piecewise_constant: ClassVar[bool] = False
    most_shapes: ClassVar[float] = np.inf

    @abstractmethod
    def cumulative_hazard(self, x: Jet, shape: ShapeParameters) -> Jet:
        """Return H(t), where `x` is the time t or, if the baseline is `logarithmic`, its logarithm."""

    @abstractmethod
    def log_hazard(self, x: Jet, shape: ShapeParameters) -> Jet:
        """Return log h(t), where h is the derivative of H by t itself."""

    @classmethod
    def check_options(cls, knots: Knots | None, effect: str) -> None:
        """Refuse knots that it does not have, or an effect under which it has no regular likelihood."""
        if knots is not None and not cls.has_knots:
            raise ValueError(f"knots apply to a baseline such as 'piecewise' or 'spline', not to {cls.kind!r}.")

    @classmethod
    def learn(cls, knots: Knots | None, event_times: Floats, weights: Floats, span: tuple[float, float]) -> Self:
        """Place any knots, given the event times, how many subjects each stands for, and the span of observation."""
        return cls()

    def check_events(self, events: Events, rows: Table) -> None:
        """Refuse the `rows` whose events have no likelihood."""
        if self.logarithmic:
            rows.refuse(
                events.right == 0,
                f"An event is exactly at time 0, where the {self.kind} density is not finite and positive,",
                "Give an interval such as (0, first visit], or say how times were rounded: Surv(..., resolution=).",
            )

    def refuse_late_knots(self) -> None:
        """Refuse a knot after which nobody is followed."""
        if self.knots and self.knots[-1] >= self.span[1]:
            raise DataError(
                f"knots are interior: the knot at {self.knots[-1]:g} is not before the end of follow-up, "
                f"{self.span[1]:g}."
            )

    @property
    def names(self) -> list[str]:
        """The names of the shape parameters."""
        return list(self.parameters)

    @property
    def breaks(self) -> Floats:
        """The times at which the hazard is not smooth."""
        return np.array(self.knots, float)

    def anchor(self, effect: str) -> str:
        """Return the scale on which the intercept acts, when the covariates have an `effect`."""
        return effect if effect in self.closed_under else self.closed_under[0]

    def holds(self, other: "Baseline") -> bool:
        """Tell whether another baseline is a special case of this one."""
        kind = "exponential" if other.has_knots and not other.names else other.kind
        return kind in (self.kind, *self.special_cases) and set(other.knots) <= set(self.knots)

    def under(self, effect: str) -> Self:
        """Return the baseline of a model whose covariates have an `effect`."""
        return self

    def levelled(self) -> Self:
        """Return the baseline with a cumulative hazard that never falls, if some parameters would let it."""
        return self

    def signed(self) -> Self:
        """Return the baseline of an excess hazard. If that can be negative, `log_hazard` is then of its size."""
        return self

    def hazard_sign(self, x: Jet, shape: ShapeParameters) -> Floats | float:
        """Return the sign of the hazard."""
        return 1.0

    def first_fall(self, shape: ShapeParameters) -> Floats:
        """Return the time at which the cumulative hazard first falls, or infinity: one, or one for each row."""
        return np.array([np.inf])

    @property
    def constant_rate(self) -> Floats:
        """The shape parameters at which a search starts, with a hazard that is constant or nearly so."""
        return np.full(len(self.names), float(self.power))

    def shape_matrix(self, time_unit: float) -> Floats:
        """Return the matrix that takes the formulas' shape parameters to the user's."""
        return np.eye(len(self.names)) / (time_unit if self.per_time else 1)

    def level_weights(self, time_unit: float) -> Floats | None:
        """Return w, such that the formulas' intercept is the user's plus ``w @ shape``, or None if it is a log rate.

        That of a power, ``exp(intercept) (t / u)^k``, gains ``k log u``.
        """
        return np.log([time_unit]) if self.power else None

    def on_clock(self, time_unit: float, accelerated: bool) -> "Baseline":
        """Return the baseline of times that are divided by `time_unit`, and that covariates may accelerate."""
        return self


class LogLinearBaseline(Baseline):
    """A baseline whose log hazard is ``intercept + basis(t) @ coefficients``, as a joint model's must be.

    The coefficients are the shape parameters, except that of a `power`, which is the exponent minus one.
    """

    @abstractmethod
    def basis(self, t: Floats) -> Floats:
        """Evaluate the basis at times of any shape. Its functions take a new last axis."""
