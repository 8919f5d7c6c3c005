"""Values that carry their exact derivatives, so that a likelihood is written once, as its formula.

A row of a regression depends on its own linear predictor and on a few parameters that all rows share. First
derivatives by both travel forward with the values. Second derivatives are gathered in one sweep backward, already
summed over rows, so that no array holds a matrix for each row.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .arrays import Floats

# exp(-exp(300)) is 0 many times over, so stopping there changes no probability, and keeps 0 * inf out of derivatives.
LARGEST_EXPONENT = 300.0

Links = Sequence[tuple["Jet", Any]]
Bend = Callable[[Floats, "Curvature"], None]


class Jet:
    """A `value` for each row, with its derivatives by the row's `own` predictor and by the `shared` parameters.

    `shared` has a row for each parameter. A derivative that is zero is None, so a constant costs nothing.
    """

    __slots__ = ("bend", "links", "own", "shared", "value")
    __array_ufunc__ = None

    def __init__(self, value: Any, own: Any = None, shared: Any = None, bend: Bend | None = None) -> None:
        self.value, self.own, self.shared, self.bend = value, own, shared, bend
        self.links: Links = []

    @classmethod
    def of(cls, value: Any, links: Links, second: Callable[[], Iterable[tuple["Jet", "Jet", Any]]] | None) -> "Jet":
        """Apply the chain rule, given the derivative by each input and the second derivative by each pair."""
        result = cls(value)
        result.links = [link for link in links if link[0].varies]
        for source, slope in result.links:
            result.own = _plus(result.own, _times(slope, source.own))
            result.shared = _plus(result.shared, _times(slope, source.shared))
        if second is not None and result.links:

            def bend(weight: Floats, curvature: Curvature) -> None:
                for a, b, size in second():
                    if a.varies and b.varies:
                        curvature.add(_times(size, weight), a, b)

            result.bend = bend
        return result

    @property
    def varies(self) -> bool:
        """Whether it has any derivative."""
        return self.own is not None or self.shared is not None

    def apply(self, value: Any, slope: Any, second: Callable[[], Any]) -> "Jet":
        """Apply a function of one variable, given its value and derivatives here."""
        return Jet.of(value, [(self, slope)], lambda: [(self, self, second())])

    def __add__(self, other: Any) -> "Jet":
        other = _lift(other)
        return Jet.of(self.value + other.value, [(self, 1.0), (other, 1.0)], None)

    def __sub__(self, other: Any) -> "Jet":
        other = _lift(other)
        return Jet.of(self.value - other.value, [(self, 1.0), (other, -1.0)], None)

    def __neg__(self) -> "Jet":
        return self * -1.0

    def __mul__(self, other: Any) -> "Jet":
        other = _lift(other)
        second = (lambda: [(self, other, 1.0)]) if self.varies and other.varies else None
        return Jet.of(self.value * other.value, [(self, other.value), (other, self.value)], second)

    def exp(self) -> "Jet":
        """Return the exponential."""
        value = np.exp(np.minimum(self.value, LARGEST_EXPONENT))
        return self.apply(value, value, lambda: value)

    def log(self) -> "Jet":
        """Return the logarithm."""
        slope = 1 / self.value
        return self.apply(np.log(self.value), slope, lambda: -(slope**2))

    def failure(self) -> "Jet":
        """Return ``1 - exp(-x)``, the probability of an event under a cumulative hazard."""
        slope = np.exp(-self.value)
        return self.apply(-np.expm1(-self.value), slope, lambda: -slope)

    def log_failure(self) -> "Jet":
        """Return ``log(1 - exp(-x))``."""
        chance = -np.expm1(-self.value)
        slope = np.exp(-self.value) / chance
        return self.apply(np.log(chance), slope, lambda: slope / -chance)

    def curvature(self, weights: Floats, size: int) -> "Curvature":
        """Return the second derivatives of the weighted sum of the rows, given `size` shared parameters."""
        ordered: dict[Jet, None] = {}
        self._visit(ordered)
        curvature, reaching = Curvature(len(weights), size), {self: weights}
        for jet in reversed(ordered):
            weight = reaching.pop(jet)
            if jet.bend is not None:
                jet.bend(weight, curvature)
            for source, slope in jet.links:
                if source in ordered:
                    reaching[source] = _plus(reaching.get(source), _times(slope, weight))
        return curvature

    def _visit(self, ordered: dict["Jet", None]) -> bool:
        """List the steps that are not linear or that follow one, each after its inputs."""
        if self in ordered:
            return True
        curved = [source._visit(ordered) for source, _ in self.links]
        if self.bend is None and not any(curved):
            return False
        ordered[self] = None
        return True


class Curvature:
    """Second derivatives: by each row's `own` predictor, by it and the shared parameters (`mixed`), and `shared`."""

    def __init__(self, rows: int, size: int) -> None:
        self.own, self.mixed, self.shared = np.zeros(rows), np.zeros((size, rows)), np.zeros((size, size))

    def add(self, weight: Floats, a: Jet, b: Jet) -> None:
        """Add the weighted outer product of two gradients, both ways round if they differ."""
        if a.own is not None:
            scaled = _times(a.own, weight)
            if b.own is not None:
                self.own += _times(b.own, scaled if a is b else 2 * scaled)
            if b.shared is not None:
                self.mixed += b.shared * scaled
        if a.shared is not None:
            scaled = a.shared * weight
            if b.own is not None and a is not b:
                self.mixed += _times(b.own, scaled)
            if b.shared is not None:
                product = (scaled if b.shared.shape[1] > 1 else scaled.sum(axis=1, keepdims=True)) @ b.shared.T
                self.shared += product if a is b else product + product.T


def parameters(values: Floats, tracked: bool) -> list[Jet]:
    """Make each value a shared parameter or, if not `tracked`, a constant."""
    axes = np.eye(len(values))[:, :, None]
    return [Jet(value, None, axis if tracked else None) for value, axis in zip(values, axes)]


def _lift(x: Any) -> Jet:
    return x if isinstance(x, Jet) else Jet(x)


def _times(a: Any, b: Any) -> Any:
    if b is None or (type(a) is float and a == 1):
        return b
    return a if type(b) is float and b == 1 else a * b


def _plus(a: Any, b: Any) -> Any:
    return a if b is None else b if a is None else a + b
