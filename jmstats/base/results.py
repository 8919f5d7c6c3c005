"""The base of every estimator's results: estimates, tests, the summary, resampling and saving."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import IO, TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.base.model import GenericLikelihoodModelResults
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from ..intake.errors import few
from ..numerics.arrays import Floats, Ints
from ..numerics.uncertainty import ChiSquare, Uncertainty
from . import plots, resampling, saving, wald
from .compare import require_same_observations
from .covariance import Covariance
from .estimates import critical_value
from .exceptions import EstimationWarning, NotAvailableError, refusal
from .functions import ParameterFunctions
from .records import Fit
from .report import Report
from .summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class FollowUpResults(ParameterFunctions, GenericLikelihoodModelResults):  # type: ignore[misc]
    """A maximum-likelihood fit.

    Attributes
    ----------
    params, bse, tvalues, pvalues : Series
        Estimates on the unconstrained scale, in the units of the data, with standard errors and Wald tests.
    llf, aic, bic : float
        The log-likelihood with all its constants, and the criteria. BIC counts subjects.
    nobs : int
        The number of subjects.
    converged : bool
        Whether the optimum was reached.
    undetermined : list of str
        Parameters with no finite or no unique estimate. Their standard errors are NaN, and their entries in
        `params` are only where the optimiser stopped.
    df_resid_inference : float
        The degrees of freedom of tests and intervals: one less than the clusters, or infinite without them.
    """

    _title: ClassVar[str]

    def __init__(self, model: Any, fit: Fit) -> None:
        # The inherited constructor counts rows and parameters of a flat design, so everything is set here.
        self.model, self._fit, self._spread = model, fit, Uncertainty(fit.root, fit.flat, fit.lone, fit.df)
        self._names = pd.Index(model.exog_names)
        self.nobs, self.converged, self.cov_type = fit.nobs, fit.converged, fit.cov_type
        self.df_model, self.df_resid = len(fit.params), fit.nobs - len(fit.params)
        self.df_resid_inference = fit.df
        self.undetermined = list(self._names[self._spread.undetermined])
        self.mle_retvals = {"converged": fit.converged, "iterations": fit.iterations}

    # What an estimator supplies.

    def _parts(self, alpha: float) -> dict[str, pd.DataFrame]:
        """Return the summary's tables by title, built with `_coefficients` and `_derive`."""
        raise NotImplementedError

    def _ratios(self) -> tuple[str, Ints]:
        """Return what kind of ratio the covariate effects are, and their positions."""
        raise NotImplementedError

    def _shortcut_fits(self) -> dict[str, pd.DataFrame]:
        """Refit under each shortcut, giving first ``estimate`` and then ``se``, by parameter name."""
        raise NotImplementedError

    def _cautions(self) -> list[str]:
        """Return what the user must be told, both as warnings and in the summary."""
        if not self.converged:
            return [
                f"The fit did not converge in {self._fit.iterations} iterations: do not use these estimates. "
                "If that was maxiter, raise it. Otherwise the data may have no best fit: simplify the model."
            ]
        cautions = []
        if self.undetermined:
            cautions.append(
                f"The data do not determine {few(self.undetermined, 600)}: there is no finite estimate, or no unique "
                "one, and no standard error. Look for a group without events, or simplify the model. "
                "The other parameters keep their standard errors."
            )
        if lone := list(self._names[self._spread.rests_on_one_cluster]):
            cautions.append(
                f"There is no cluster standard error for {few(lone, 600)}, which could not be estimated if one of the "
                "clusters were left out. The variation between clusters cannot be measured from one."
            )
        return cautions

    # What an estimator may call.

    @property
    def _covariance(self) -> Covariance:
        return Covariance(self._fit.cov_type, self._fit.clusters, self._fit.corrected)

    def _coefficients(self, where: Ints, labels: Sequence[str], alpha: float, ratio: str | None = None) -> pd.DataFrame:
        """Tabulate some parameters. With a name for their `ratio`, add it, and give its interval instead."""
        table = self.summary_frame(alpha).iloc[where].set_axis(list(labels)).rename(columns={"estimate": "coef"})
        if ratio is None:
            return table
        ratios = self._exponentials(np.eye(len(self._names))[where], None, alpha)
        columns = {ratio: "estimate", f"{ratio}_lower": "ci_lower", f"{ratio}_upper": "ci_upper"}
        return table.iloc[:, :4].assign(**{name: ratios[source].to_numpy() for name, source in columns.items()})

    def _for_independent_subjects(self, report: Report) -> Report:
        """Withhold tests that take subjects as independent from a fit which says that they are not."""
        if self.cov_type != "cluster":
            return report
        tables = {name: table.drop(columns="z", errors="ignore") for name, table in report.tables.items()}
        reason = "There are no tests: they take subjects as independent, and this fit has clusters. The tables hold."
        return Report(report.title, {}, tables, [reason])

    def _described(self) -> Fit:
        """Return the fit with its description of the data filled in."""
        if self._fit.facts is None:
            model, dropped = self.model, self.model._observed.table.dropped
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())
            facts = {"Subjects": f"{self.nobs:,}", **model._facts(), "Rows dropped": reasons or "0"}
            conventions = [*(f"Audit: {finding}" for finding in model._biases()), *model._conventions()]
            self._fit = replace(self._fit, facts=facts, conventions=conventions, signature=model._signature())
        return self._fit

    # Estimates.

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return pd.Series(self._fit.params, self._names, copy=True)

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return pd.Series(self._spread.se, self._names)

    @property
    def tvalues(self) -> pd.Series:
        """The Wald statistics."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values from the normal distribution or, with clusters, from Student's t."""
        size = np.abs(self.tvalues.to_numpy())
        return pd.Series(2 * (special.stdtr(self._fit.df, -size) if self.use_t else special.ndtr(-size)), self._names)

    @property
    def llf(self) -> float:
        """The log-likelihood."""
        return self._fit.llf

    @property
    def df_modelwc(self) -> int:
        """The number of parameters."""
        return len(self._names)

    @property
    def aic(self) -> float:
        """Akaike's criterion."""
        return 2 * self.df_modelwc - 2 * self.llf

    @property
    def bic(self) -> float:
        """Schwarz's criterion, counting subjects."""
        return float(np.log(self.nobs) * self.df_modelwc - 2 * self.llf)

    @property
    def scale(self) -> Any:
        """1, as in other likelihood models."""
        return 1.0

    @property
    def use_t(self) -> bool:
        """Whether inference uses Student's t, as it does with clusters."""
        return bool(np.isfinite(self._fit.df))

    @property
    def normalized_cov_params(self) -> pd.DataFrame:
        """The same as `cov_params`."""
        return self.cov_params()

    @property
    def score_obsv(self) -> Floats:
        """Each subject's score at the estimates."""
        return np.asarray(self.model.score_obs(self.params))

    @property
    def hessv(self) -> Floats:
        """The Hessian at the estimates."""
        return np.asarray(self.model.hessian(self.params))

    def cov_params(self, r_matrix: Any = None) -> pd.DataFrame:
        """Return the covariance of the estimates, or of the combinations of them in the rows of `r_matrix`."""
        if r_matrix is None:
            return pd.DataFrame(self._spread.covariance, self._names, self._names)
        return pd.DataFrame(self._spread.along(wald.constraints(r_matrix, list(self._names))[0]).covariance)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ``1 - alpha`` Wald intervals, in columns 0 and 1."""
        half = critical_value(alpha, self._fit.df) * self._spread.se
        return pd.DataFrame({0: self._fit.params - half, 1: self._fit.params + half}, self._names)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return every parameter's ``estimate``, ``se``, ``z``, ``pvalue``, ``ci_lower`` and ``ci_upper``.

        With clusters, ``z`` is referred to Student's t. The row of an undetermined parameter is NaN.
        """
        estimate = np.where(self._spread.undetermined, np.nan, self._fit.params)
        rest = (part.to_numpy() for part in (self.bse, self.tvalues, self.pvalues, self.conf_int(alpha)))
        columns = ["estimate", "se", "z", "pvalue", "ci_lower", "ci_upper"]
        return pd.DataFrame(np.column_stack([estimate, *rest]), self._names, columns)

    def summary(
        self, *, title: str | None = None, labels: Mapping[str, str] | None = None, alpha: float = 0.05
    ) -> Summary:
        """Summarise the fit.

        Parameters
        ----------
        title : str, optional
            Replaces the name of the model.
        labels : dict, optional
            New labels for rows, such as ``{"C(arm)[T.2]": "Chemotherapy"}``.
        alpha : float
            Intervals have level ``1 - alpha``.

        Returns
        -------
        Summary
            Prints as text, and has ``as_html()`` and ``as_latex()``.
        """
        fit = self._described()
        covariance = {"nonrobust": "observed information", "HC0": "sandwich (HC0)"}.get(fit.cov_type)
        facts = {
            "Dep. variable": self.model.endog_names,
            **(fit.facts or {}),
            "Log-likelihood": f"{self.llf:.3f}",
            "Parameters": str(self.df_modelwc),
            "AIC": f"{self.aic:.2f}",
            "BIC": f"{self.bic:.2f}",
            "Converged": f"{'yes' if self.converged else 'NO'}, {fit.iterations} iterations",
            "Covariance": covariance or "sandwich, by cluster",
        }
        if self.use_t:
            facts["Clusters"] = f"{fit.df + 1:,.0f}"
        if "integration_error" in fit.details:
            facts["Integration error"] = f"{fit.details['integration_error']:.1g}"
        notes = [*(f"Warning: {caution}" for caution in self._cautions()), *(fit.conventions or [])]
        if self.use_t:
            notes.append(f"Tests and intervals use Student's t on {fit.df:,.0f} degrees of freedom.")
        if fit.df < fit.root.shape[1]:
            notes[-1] += f" The covariance is singular, of rank {fit.df:,.0f}: no test can have more constraints."
        parts = self._parts(alpha)
        if unknown := set(labels or ()).difference(*(table.index for table in parts.values())):
            raise ValueError(f"The summary has no rows {few(sorted(unknown))}.")
        parts = {
            name: table.replace([np.inf, -np.inf], np.nan).rename(index=labels or {}) for name, table in parts.items()
        }
        if unprintable := self._out_of_range(self._ratio_table(alpha)):
            notes.append(unprintable)
        return Summary(title or self._title, facts, parts, notes, alpha, "t" if self.use_t else "z")

    def hazard_ratios(self, *, alpha: float = 0.05) -> pd.DataFrame:
        """Return each effect's hazard ratio, with its ``1 - alpha`` interval.

        One that is undetermined is NaN. So, with a warning, is one beyond the range of a float.
        """
        if (kind := self._ratios()[0]) != "Hazard ratio":
            raise NotAvailableError(f"The effects of this model are {kind.lower()}s. See summary().frames.")
        table = self._ratio_table(alpha)
        if unprintable := self._out_of_range(table):
            warnings.warn(unprintable, EstimationWarning, stacklevel=2)
        return table

    def _ratio_table(self, alpha: float) -> pd.DataFrame:
        where = self._ratios()[1]
        return self._exponentials(np.eye(len(self._names))[where], self._names[where], alpha)

    def _out_of_range(self, ratios: pd.DataFrame) -> str | None:
        explained = self._spread.lacks_se[self._ratios()[1]]
        if not (names := list(ratios.index[np.isnan(ratios.to_numpy()).any(axis=1) & ~explained])):
            return None
        return (
            f"The ratio for one unit of {few(names, 20)}, or an end of its interval, is too large or too small to "
            "write down, and is left out. Give the covariate in a smaller unit, as I(1000 * x) does."
        )

    # Tests.

    def t_test(self, r_matrix: Any) -> ContrastResults:
        """Test linear hypotheses one by one, given as text such as ``"a = b, c = 1"``, as ``R`` or as ``(R, q)``."""
        return wald.single_tests(*wald.constraints(r_matrix, list(self._names)), self._fit.params, self._spread)

    def wald_test(self, r_matrix: Any, *, scalar: bool = True) -> ContrastResults:
        """Test linear hypotheses together, given as for `t_test`. The statistic is always a `scalar`."""
        matrix, target = wald.constraints(r_matrix, list(self._names))
        return wald.joint_test(matrix, target, self._fit.params, self._spread)

    def wald_test_terms(
        self, skip_single: bool = False, *, combine_terms: Sequence[str] = (), scalar: bool = True
    ) -> WaldTestResults:
        """Test each term of each formula, such as all the levels of a factor.

        Parameters
        ----------
        skip_single : bool
            Leave out terms with one parameter.
        combine_terms : list of str
            For each, also test all the terms whose names hold it, such as a covariate in every transition.
        scalar : bool
            Statistics are always scalars.

        Returns
        -------
        WaldTestResults
        """
        return wald.term_tests(
            self.model._structure.layout.terms, self._fit.params, self._spread, skip_single, combine_terms
        )

    def compare_lr_test(self, restricted: "FollowUpResults") -> tuple[float, float, int]:
        """Test a model nested in this one by the ratio of their likelihoods.

        Parameters
        ----------
        restricted : results
            A fit to the same observations, with fewer parameters.

        Returns
        -------
        statistic, pvalue, df

        Raises
        ------
        ValueError
            If its baseline, moves, associations, terms, strata or offset are no special case of this model's. Where
            the data were removed, or the two label their subjects differently, terms must match by name.
        """
        require_same_observations({"this fit": self, "restricted": restricted})
        if {self.cov_type, restricted.cov_type} != {"nonrobust"}:
            raise ValueError("A likelihood ratio ignores sandwich standard errors. Use wald_test.")
        if not (self.converged and restricted.converged):
            raise ValueError("Both fits must have converged.")
        if part := self.model._lacks(restricted.model):
            raise ValueError(f"restricted is not nested in this fit, because of its {part}. Use jmstats.compare.")
        statistic, df = 2 * (self.llf - restricted.llf), self.df_modelwc - restricted.df_modelwc
        if df <= 0 or statistic < -0.05:
            raise ValueError("restricted is not nested in this fit: it has as many parameters, or a higher likelihood.")
        test = ChiSquare(max(statistic, 0.0), df)
        return test.statistic, test.pvalue, df

    # Refits.

    def shortcuts(self) -> pd.DataFrame:
        """Refit under each tempting shortcut, and show what it does to the answer.

        Returns
        -------
        DataFrame
            A row for each parameter, with its ``estimate`` and ``se``. Each shortcut adds its own estimate under
            its name, ``<name>_shift``, how far that is in standard errors, and ``<name>_se_ratio``, its standard
            error over the right one. Both are of the fit's own ``cov_type``. What a shortcut does not estimate is
            NaN, as is all of one that cannot be fitted.
        """
        self.model._require_data()
        # Arrays, because pandas changes the process's warning filters for a moment when it looks up a label.
        estimate, se = self.summary_frame().to_numpy()[:, :2].T
        columns = {"estimate": estimate, "se": se}
        for name, fit in self._shortcut_fits().items():
            found = {parameter: row for parameter, row in zip(fit.index, fit.to_numpy()[:, :2]) if not np.isnan(row[1])}
            other, its_se = np.transpose([found.get(parameter, (np.nan, np.nan)) for parameter in self._names])
            with np.errstate(all="ignore"):
                columns |= {name: other, f"{name}_shift": (other - estimate) / se, f"{name}_se_ratio": its_se / se}
        return pd.DataFrame(columns, self._names)

    def bootstrap(
        self, nrep: int = 200, *, rng: resampling.Seed = None, n_jobs: int | None = None, disp: bool | None = None
    ) -> resampling.Bootstrap:
        """Refit to resamples of the subjects, or of the clusters if the fit has them.

        Parameters
        ----------
        nrep : int
            The number of resamples.
        rng : int or Generator, optional
            The same seed gives the same answer for any `n_jobs`.
        n_jobs : int, optional
            Workers, as in joblib, whose ``parallel_config`` can send them to a Dask cluster.
        disp : bool, optional
            Whether to show progress. By default it shows after two seconds.

        Returns
        -------
        Bootstrap
        """
        found = resampling.bootstrap(self, nrep, rng, n_jobs, disp)
        if found.failed:
            message = (
                f"{found.failed} of {nrep} bootstrap refits failed and are left out, which can narrow the intervals."
            )
            warnings.warn(message, EstimationWarning, stacklevel=2)
        if len(unbounded := found.draws.columns[np.isinf(found.draws.to_numpy()).any(axis=0)]):
            message = (
                f"Some resamples do not determine {few(unbounded, 20)}. Those draws count as infinite, so these have "
                "no bootstrap standard error, and an interval can be open. The other parameters keep every draw."
            )
            warnings.warn(message, EstimationWarning, stacklevel=2)
        return found

    def plot_forest(
        self, names: Sequence[str] | Mapping[str, str] | None = None, *, alpha: float = 0.05, ax: "Axes | None" = None
    ) -> "Figure":
        """Draw the covariate effects as ratios, with their intervals.

        Parameters
        ----------
        names : list or dict of str, optional
            The parameters to show, or a label for each of them. By default, all that are log ratios.
        alpha : float
            Intervals have level ``1 - alpha``.
        ax : Axes, optional

        Returns
        -------
        Figure
        """
        table = self._ratio_table(alpha)
        table = table if names is None else table.loc[list(names)]
        if table.empty:
            raise NotAvailableError("The model has no covariate effects to draw.")
        table = table.rename(index=names) if isinstance(names, Mapping) else table
        return plots.forest(table, f"{self._ratios()[0]} ({100 * (1 - alpha):g}% interval)", ax)

    # Saving.

    def save(self, fname: str | PathLike[str] | IO[bytes], remove_data: bool = False) -> None:
        """Write the results to a file, which `jmstats.load` opens in this release and in later ones.

        Parameters
        ----------
        fname : path or file
            If the save fails, a file that is already at the path stays as it was.
        remove_data : bool
            Leave the data out of the file. These results keep theirs. A formula whose functions or values hold
            rows of data is then an error.
        """
        saving.save(self._without_data() if remove_data else self, fname)

    @classmethod
    def load(cls, fname: str | PathLike[str] | IO[bytes]) -> Any:
        """Open saved results, as `jmstats.load` does."""
        return saving.load(fname)

    def remove_data(self) -> None:
        """Forget every row of data. Estimates, the summary, comparisons and predictions for new data still work."""
        self.__dict__ = vars(self._without_data())

    def _without_data(self) -> Any:
        saving.refuse_hidden_rows(self.model._recipe, self.nobs)
        details = {name: value for name, value in self._fit.details.items() if not isinstance(value, np.ndarray)}
        fit = replace(self._described(), clusters=None, details=details)
        return type(self.model)(self.model._recipe)._results_of(fit)

    def __reduce__(self) -> tuple[Any, ...]:
        return saving.restore, (saving.to_record(self.model, self._described()),)

    @property
    def _results(self) -> "FollowUpResults":
        # statsmodels' MICE looks behind a wrapper, which results that carry their own labels do not need.
        return self

    f_test = refusal("f_test", "Use wald_test.")
    t_test_pairwise = refusal("t_test_pairwise", "Use t_test with the contrasts written out.")
    get_nlfun = refusal("get_nlfun", "Use get_prediction, or bootstrap.")
    initialize = refusal("initialize", "Fit the model again.")
    covjac = property(refusal("covjac", "Use cov_params."))
    bsejac = property(refusal("bsejac", "Use bse."))
    covjhj = property(refusal("covjhj", "Use fit(cov_type='HC0')."))
    bsejhj = property(refusal("bsejhj", "Use fit(cov_type='HC0')."))
