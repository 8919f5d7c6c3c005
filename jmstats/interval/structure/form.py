"""How a model's row-level predictors and shared parameters make each row's distribution."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ...components.baselines import Baseline, ShapeParameters
from ...numerics.arrays import Floats, Ints
from ...numerics.jets import Jet
from .cure import MixtureCure
from .distribution import EventDistribution

Distribution: TypeAlias = EventDistribution | MixtureCure


@dataclass(frozen=True)
class StratumParameters:
    """The positions of the parameters that all rows of a stratum share.

    Attributes
    ----------
    shape : (shape parameters,)
    contrast : (0 or 1,)
        The stratum's level less that of the first, which has none.
    intercept : (0 or 1,)
        The formula's intercept, unless it acts as the covariates do and so is part of their predictor.
    is_shape_shared : bool
        If not, the shape parameters are among the coefficients of row-level predictors.
    """

    shape: Ints
    contrast: Ints
    intercept: Ints
    is_shape_shared: bool = True

    @cached_property
    def shared(self) -> Ints:
        """All of them, in the order in which `HazardForm.distribution` takes them."""
        levels = np.concatenate([self.contrast, self.intercept])
        return np.concatenate([self.shape, levels]) if self.is_shape_shared else levels


@dataclass(frozen=True)
class HazardForm:
    """How row-level predictors and shared parameters make a distribution.

    The likelihood and the curves know a model only through this, and through the list of its predictors: the main
    one, then one for each shape parameter if they have covariates, and then the log odds of any cure.

    Attributes
    ----------
    baseline : Baseline
        That of times in multiples of `time_unit`.
    effect, anchor : {"ph", "aft", "po"}
        The scales on which the covariates and the intercept act.
    time_unit : float
        A typical time, by which all are divided, so that the parameters do not depend on the user's unit.
    strata : list of StratumParameters
    has_cure : bool
    is_of_uncured : bool
        Whether the distribution is that of the uncured alone.
    """

    baseline: Baseline
    effect: str
    anchor: str
    time_unit: float
    strata: list[StratumParameters]
    has_cure: bool = False
    is_of_uncured: bool = False

    @property
    def is_closed(self) -> bool:
        """Whether the effect keeps the distribution in the baseline's family, and acts as the intercept does."""
        return self.effect == self.anchor

    def clock(self, time: Floats) -> Floats:
        """Put the user's times on the scale that the baseline takes."""
        if not self.baseline.logarithmic:
            return time / self.time_unit
        with np.errstate(divide="ignore"):
            return np.log(time / self.time_unit)

    @property
    def has_shape_predictors(self) -> bool:
        """Whether the shape parameters have covariates."""
        return not self.strata[0].is_shape_shared

    @cached_property
    def level_weights(self) -> Floats | None:
        """What each shape parameter adds to the intercept when times are divided by `time_unit`, if any does."""
        return None if self.anchor == "aft" else self.baseline.level_weights(self.time_unit)

    @cached_property
    def levelled(self) -> "HazardForm":
        """The same form for curves, in which survival never rises."""
        return replace(self, baseline=self.baseline.levelled())

    def distribution(self, predictors: Sequence[Jet], shared: Sequence[Jet]) -> Distribution:
        """Return the distribution of rows of one stratum, given their predictors and the stratum's parameters."""
        shape, levels = self.shape_and_levels(predictors, shared)
        log_ratios = {self.effect: predictors[0]}
        for level in levels:
            log_ratios[self.anchor] = log_ratios[self.anchor] + level if self.anchor in log_ratios else level
        uncured = EventDistribution(self.baseline, self.time_unit, shape, log_ratios)
        return MixtureCure(uncured, predictors[-1]) if self.has_cure and not self.is_of_uncured else uncured

    def shape_and_levels(self, predictors: Sequence[Jet], shared: Sequence[Jet]) -> tuple[ShapeParameters, list[Jet]]:
        """Return the shape parameters, and the terms that act as the intercept does."""
        if not self.has_shape_predictors:
            return shared[: self._n_shape], list(shared[self._n_shape :])
        shape = [jet.exp() if self.baseline.power else jet for jet in predictors[1 : 1 + self._n_shape]]
        if self.level_weights is None:
            return shape, list(shared)
        # The change of unit differs between rows, so no change of the coefficients could make it.
        return shape, [*shared, *(jet * weight for jet, weight in zip(shape, self.level_weights))]

    @cached_property
    def _n_shape(self) -> int:
        return len(self.baseline.names)
