"""Refits with subjects reweighted, run through joblib: the bootstrap, and the means to cross-validate."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from ..numerics.arrays import Floats
from ..numerics.parallel import single_threaded
from ..numerics.uncertainty import Uncertainty
from .estimates import normal_quantile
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
        A row for each refit that succeeded, labelled by its replicate number.
    failed : int
        The refits that did not converge, or that left a parameter undetermined which the data determine.
    """

    params: pd.Series
    draws: pd.DataFrame
    failed: int

    @property
    def bse(self) -> pd.Series:
        """The standard deviations of the draws."""
        return self.draws.std()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return percentile intervals."""
        normal_quantile(alpha)
        return self.draws.quantile([alpha / 2, 1 - alpha / 2]).T.set_axis(["ci_lower", "ci_upper"], axis=1)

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
    return Bootstrap(results.params, frame, nrep - len(kept))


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
    if found is None or (found[1].undetermined & ~results._spread.undetermined).any():
        return None
    return np.where(found[1].undetermined, np.nan, found[0])
