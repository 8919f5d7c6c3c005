"""The base of every estimator: from a formula to a likelihood, and from a likelihood to a fit."""

import inspect
import warnings
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from types import SimpleNamespace
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.tools.sm_exceptions import ConvergenceWarning
from tqdm import tqdm

from ..intake.errors import DataError, check_choice, few
from ..intake.expressions import Scope
from ..intake.subjects import code_subjects
from ..intake.syntax import split_formula
from ..intake.table import Table, as_frame
from ..numerics.arrays import Floats, Ints
from ..numerics.likelihood import Evaluation
from ..numerics.newton import Optimum
from . import saving
from .covariance import Covariance
from .exceptions import EstimationWarning, NotAvailableError, refusal
from .records import Fit, Observed, Recipe
from .report import MAX_GROUPS, group_labels, group_of, quantile_cuts
from .search import METHODS, Search, objective_of
from .signature import Signature
from .undetermined import rival_point

Results = TypeVar("Results")


class FollowUpModel(GenericLikelihoodModel, Generic[Results]):  # type: ignore[misc]
    """A likelihood of independent subjects. Build one with ``from_formula``.

    Attributes
    ----------
    exog_names : list of str
        The names of all the parameters.
    nobs : int
        The number of subjects, each counted as often as its weight says.
    ids : Index
        The subjects, in the order of the rows of `loglikeobs` and `score_obs`.
    """

    _results_class: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        saving.ESTIMATORS.setdefault(cls.__name__, cls)

    def __init__(self, recipe: Recipe, frames: dict[str, pd.DataFrame] | None = None) -> None:
        # The inherited constructor handles one flat endog and exog, which these models do not have.
        if not isinstance(recipe, Recipe):
            raise TypeError(f"Build the model with {type(self).__name__}.from_formula(formula, data, ...).")
        self._options, self._scope, self._frames = recipe.options, recipe.scope, frames or {}
        self._recipe = recipe
        if recipe.learned is None:
            self._recipe = replace(recipe, learned=self._learn())
        self._structure = self._arrange(self._recipe.learned or {})
        self.formula = self._options["formula"]
        formulas = self.formula.values() if isinstance(self.formula, dict) else [self.formula]
        names = list(self._structure.layout.names)
        outcome = ", ".join(split_formula(formula)[0] for formula in formulas)
        self.data = SimpleNamespace(xnames=names, param_names=names, cov_names=names, ynames=outcome)
        self.nparams = self.df_model = len(names)

    @classmethod
    def _build(
        cls, options: dict[str, Any], formulas: Iterable[str], data: Mapping[str, Any], namespace: Mapping[str, Any]
    ) -> Self:
        """Do the work of ``from_formula``, given its options as plain values, all its formulas and its frames."""
        check_choice("missing", options["missing"], ("drop", "raise"))
        frames = {name: as_frame(frame).copy(deep=False) for name, frame in data.items() if frame is not None}
        if not any(len(frame) for frame in frames.values()):
            raise DataError("The data have no rows.")
        offered = [*inspect.signature(cls.from_formula).parameters, "cov_type"]
        scope, frames = Scope.capture(formulas, frames, namespace, offered)
        model = cls(Recipe(deepcopy(options), scope), frames)
        _ = model._observed  # faults in the data show now, not at the fit
        return model

    def _variant(self, frames: Mapping[str, pd.DataFrame] | None = None, relearn: bool = False, **options: Any) -> Self:
        """Build the same model on other frames, or with other options."""
        own = {name: table.frame() for name, table in self._require_data().items()} if frames is None else frames
        return type(self)(
            Recipe(self._options | options, self._scope, None if relearn else self._recipe.learned), dict(own)
        )

    # What an estimator supplies, in the order of use.

    def _read(self, frames: dict[str, pd.DataFrame]) -> dict[str, Table]:
        """Copy and clean the columns in use, keeping every row."""
        raise NotImplementedError

    def _select(self, tables: dict[str, Table]) -> Any:
        """Drop, order and check rows, giving the `_sample`."""
        raise NotImplementedError

    def _learn(self) -> dict[str, Any]:
        """Learn designs, knots and the like from the `_sample`, as plain values."""
        raise NotImplementedError

    def _arrange(self, learned: dict[str, Any]) -> Any:
        """Build the `_structure`, which has a ``layout`` and is enough to predict with. There may be no data."""
        raise NotImplementedError

    def _observe(self) -> Observed:
        """Build the likelihood."""
        raise NotImplementedError

    def _check_estimable(self) -> None:
        """Refuse data that can be evaluated but not fitted."""
        raise NotImplementedError

    def _start(self) -> Floats:
        """Return starting values, in internal coordinates."""
        raise NotImplementedError

    def _maximize(self, start: Floats, weights: Floats, search: Search) -> tuple[Optimum, dict[str, Any]]:
        """Find the optimum, and give any details of how as plain values. This must leave the model as it is."""
        objective = objective_of(self._observed.likelihood, weights)
        return search.examine(objective, start, search(objective, start)), {}

    def _check_estimates(self, params: Floats) -> None:
        """Refuse an optimum that lies outside the model."""

    def _with_details(self, details: dict[str, Any]) -> Self:
        """Return the model that a fit's results hold: this one, or a copy if the details change its likelihood."""
        return self

    def _facts(self) -> dict[str, str]:
        """Describe the data for the summary's header: rows and kinds of observation."""
        raise NotImplementedError

    def _conventions(self) -> list[str]:
        """State, for the summary, what was assumed about how the data were observed."""
        raise NotImplementedError

    def _biases(self) -> list[str]:
        """Return the findings of the audit that could bias a fit, for the summary."""
        raise NotImplementedError

    def _signature(self) -> Signature:
        """Fingerprint each kind of observation that the likelihood is of."""
        raise NotImplementedError

    def _lacks(self, other: Any) -> str | None:
        """Name a part of another model of the same observations that is no special case of this one's."""
        raise NotImplementedError

    def _endog_exog(self) -> tuple[Floats, Floats]:
        """Return the outcome and the design of the main formula, for the rows in use."""
        raise NotImplementedError

    # The data, which are read when first needed so that saved results open without being checked again.

    @cached_property
    def _tables(self) -> dict[str, Table]:
        return self._read(self._frames) if self._frames else {}

    def _require_data(self) -> dict[str, Table]:
        if not self._tables:
            raise NotAvailableError("This needs the data, which remove_data() has removed. Fit the model again.")
        return self._tables

    @cached_property
    def _sample(self) -> Any:
        return self._select(self._require_data())

    @cached_property
    def _observed(self) -> Observed:
        self._require_data()
        return self._observe()

    def _per_subject(self, values: Any, role: str) -> tuple[Ints, pd.Index]:
        """Code a column, or values by row or by id, that are constant within subjects."""
        return code_subjects(values, list(self._frames.values()), self._observed.table, self.ids, role)

    def _groups(self, by: Any) -> tuple[Ints, pd.Index]:
        """Group the subjects for a check, by a column; one of many numbers is cut into thirds."""
        codes, labels = self._per_subject(by, "groups")
        if len(labels) > 8 and labels.dtype.kind in "fi":
            values = labels.to_numpy(float)[codes]
            cuts = quantile_cuts(values, self._observed.weights, 3)
            codes, labels = group_of(values, cuts), pd.Index(group_labels(cuts))
        if len(labels) > MAX_GROUPS:
            raise DataError(f"by= has {len(labels):,} values, and the limit is {MAX_GROUPS}. Merge some.")
        return codes, labels.rename(by if isinstance(by, str) else "group")

    @property
    def ids(self) -> pd.Index:
        """The subjects, in the order of the rows of `loglikeobs` and `score_obs`."""
        return self._observed.ids

    @property
    def nobs(self) -> int:
        """The number of subjects."""
        return int(self._observed.weights.sum())

    @property
    def df_resid(self) -> int:
        """Subjects less parameters."""
        return self.nobs - self.nparams

    @property
    def endog(self) -> Floats:
        """The outcome of the main formula, for the rows in use."""
        return self._endog_exog()[0]

    @property
    def exog(self) -> Floats:
        """The design of the main formula, for the rows in use."""
        return self._endog_exog()[1]

    @property
    def start_params(self) -> pd.Series:
        """The automatic starting values."""
        with np.errstate(all="ignore"):
            return pd.Series(self._observed.scaling.to_user(self._start()), self.exog_names)

    # The likelihood, in the user's parameters.

    def _vector(self, params: ArrayLike | Mapping[str, float]) -> Floats:
        """Read parameters: by name from a mapping or a labelled Series, otherwise by position."""
        names = self.exog_names
        if isinstance(params, Mapping) or (isinstance(params, pd.Series) and params.index.inferred_type == "string"):
            given = dict(params)
            if wrong := [name for name in (*names, *given) if (name in given) != (name in names)]:
                raise ValueError(f"Parameters {few(wrong)} are missing or unknown. The model has {few(names, 40)}.")
            params = [given[name] for name in names]
        vector = np.array(params, float)
        if vector.shape != (len(names),) or np.isnan(vector).any():
            raise ValueError(f"Expected a number for each of the {len(names)} parameters {few(names, 40)}.")
        return vector

    def _internal(self, params: ArrayLike | Mapping[str, float]) -> Floats:
        return self._observed.scaling.to_internal(self._vector(params))

    def _total(self, theta: Floats, order: int) -> Evaluation:
        return self._observed.likelihood.total(theta, self._observed.weights, order)

    def loglike(self, params: ArrayLike) -> float:
        """Return the log-likelihood, with all its constants."""
        return self._total(self._internal(params), 0).value

    def loglikeobs(self, params: ArrayLike) -> Floats:
        """Return each subject's log-likelihood, times its weight, in the order of `ids`."""
        return self._observed.weights * self._observed.likelihood.by_subject(self._internal(params), 0)[0]

    def score(self, params: ArrayLike) -> Floats:
        """Return the gradient of the log-likelihood."""
        theta = self._internal(params)
        return self._observed.scaling.user_score(theta, self._total(theta, 1).score)

    def score_obs(self, params: ArrayLike) -> Floats:
        """Return each subject's gradient, times its weight, as a row in the order of `ids`."""
        theta, observed = self._internal(params), self._observed
        return (
            observed.scaling.user_score(theta, observed.likelihood.by_subject(theta, 1)[1]) * observed.weights[:, None]
        )

    def hessian(self, params: ArrayLike) -> Floats:
        """Return the second derivatives of the log-likelihood."""
        theta = self._internal(params)
        total = self._total(theta, 2)
        return self._observed.scaling.user_hessian(theta, total.score, total.hessian)

    def information(self, params: ArrayLike) -> Floats:
        """Return the observed information, which is minus the Hessian."""
        return -self.hessian(params)

    def fit(
        self,
        start_params: ArrayLike | Mapping[str, float] | None = None,
        *,
        method: str = "newton",
        maxiter: int = 200,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        disp: bool | None = None,
    ) -> Results:
        """Fit by maximum likelihood. The defaults need no tuning.

        Parameters
        ----------
        start_params : array_like or mapping, optional
            Replaces the automatic starting values. The fit climbs from these alone, and tries no others.
        method : {"newton", "bfgs", "lbfgs", "nm"}
            The others run first, and Newton steps then finish.
        maxiter : int
            The most iterations.
        cov_type : {"nonrobust", "HC0", "cluster"}
            The observed information, or a sandwich over subjects or over clusters of subjects.
        cov_kwds : dict, optional
            For clusters: ``groups``, a column's name, a value for each row or a Series indexed by id; and
            ``use_correction`` (default True), which multiplies the covariance by ``G / (G - 1) * (n - 1) / (n - k)``.
            Tests and intervals then use Student's t on ``G - 1`` degrees of freedom.
        disp : bool, optional
            Whether to show progress. By default it shows once a fit has run for five seconds.

        Returns
        -------
        results

        Warns
        -----
        ConvergenceWarning
            If the optimum was not reached.
        EstimationWarning
            If the data do not determine a parameter, or put it on the edge of its range.
        """
        check_choice("method", method, METHODS)
        covariance, quiet = self._covariance(cov_type, dict(cov_kwds or {})), disp is not None and not disp
        line = "Fitting: {n} passes [{elapsed}{postfix}]"
        with tqdm(bar_format=line, delay=0 if disp else 5, disable=quiet) as progress:
            search = Search(method, maxiter, progress, restarts=start_params is None)
            results: Any = self._estimate(start_params, search, covariance)
        for caution in results._cautions():
            warnings.warn(caution, EstimationWarning if results.converged else ConvergenceWarning, stacklevel=2)
        return results  # type: ignore[no-any-return]

    def _estimate(
        self, start_params: ArrayLike | Mapping[str, float] | None, search: Search, covariance: Covariance
    ) -> Results:
        """Fit, with no warnings."""
        self._check_estimable()
        with np.errstate(all="ignore"):
            start = self._start() if start_params is None else self._internal(start_params)
            optimum, details = self._maximize(start, self._observed.weights, search)
            params = self._observed.scaling.to_user(optimum.theta)
        if not (np.isfinite(optimum.value) and np.isfinite(optimum.hessian).all()):
            if start_params is not None:
                raise ValueError("The log-likelihood is not finite at start_params. Leave them out.")
            raise DataError("The log-likelihood of these data is not finite. Look for extreme values or times.")
        self._check_estimates(params)
        model = self._with_details(details)
        observed = model._observed
        spread = covariance.spread(
            optimum.hessian,
            observed.scaling.jacobian(optimum.theta),
            lambda: observed.likelihood.by_subject(optimum.theta, 1)[1],
            observed.weights,
        )
        # Standard errors from a few clusters are too erratic to be set against a change in the likelihood.
        if optimum.converged and spread.undetermined.any() and covariance.clusters is None:
            with np.errstate(all="ignore"):
                rival = rival_point(model.loglike, params, observed.scaling.to_user(start), spread)
            details = details | {"rival": rival.tolist()}
        fit = Fit(
            params=params,
            root=spread.root,
            flat=spread.flat,
            lone=spread.lone,
            df=spread.df,
            llf=optimum.value,
            nobs=self.nobs,
            converged=optimum.converged,
            iterations=optimum.iterations,
            cov_type=covariance.kind,
            clusters=covariance.clusters,
            corrected=covariance.corrected,
            details=details,
        )
        return self._results_class(model, fit)  # type: ignore[no-any-return]

    def _results_of(self, fit: Fit) -> Results:
        return self._results_class(self._with_details(fit.details), fit)  # type: ignore[no-any-return]

    def _covariance(self, cov_type: str, options: dict[str, Any]) -> Covariance:
        check_choice("cov_type", cov_type, ("nonrobust", "HC0", "cluster"))
        if cov_type != "cluster":
            if options:
                raise ValueError("cov_kwds applies only to cov_type='cluster'.")
            return Covariance(cov_type)
        if "groups" not in options or not set(options) <= {"groups", "use_correction"}:
            raise ValueError("cov_type='cluster' takes cov_kwds={'groups': column}, and optionally 'use_correction'.")
        codes, labels = self._per_subject(options["groups"], "clusters")
        if len(labels) < 2:
            raise DataError("Cluster standard errors need at least two clusters.")
        return Covariance(cov_type, codes, bool(options.get("use_correction", True)))

    def __reduce__(self) -> tuple[Any, ...]:
        return saving.restore, (saving.to_record(self),)

    def initialize(self) -> None:
        """Do nothing: a model is ready once it is built."""

    predict = refusal("predict", "Use the predict method of the results.")
    hessian_factor = refusal("hessian_factor", "Use hessian.")
    expandparams = refusal("expandparams", "No parameters are held fixed.")
    reduceparams = refusal("reduceparams", "No parameters are held fixed.")
