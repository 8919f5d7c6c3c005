"""The table that sets a fit beside its refits under tempting shortcuts."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from ..numerics.arrays import Ints
from .covariance import Covariance
from .estimation import Estimate, if_converged
from .fit import Fit
from .inference import Inference
from .problem import Problem

# An estimate and its standard error, by the name of the parameter. It is empty if the shortcut cannot be fitted.
ShortcutFit = dict[str, tuple[float, float]]


def by_name(estimate: Estimate | Fit | None, names: Sequence[str], positions: Ints | None = None) -> ShortcutFit:
    """List the parameters, of all or of those at some `positions`, that have a standard error."""
    if estimate is None:
        return {}
    se = estimate.uncertainty.se
    listed = range(len(names)) if positions is None else positions
    return {names[j]: (estimate.params[j], se[j]) for j in listed if not np.isnan(se[j])}


def refit(build: Callable[[], tuple[Problem, Covariance]]) -> ShortcutFit:
    """Fit the problem that a function builds, with the covariance that it gives, from automatic starting values."""
    names: list[str] = []

    def attempt() -> Estimate:
        problem, covariance = build()
        names.extend(problem.layout.names)
        return problem.estimate(covariance=covariance)

    return by_name(if_converged(attempt), names)


def shortcut_table(inference: Inference, fits: Mapping[str, ShortcutFit]) -> pd.DataFrame:
    """Give each shortcut's estimates, their shifts in standard errors, and the ratios of the standard errors."""
    estimate = np.where(inference.uncertainty.undetermined, np.nan, inference.params)
    se = inference.uncertainty.se
    columns = {"estimate": estimate, "se": se}
    for name, fit in fits.items():
        other, other_se = np.reshape([fit.get(parameter, (np.nan, np.nan)) for parameter in inference.names], (-1, 2)).T
        with np.errstate(all="ignore"):
            columns |= {name: other, f"{name}_shift": (other - estimate) / se, f"{name}_se_ratio": other_se / se}
    return pd.DataFrame(columns, inference.names)
