"""Values that carry their exact derivatives, so that a likelihood is written once, as its formula.

A row of a regression depends on its row-level predictors, such as those of its level and its shape, and on a few
parameters that all rows share. First derivatives by both travel forward with the values. Second derivatives are
gathered in one sweep backward. Those by the shared parameters are summed over rows on the way, so that no array holds
that matrix for each row.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from .arrays import Floats, Mask

# exp(-exp(300)) is 0 many times over, so stopping there changes no probability, and keeps 0 * inf out of derivatives.
LARGEST_EXPONENT = 300.0

# One number for each row, or the same for all.
Derivative: TypeAlias = Floats | float
# Lists ``(a, b, derivative by a and b)``, with each pair of inputs once. It is called only if a Hessian is wanted.
SecondDerivatives: TypeAlias = Callable[[], Iterable[tuple["Jet", "Jet", Derivative]]]


class Jet:
    """A value for each row, with its derivatives. One that is zero is not stored, so a constant costs nothing.

    Wherever all rows are alike, the axis of rows may be missing or of length 1.

    Attributes
    ----------
    value : (rows,)
    by_predictor : dict of (rows,)
        The derivative by each row-level predictor that it depends on, under that predictor's index.
    by_shared : (shared, rows), optional
        The derivatives by the shared parameters.
    varies : bool
        Whether it has any derivative.
    links : list of (Jet, (rows,))
        Each input of the last step that varies, with the derivative by it.
    add_hessian : callable, optional
        Adds the last step's second derivatives to a `JetHessian`, given a weight for each row. A linear step has none.
    """

    __slots__ = ("add_hessian", "by_predictor", "by_shared", "links", "value", "varies")
    __array_ufunc__ = None

    def __init__(
        self,
        value: Floats,
        by_predictor: dict[int, Derivative] | None = None,
        by_shared: Floats | None = None,
        add_hessian: Callable[[Floats, "JetHessian"], None] | None = None,
    ) -> None:
        self.value = value
        self.by_predictor = by_predictor or {}
        self.by_shared = by_shared
        self.varies = by_shared is not None or bool(by_predictor)
        self.links: list[tuple[Jet, Derivative]] = []
        self.add_hessian = add_hessian

    @staticmethod
    def of(value: Floats, links: Sequence[tuple["Jet", Derivative]], second: SecondDerivatives | None) -> "Jet":
        """Apply the chain rule, given a function's value, its derivative by each input, and its second derivatives."""
        result = Jet(value)
        by_predictor = result.by_predictor
        for source, derivative in links:
            if not source.varies:
                continue
            result.varies = True
            result.links.append((source, derivative))
            for index, inner in source.by_predictor.items():
                term = _product(inner, derivative)
                by_predictor[index] = by_predictor[index] + term if index in by_predictor else term
            if source.by_shared is not None:
                terms = _times(source.by_shared, derivative)
                result.by_shared = terms if result.by_shared is None else result.by_shared + terms
        if second is not None and result.varies:
            result.add_hessian = partial(_add_second_derivatives, second)
        return result

    def apply(self, value: Floats, derivative: Derivative, second: Callable[[], Derivative]) -> "Jet":
        """Apply a function of one variable, given its value and its first two derivatives at this jet's value."""
        return Jet.of(value, [(self, derivative)], lambda: [(self, self, second())])

    # Arithmetic.

    def __add__(self, other: "Jet | Floats | float") -> "Jet":
        if not isinstance(other, Jet):
            return Jet.of(self.value + other, [(self, 1.0)], None)
        return Jet.of(self.value + other.value, [(self, 1.0), (other, 1.0)], None)

    def __sub__(self, other: "Jet | Floats | float") -> "Jet":
        if not isinstance(other, Jet):
            return Jet.of(self.value - other, [(self, 1.0)], None)
        return Jet.of(self.value - other.value, [(self, 1.0), (other, -1.0)], None)

    def __neg__(self) -> "Jet":
        return Jet.of(-self.value, [(self, -1.0)], None)

    def __mul__(self, other: "Jet | Floats | float") -> "Jet":
        if not isinstance(other, Jet):
            return Jet.of(self.value * other, [(self, other)], None)
        links = [(self, other.value), (other, self.value)]
        if not (self.varies and other.varies):
            return Jet.of(self.value * other.value, links, None)
        # A pair of different inputs counts both ways round, and an input with itself only once.
        second = 2.0 if self is other else 1.0
        return Jet.of(self.value * other.value, links, lambda: [(self, other, second)])

    def exp(self) -> "Jet":
        """Return the exponential."""
        value = np.exp(np.minimum(self.value, LARGEST_EXPONENT))
        return self.apply(value, value, lambda: value)

    def log(self) -> "Jet":
        """Return the logarithm."""
        reciprocal = 1 / self.value
        return self.apply(np.log(self.value), reciprocal, lambda: -(reciprocal**2))

    def log_add_exp(self, other: Floats | float) -> "Jet":
        """Return ``log(exp(x) + exp(other))``."""
        # This is several times faster than numpy.logaddexp.
        value = np.maximum(self.value, other) + np.log1p(np.exp(-np.abs(self.value - other)))
        share = np.exp(self.value - value)
        return self.apply(value, share, lambda: share * np.exp(other - value))

    def expit(self) -> "Jet":
        """Return the probability that has these log odds."""
        return (-(-self).log_add_exp(0.0)).exp()

    def event_probability(self) -> "Jet":
        """Return ``1 - exp(-x)``, the probability of an event under a cumulative hazard x."""
        survival = np.exp(-self.value)
        return self.apply(-np.expm1(-self.value), survival, lambda: -survival)

    def log_event_probability(self) -> "Jet":
        """Return ``log(1 - exp(-x))``."""
        probability = -np.expm1(-self.value)
        odds_against = np.exp(-self.value) / probability
        return self.apply(np.log(probability), odds_against, lambda: odds_against / -probability)

    # Where no Hessian is wanted.

    def first_order(self) -> "Jet":
        """Keep the value and the gradient, and free the earlier steps, which only a Hessian needs."""
        return Jet(self.value, self.by_predictor, self.by_shared)

    def first_order_where(self, kept: Mask) -> "Jet":
        """Keep the value and the gradient of some rows. The others become 0, even if they were not finite."""
        by_predictor: dict[int, Derivative] = {
            index: np.where(kept, derivative, 0) for index, derivative in self.by_predictor.items()
        }
        by_shared = None if self.by_shared is None else np.where(kept, self.by_shared, 0)
        return Jet(np.where(kept, self.value, 0), by_predictor, by_shared)

    def hessian(self, weights: Floats, n_predictors: int, n_shared: int) -> "JetHessian":
        """Return the second derivatives of ``weights @ value``.

        Each step adds its second derivatives times its adjoint, which is the derivative of that sum by the step.
        """
        steps: dict[Jet, None] = {}
        _list_nonlinear_steps(self, steps)
        hessian = JetHessian(len(weights), n_predictors, n_shared)
        adjoints = {self: weights}
        for step in reversed(steps):
            adjoint = adjoints.pop(step)
            if step.add_hessian is not None:
                step.add_hessian(adjoint, hessian)
            for source, derivative in step.links:
                if source in steps:
                    term = _times(adjoint, derivative)
                    adjoints[source] = adjoints[source] + term if source in adjoints else term
        return hessian


class SharedParameter(Jet):
    """One of the parameters that all rows share, which has this `position` among them."""

    __slots__ = ("position",)

    def __init__(self, value: Floats, position: int, by_shared: Floats | None) -> None:
        super().__init__(value, None, by_shared)
        self.position = position


class JetHessian:
    """The second derivatives of a weighted sum of rows.

    Attributes
    ----------
    by_predictors : (predictors, predictors, rows)
        By two of each row's predictors.
    mixed : (predictors, shared, rows)
        By one of each row's predictors and a shared parameter.
    by_shared : (shared, shared)
        By two shared parameters, summed over the rows.
    """

    def __init__(self, n_rows: int, n_predictors: int, n_shared: int) -> None:
        self.by_predictors = np.zeros((n_predictors, n_predictors, n_rows))
        self.mixed = np.zeros((n_predictors, n_shared, n_rows))
        self.by_shared = np.zeros((n_shared, n_shared))

    def add_outer_product(self, weights: Floats, a: Jet, b: Jet) -> None:
        """Add ``weights * grad(a) grad(b)'`` and, if a and b are different jets, its transpose."""
        both_ways = a is not b
        for j, a_by_j in a.by_predictor.items():
            weighted = _times(weights, a_by_j)
            for k, b_by_k in b.by_predictor.items():
                product = _times(weighted, b_by_k)
                self.by_predictors[j, k] += product
                if both_ways:
                    self.by_predictors[k, j] += product
            if b.by_shared is not None:
                self.mixed[j] += b.by_shared * weighted
        if a.by_shared is None:
            return
        weighted = a.by_shared * weights
        if both_ways:
            for k, b_by_k in b.by_predictor.items():
                self.mixed[k] += _times(weighted, b_by_k)
        if b.by_shared is not None:
            if b.by_shared.shape[1] == 1:
                weighted = weighted.sum(axis=1, keepdims=True)
            product = weighted @ b.by_shared.T
            self.by_shared += product + product.T if both_ways else product


def row_predictors(values: Sequence[Floats], tracked: bool) -> list[Jet]:
    """Make each array, (rows,), a row-level predictor or, if derivatives are not `tracked`, a constant."""
    return [Jet(value, {index: 1.0} if tracked else None) for index, value in enumerate(values)]


def shared_parameters(values: Floats, tracked: bool) -> list[Jet]:
    """Make each number a shared parameter, which has no derivatives unless they are `tracked`."""
    axes = np.eye(len(values))[:, :, None]
    return [SharedParameter(value, j, axes[j] if tracked else None) for j, value in enumerate(values)]


def _add_second_derivatives(second: SecondDerivatives, adjoint: Floats, hessian: JetHessian) -> None:
    for a, b, derivative in second():
        if a.varies and b.varies:
            hessian.add_outer_product(_times(adjoint, derivative), a, b)


def _list_nonlinear_steps(jet: Jet, steps: dict[Jet, None]) -> bool:
    """List the steps that are not linear or that follow one, each after its inputs. Tell whether `jet` is listed."""
    if jet in steps:
        return True
    is_listed = jet.add_hessian is not None
    for source, _ in jet.links:
        is_listed |= _list_nonlinear_steps(source, steps)
    if is_listed:
        steps[jet] = None
    return is_listed


def _times(values: Floats, factor: Derivative) -> Floats:
    """Multiply, with no pass over the rows if the factor is 1."""
    return values if isinstance(factor, float) and factor == 1 else values * factor


def _product(a: Derivative, b: Derivative) -> Derivative:
    """Multiply, with no pass over the rows if either is 1."""
    if isinstance(a, float) and a == 1:
        return b
    return a if isinstance(b, float) and b == 1 else a * b
