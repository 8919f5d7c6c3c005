"""Refits that pretend to know when in its interval each event happened."""

from dataclasses import replace
from typing import Any

import pandas as pd

from ..base.resampling import shortcut_fit
from ..base.search import Search


def imputed_fits(results: Any) -> dict[str, pd.DataFrame]:
    """Refit with each event at the midpoint, and at the right end, with the fit's kind of standard errors."""
    model, fits = results.model, {}
    events = model._sample.events
    for name, guess in (("midpoint", events.middle), ("right_end", events.end)):
        pretence = type(model)(model._recipe)
        pretence._tables, pretence._sample = model._tables, replace(model._sample, events=events.timed(guess))
        fits[name] = shortcut_fit(lambda pretence=pretence: pretence._estimate(None, Search(), results._covariance))
    return fits
