"""The records that pass from a formula to a likelihood, and from the optimiser to results."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..intake.expressions import Scope
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints
from ..numerics.likelihood import Likelihood
from ..numerics.scaling import Scaling
from .signature import Signature


@dataclass(frozen=True)
class Recipe:
    """A model without its data.

    `options` are the arguments of ``from_formula``. `learned` is all that the data decided about the meaning of
    the parameters: designs, knots, causes. Both are plain values, and part of the format of saved results.
    """

    options: dict[str, Any]
    scope: Scope
    learned: dict[str, Any] | None = None


@dataclass(frozen=True)
class Observed:
    """A likelihood of subjects with these `ids` and frequency `weights`; `table` holds the rows that it kept."""

    likelihood: Likelihood
    scaling: Scaling
    weights: Floats
    ids: pd.Index
    table: Table


@dataclass(frozen=True)
class Fit:
    """All that results know beyond their model, and part of the format of saved results.

    `root`, `flat`, `lone` and `df` make up the `Uncertainty` of `params`, and `cov_type`, `clusters` and `corrected`
    the `Covariance` that gave it. `details` are the estimator's own, such as its quadrature rule; an array among them
    is about subjects, and goes when the data do. `facts`, `conventions` and `signature` describe the data; they are
    filled in before the data are saved or removed.
    """

    params: Floats
    root: Floats
    flat: Floats
    lone: Floats
    df: float
    llf: float
    nobs: int
    converged: bool
    iterations: int
    cov_type: str
    clusters: Ints | None
    corrected: bool
    details: dict[str, Any]
    facts: dict[str, str] | None = None
    conventions: list[str] | None = None
    signature: Signature | None = None
