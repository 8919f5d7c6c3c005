"""Ranking fits of the same observations."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .signature import differences


def require_same_observations(fits: Mapping[Any, Any]) -> None:
    """Refuse likelihoods that are not of the same observations."""
    for name, fit in fits.items():
        if not hasattr(fit, "_described"):
            raise TypeError(f"{name!r} is a {type(fit).__name__}, not the results of a jmstats fit.")
    (first, reference), *others = fits.items()
    for name, fit in others:
        if differing := differences(reference._described().signature, fit._described().signature):
            counts = (
                f"{kind} ({' against '.join(f'{f._fit.signature.get(kind, [0])[0]:,.0f}' for f in (reference, fit))})"
                for kind in differing
            )
            raise ValueError(
                f"The likelihoods of {first!r} and {name!r} are not of the same observations: they differ in their "
                f"{' and '.join(counts)}. Fit both to the same "
                "rows, with the same outcome on the same scale."
            )


def compare(fits: Mapping[Any, Any]) -> pd.DataFrame:
    """Rank fits of the same observations by AIC.

    Parameters
    ----------
    fits : mapping
        Results, by name.

    Returns
    -------
    DataFrame
        Best first, with columns ``llf``, ``k``, ``aic``, ``delta_aic``, ``aic_weight`` and ``bic``. Joint models
        add ``aic_error``, the estimated integration error of the AIC. A ``note`` column appears when a fit did
        not converge, or when its distance from the best is within that error.

    Raises
    ------
    ValueError
        If the likelihoods are not of the same observations.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError("compare takes a dict of results by name, such as {'small': fit1, 'large': fit2}.")
    require_same_observations(fits)
    ranked = dict(sorted(fits.items(), key=lambda item: item[1].aic))
    rows = [(fit.llf, fit.df_modelwc, fit.aic, fit.bic) for fit in ranked.values()]
    table = pd.DataFrame(rows, pd.Index(list(ranked), tupleize_cols=False), ["llf", "k", "aic", "bic"])
    delta = (table["aic"] - table["aic"].iloc[0]).to_numpy()
    table.insert(3, "delta_aic", delta)
    table.insert(4, "aic_weight", np.exp(-delta / 2) / np.exp(-delta / 2).sum())
    error = 2 * np.array([fit._fit.details.get("integration_error", np.nan) for fit in ranked.values()])
    if not np.isnan(error).all():
        table["aic_error"] = error
    notes = np.where(
        (delta <= error + error[0]) & (np.arange(len(delta)) > 0), "within integration error of the best", ""
    )
    notes = np.where([fit.converged for fit in ranked.values()], notes, "did not converge")
    return table.assign(note=notes) if any(notes) else table
