"""The part of every estimator's results that gives any function of the parameters its interval."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from ..components.links import LINKS
from ..intake.errors import check_choice, few
from ..numerics.arrays import Floats
from .estimates import Prediction, labelled_prediction
from .exceptions import EstimationWarning
from .fit import ALTERNATIVE
from .model import Parameters, ProblemT, read_parameters
from .plain import Record
from .quantities import Quantity, QuantityShape, with_infinite_limits
from .resampling import Seed, resample_seeds, resampled_estimate, resampled_spread, run_jobs
from .results_estimates import EstimateResults, ModelT
from .spread import DrawSpread, Spread

# The step of the delta method, in standard errors. It is long enough for a function that searches or integrates.
_STEP = 0.01
# From here on, a normal 95% interval covers about 94% of Student's t.
_ENOUGH_DF = 30


class DerivedResults(EstimateResults[ModelT, ProblemT]):
    """Results at other values of the parameters, draws of those, and the intervals that follow."""

    def at(self, params: Parameters) -> Self:
        """Return the same results at other values of the parameters, with no refit.

        Parameters
        ----------
        params : array_like or mapping
            All of them, or some by name. The others keep their estimates.

        Returns
        -------
        results
            They keep this fit's covariance, and take every parameter as given, also one that the data do not
            determine. What needs an optimum, such as `gof` or `jmstats.compare`, refuses them.

        Examples
        --------
        >>> fit.at({"chemo": 0.0}).predict({"chemo": 1}, times=[24]).round(2)
        time  24.0
        0     0.74
        """
        names = self._problem.layout.names
        moved = read_parameters(params, names, defaults=self._fit.params)
        if not np.isfinite(moved).all():
            raise ValueError(f"The parameters {few(np.array(names)[~np.isfinite(moved)])} are not finite.")
        return self._moved_to(moved)

    def _moved_to(self, params: Floats) -> Self:
        details = self._fit.details
        if (alternative := self._inference.alternative) is not None:
            details = details | {ALTERNATIVE: (alternative + params - self._fit.params).tolist()}
        return type(self)(self.model, self._problem, replace(self._fit, params=params, details=details, is_moved=True))

    def draws(self, n: int = 1000, *, rng: Seed = None) -> pd.DataFrame:
        """Draw parameters from their asymptotic normal distribution, as for a probabilistic sensitivity analysis.

        Parameters
        ----------
        n : int
            The number of draws.
        rng : int or Generator, optional

        Returns
        -------
        DataFrame
            A row for each draw, which `at` takes. A parameter with no standard error stays at its estimate.

        Warns
        -----
        EstimationWarning
            If that leaves out uncertainty which the draws should have, if the clusters are few, or if the data barely
            determine a parameter, so that its likelihood is far from normal.

        Examples
        --------
        >>> fit.draws(4000, rng=1).std().round(1)
        Intercept             0.7
        chemo                 0.3
        baseline.log_shape    0.1
        dtype: float64
        """
        uncertainty, names = self._fit.uncertainty, self._inference.names
        undetermined = uncertainty.undetermined
        has_determined_sum = undetermined.sum() > uncertainty.flat.shape[1]
        if has_determined_sum or uncertainty.rests_on_one_cluster.any():
            message = (
                f"{few(names[uncertainty.lacks_se], 20)} stay at their estimates, so these draws understate the "
                "uncertainty of what depends on them. estimate() allows for that."
            )
            warnings.warn(message, EstimationWarning, stacklevel=2)
        if uncertainty.df < _ENOUGH_DF:
            message = (
                f"The covariance has only {uncertainty.df:.0f} degrees of freedom, so normal draws understate the "
                "uncertainty. estimate() allows for that."
            )
            warnings.warn(message, EstimationWarning, stacklevel=2)
        draws = np.where(uncertainty.lacks_se, self._fit.params, self._normal_draws(n, rng, stacklevel=3))
        return pd.DataFrame(draws, pd.RangeIndex(n, name="draw"), names)

    def estimate(
        self,
        function: Callable[[Self], Quantity],
        method: str = "delta",
        *,
        link: str | None = None,
        nrep: int = 1000,
        rng: Seed = None,
        n_jobs: int | None = None,
        disp: bool | None = None,
    ) -> Prediction:
        """Estimate any function of the results, with its interval.

        Parameters
        ----------
        function : callable
            Takes results, as `at` gives them, and returns a number, a Series, a dict, a frame or a `Prediction`.
        method : {"delta", "draws", "bootstrap"}
            The delta method, or percentiles over draws from the asymptotic normal or over refits to resamples. Only
            the parameters vary: a function that reads the data sees those of the fit.
        link : {"identity", "log", "logit", "loglog", "atanh"}, optional
            The scale on which the delta method's intervals are symmetric. By default the identity, or that of the
            `Prediction` which the function returns.
        nrep : int
            The number of draws or resamples.
        rng, n_jobs, disp
            As in `bootstrap`.

        Returns
        -------
        Prediction
            A row for each value, and for a frame row by row. What the data do not determine is NaN.

        Examples
        --------
        >>> def months_lost(results):
        ...     means = results.predict({"chemo": [0, 1]}, "restricted_mean", times=[36])[36]
        ...     return means[0] - means[1]
        >>> fit.estimate(months_lost).summary_frame().round(1)
                     estimate   se  ci_lower  ci_upper
        months_lost       7.0  1.9       3.2      10.7
        """
        check_choice("method", method, ("delta", "draws", "bootstrap"))
        if link is not None:
            check_choice("link", link, LINKS)
        if method == "bootstrap":
            self._require_estimates("The bootstrap")
            self._problem.require_data()
        elif len(self._fit.params) == 0:
            raise ValueError("The model has no parameters to vary. Use method='bootstrap'.")
        shape = QuantityShape.of(function(self), getattr(function, "__name__", ""))
        values, link = shape.values, link or shape.link
        _refuse_outside_range(values, link)

        uncertainty = self._fit.uncertainty
        se = np.zeros(len(values))
        spread: Spread
        # Only derivatives show what is undetermined, or rests on one cluster.
        if method == "delta" or uncertainty.flat.size or uncertainty.lone.size:
            evaluate = partial(self._value_at, function=function, shape=shape)
            spread = self._inference.spread(evaluate, uncertainty.through(evaluate, self._fit.params, _STEP))
            with np.errstate(all="ignore"):
                se = np.where(np.isnan(values), np.nan, spread.se(values))
            if self._inference.has_flat_directions:
                values = self._inference.blank_undetermined(values, se)
        if method != "delta":
            drawn = self._drawn_values(function, shape, method, nrep, rng, n_jobs, disp)
            spread = replace(drawn, draws=np.where(np.isnan(se) & ~np.isinf(values), np.nan, drawn.draws))
            se = spread.se(values)
        bounds = shape.bounds if link == shape.link else None
        return labelled_prediction(values, se, shape.index, link, uncertainty.df, bounds, spread=spread)

    def _normal_draws(self, count: int, rng: Seed, stacklevel: int) -> Floats:
        """Draw along every direction that the data determine, (count, parameters)."""
        if count < 1:
            raise ValueError(f"The number of draws must be positive, not {count!r}.")
        if self._fit.weak:
            message = (
                f"The data barely determine {few(self._inference.names[list(self._fit.weak)], 20)}, so normal draws "
                "reach values that the likelihood rules out. Use the bootstrap, or a simpler or constrained model."
            )
            warnings.warn(message, EstimationWarning, stacklevel=stacklevel)
        root = self._fit.root
        return self._fit.params + np.random.default_rng(rng).normal(size=(count, root.shape[1])) @ root.T

    def _drawn_values(
        self,
        function: Callable[[Self], Quantity],
        shape: QuantityShape,
        method: str,
        nrep: int,
        rng: Seed,
        n_jobs: int | None,
        disp: bool | None,
    ) -> DrawSpread:
        seeds = resample_seeds(nrep, rng)

        def task(evaluate: Callable[..., Floats], item: object) -> Floats:
            return evaluate(item, function, shape)

        if method == "draws":
            parameters = list(self._normal_draws(nrep, seeds[0], stacklevel=4))
            rows = run_jobs(task, self._value_at, parameters, n_jobs, disp, "Draws")
        else:
            rows = run_jobs(task, self._value_in_resample, seeds, n_jobs, disp, "Bootstrap")
        draws = np.array(rows)
        failed = np.isnan(draws).all(axis=1) & ~np.isnan(shape.values).all()
        what = "draws could not be evaluated" if method == "draws" else "bootstrap refits failed"
        if (~failed).sum() < 2:
            raise ValueError(f"{failed.sum()} of {nrep} {what}. Use method='delta'.")
        if failed.any():
            message = f"{failed.sum()} of {nrep} {what} and are left out, which can narrow the intervals."
            warnings.warn(message, EstimationWarning, stacklevel=3)
        if method == "draws":
            return DrawSpread(draws[~failed])
        return resampled_spread(draws[~failed], self._fit.df, is_stratified=self._fit.strata is not None)

    def _value_at(
        self, params: Floats, function: Callable[[Self], Quantity], shape: QuantityShape, details: Record | None = None
    ) -> Floats:
        """Evaluate a function at other parameters. It is NaN where the results refuse it, as when it overflows."""
        try:
            with np.errstate(all="ignore"):
                returned = function(self._moved_to(params) if details is None else self._as_refitted(params, details))
        except (ValueError, OverflowError):
            return np.full(shape.table.size, np.nan)
        return shape.read(returned)

    def _value_in_resample(self, seed: int, function: Callable[[Self], Quantity], shape: QuantityShape) -> Floats:
        """Evaluate a function on the refit to one resample. It is NaN if that fails."""
        refit = resampled_estimate(self._problem, self._fit, seed)
        if refit is None:
            return np.full(shape.table.size, np.nan)
        value_at = partial(self._value_at, function=function, shape=shape, details=refit.solution.details)
        values = value_at(refit.params)
        ran_off = refit.uncertainty.undetermined & ~self._fit.uncertainty.undetermined
        if not ran_off.any():
            return values
        # Along the flat directions alone, so that what the resample determines stays as it is.
        flat = refit.uncertainty.flat
        step = flat @ np.linalg.lstsq(flat[ran_off], (refit.params - self._fit.params)[ran_off], rcond=None)[0]
        return with_infinite_limits(shape.values, values, value_at(refit.params + step))

    def _as_refitted(self, params: Floats, details: Record) -> Self:
        """Return these results at a refit's parameters, and with anything else that its `details` estimate."""
        return self._moved_to(params)


def _refuse_outside_range(values: Floats, link: str) -> None:
    with np.errstate(all="ignore"):
        is_outside = np.isnan(LINKS[link].function(values)) & ~np.isnan(values)
    if is_outside.any():
        raise ValueError(f"The values {few(values[is_outside])} are outside the range of the {link} link.")
