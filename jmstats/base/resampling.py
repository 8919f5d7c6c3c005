"""Refits with subjects reweighted, run through joblib: the bootstrap, and the means to cross-validate."""

import contextlib
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import special
from tqdm.auto import tqdm

from ..intake.errors import DataError
from ..numerics.arrays import Floats
from ..numerics.parallel import single_threaded
from ..numerics.uncertainty import Uncertainty
from .estimates import critical_value
from .search import Search

Seed: TypeAlias = int | np.random.Generator | None


@dataclass(frozen=True, repr=False)
class Bootstrap:
    """Estimates from resampled subjects.

    Attributes
    ----------
    params : Series
        The estimates from the data.
    draws : DataFrame
        A row for each refit that converged, labelled by its replicate number. A parameter that the data do not
        determine is NaN. One that only a resample does not determine is infinite there, on the side that it ran to.
    failed : int
        The refits that did not converge.
    df : float
        One less than the number of clusters that were resampled, or infinite if subjects were.
    """

    params: pd.Series
    draws: pd.DataFrame
    failed: int
    df: float = np.inf

    @property
    def bse(self) -> pd.Series:
        """The standard deviations of the draws, NaN where one is infinite."""
        return self.draws.where(np.isfinite(self.draws)).std(skipna=False)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return percentile intervals. With clusters they reach at least as far as Student's t interval does."""
        multiple = critical_value(alpha, self.df) * np.sqrt(1 + 1 / self.df)
        tail = special.ndtr(-multiple)
        # Interpolation needs finite numbers.
        ends = self.draws.clip(-1e300, 1e300).quantile([tail, 1 - tail]).T.set_axis(["ci_lower", "ci_upper"], axis=1)
        ends = ends.where(~(ends.abs() > 1e250), np.sign(ends) * np.inf)
        if np.isfinite(self.df):
            # A few clusters have few distinct resamples, and no percentile can pass the most extreme of them.
            ends["ci_lower"] = np.fmin(ends["ci_lower"], self.params - multiple * self.bse)
            ends["ci_upper"] = np.fmax(ends["ci_upper"], self.params + multiple * self.bse)
        return ends

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the estimates with bootstrap standard errors and percentile intervals."""
        return pd.DataFrame({"estimate": self.params, "se": self.bse}).join(self.conf_int(alpha))

    def __repr__(self) -> str:
        return f"Bootstrap: {len(self.draws)} refits, and {self.failed} that failed\n{self.summary_frame()}"


def refit(results: Any, weights: Floats) -> tuple[Floats, Uncertainty] | None:
    """Refit from the estimates with other weights. Give the parameters and their uncertainty, if it converges."""
    model, scaling = results.model, results.model._observed.scaling
    with np.errstate(all="ignore"):
        optimum = model._maximize(model._internal(results.params), weights, Search())[0]
    if not optimum.converged:
        return None
    return scaling.to_user(optimum.theta), Uncertainty.from_information(
        -optimum.hessian, scaling.jacobian(optimum.theta)
    )


def shortcut_fit(estimate: Callable[..., Any]) -> pd.DataFrame:
    """Tabulate the results that a function gives. A shortcut that cannot be fitted has no rows."""
    with contextlib.suppress(DataError):
        if (results := estimate()).converged:
            return results.summary_frame()
    return pd.DataFrame(columns=["estimate", "se"], dtype=float)


def run_jobs(
    task: Callable[[Any, Any], Any],
    results: Any,
    items: Sequence[Any],
    n_jobs: int | None,
    disp: bool | None,
    title: str,
) -> list[Any]:
    """Return ``task(results, item)`` for each item, the same for any `n_jobs`."""
    import joblib  # slow to import, and most programs never come here

    # Every job works on a restored copy, so that one process and many do the same arithmetic.
    saved = pickle.dumps(results)
    size = min(-(-len(items) // (4 * joblib.effective_n_jobs(n_jobs))), 50)
    jobs = (joblib.delayed(_batch)(task, saved, items[i : i + size]) for i in range(0, len(items), size))
    done: list[Any] = []
    with tqdm(total=len(items), desc=title, delay=0 if disp else 2, disable=disp is not None and not disp) as progress:
        for batch in joblib.Parallel(n_jobs, return_as="generator")(jobs):
            done += batch
            progress.update(len(batch))
    return done


def bootstrap(results: Any, nrep: int, rng: Seed, n_jobs: int | None, disp: bool | None) -> Bootstrap:
    """Refit to `nrep` resamples of the subjects, or of their clusters."""
    if nrep < 2:
        raise ValueError("nrep must be at least 2.")
    results.model._require_data()
    seeds = np.random.default_rng(rng).integers(2**63, size=nrep).tolist()
    draws = dict(enumerate(run_jobs(_replicate, results, seeds, n_jobs, disp, "Bootstrap")))
    kept = {i: draw for i, draw in draws.items() if draw is not None}
    frame = pd.DataFrame(list(kept.values()), list(kept), results.params.index, float)
    return Bootstrap(results.summary_frame()["estimate"].rename(None), frame, nrep - len(kept), results._fit.df)


def _batch(task: Callable[[Any, Any], Any], saved: bytes, items: Sequence[Any]) -> list[Any]:
    with single_threaded():
        results = pickle.loads(saved)
        return [task(results, item) for item in items]


def _replicate(results: Any, seed: int) -> Floats | None:
    rng, weights, clusters = np.random.default_rng(seed), results.model._observed.weights, results._fit.clusters
    if clusters is None:
        weights = rng.multinomial(int(weights.sum()), weights / weights.sum()).astype(float)
    else:
        count = clusters.max() + 1
        weights = weights * np.bincount(rng.integers(count, size=count), minlength=count)[clusters]
    found = refit(results, weights)
    if found is None:
        return None
    params, spread = found
    params = np.where(spread.undetermined, np.copysign(np.inf, params - results._fit.params), params)
    return np.where(results._spread.undetermined, np.nan, params)
