"""Refits that pretend to know when in its interval each event happened."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..base.search import Search
from ..numerics.uncertainty import Uncertainty


def imputed_fits(results: Any) -> dict[str, pd.DataFrame]:
    """Refit with each event at the midpoint, and at the right end, with the fit's kind of standard errors."""
    model, fit, fits = results.model, results._fit, {}
    events = model._sample.events
    for name, guess in (("midpoint", events.middle), ("right_end", events.end)):
        pretence = type(model)(model._recipe)
        pretence._tables, pretence._sample = model._tables, replace(model._sample, events=events.timed(guess))
        scaling = pretence._observed.scaling
        with np.errstate(all="ignore"):
            optimum = pretence._maximize(pretence._start(), pretence._observed.weights, Search())[0]
        fits[name] = pd.DataFrame(np.nan, model.exog_names, ["estimate", "se"])
        if optimum.converged:
            meat = None if fit.cov_type == "nonrobust" else pretence._meat(optimum.theta, fit.clusters, True)
            spread = Uncertainty.from_information(-optimum.hessian, scaling.jacobian(optimum.theta), meat)
            fits[name] = fits[name].assign(estimate=scaling.to_user(optimum.theta), se=spread.se)
    return fits
