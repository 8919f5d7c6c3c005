"""The part of every estimator's results that gives the covariates' effects as ratios."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..intake.errors import few
from ..numerics.arrays import Floats, Ints
from . import plots
from .exceptions import EstimationWarning, NotAvailableError
from .model import ProblemT
from .ratio_units import Per, ratio_units, variables_of
from .results_derived import DerivedResults
from .results_estimates import ModelT

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class LogRatios:
    """The `positions` of the covariate effects, and the `kind` of ratio that each is the log of.

    `markers` names, by position, the marker whose level an association multiplies. `varying` names the covariates that
    are left out because their effects change with time.
    """

    positions: Ints
    kind: str = "hazard ratio"
    markers: Mapping[int, str] = field(default_factory=dict)
    varying: Sequence[str] = ()


class RatioResults(DerivedResults[ModelT, ProblemT]):
    """Hazard ratios and their like, per chosen amounts of the covariates."""

    def _log_ratios(self) -> LogRatios:
        """Return the covariate effects."""
        raise NotImplementedError

    def hazard_ratios(self, *, per: Per | None = None, method: str = "wald", alpha: float = 0.05) -> pd.DataFrame:
        """Return each effect's hazard ratio.

        Parameters
        ----------
        per : "sd" or dict, optional
            Give ratios for other amounts than one unit, as ``{"age": 10, "weight": "sd"}`` does. A covariate, as
            the formula writes it, or a marker's level changes its unit in its interactions too. A parameter's full
            name changes that one alone. ``"sd"`` is for all the measured covariates, over the subjects at entry, and
            all the Gaussian markers' levels, over their measurements. Indicators, slopes and shared effects stay.
        method : {"wald", "profile"}
            The intervals, as in `conf_int`.
        alpha : float
            Intervals have level ``1 - alpha``.

        Returns
        -------
        DataFrame
            Columns ``estimate``, ``se``, ``ci_lower`` and ``ci_upper``. A ratio that is undetermined is NaN. So, with
            a warning, is one beyond the range of a float. With `per`, a column of that name has the amounts.

        Examples
        --------
        >>> fit.hazard_ratios().round(2)
               estimate    se  ci_lower  ci_upper
        chemo      2.59  0.72      1.49      4.48
        """
        ratios = self._log_ratios()
        if not ratios.kind.endswith("hazard ratio"):
            raise NotAvailableError(f"The effects of this model are {ratios.kind}s. See summary().frames.")
        if ratios.varying and len(ratios.positions) == 0:
            raise NotAvailableError(
                f"The effect of {few(ratios.varying)} changes with time, so it has no one hazard ratio. Use "
                "get_prediction(new, 'hazard', times=).contrast(reference, 'ratio')."
            )
        units = self._ratio_units(per)
        table = self._ratio_table(alpha, units)
        if out_of_range := self._out_of_range(table):
            warnings.warn(out_of_range, EstimationWarning, stacklevel=2)
        if method != "wald":
            logs = self.conf_int(alpha, list(table.index), method=method).to_numpy() * np.reshape(units, (-1, 1))
            with np.errstate(over="ignore"):
                table[["ci_lower", "ci_upper"]] = np.exp(np.where(np.reshape(units, (-1, 1)) > 0, logs, logs[:, ::-1]))
        return table if per is None else table.assign(per=units)

    def plot_forest(
        self,
        names: Sequence[str] | Mapping[str, str] | None = None,
        *,
        per: Per | None = None,
        alpha: float = 0.05,
        ax: Axes | None = None,
    ) -> Figure:
        """Draw the covariate effects as ratios, with their intervals.

        Parameters
        ----------
        names : list or dict of str, optional
            The parameters to show, or a label for each of them. By default, all that are log ratios.
        per : "sd" or dict, optional
            As in `hazard_ratios`. A row's label states its amount, unless `names` gives the labels.
        alpha : float
            Intervals have level ``1 - alpha``.
        ax : Axes, optional

        Returns
        -------
        Figure

        Examples
        --------
        >>> fit.plot_forest({"chemo": "Chemotherapy"}).axes[0].get_xlabel()
        'Hazard ratio (95% interval)'
        """
        units = self._ratio_units(per)
        table = self._ratio_table(alpha, units)
        amounts = zip(table.index, np.broadcast_to(units, len(table)))
        labels = {name: f"{name}, per {amount:.3g}" for name, amount in amounts if amount != 1}
        if names is not None:
            table = table.loc[list(names)]
        if table.empty:
            raise NotAvailableError("The model has no covariate effects to draw.")
        table = table.rename(index=names if isinstance(names, Mapping) else labels)
        return plots.forest(table, f"{self._log_ratios().kind.capitalize()} ({100 * (1 - alpha):g}% interval)", ax)

    def _ratio_table(self, alpha: float, units: Floats | float = 1.0) -> pd.DataFrame:
        return self._inference.ratios(self._log_ratios().positions, alpha, units)

    def _ratio_units(self, per: Per | None) -> Floats | float:
        if per is None:
            return 1.0
        layout, ratios = self._problem.layout, self._log_ratios()
        variables = [
            variables_of(layout.columns[j]) + ([ratios.markers[j]] if j in ratios.markers else [])
            for j in ratios.positions
        ]
        return ratio_units(per, [layout.names[j] for j in ratios.positions], variables, self._variable_sds)

    def _variable_sds(self) -> dict[str, float]:
        return self._problem.variable_sds() if self._fit.variable_sds is None else self._fit.variable_sds

    def _out_of_range(self, ratios: pd.DataFrame) -> str | None:
        lacks_se = self._fit.uncertainty.lacks_se[self._log_ratios().positions]
        names = list(ratios.index[np.isnan(ratios.to_numpy()).any(axis=1) & ~lacks_se])
        if not names:
            return None
        return (
            f"The ratio for one unit of {few(names, 20)}, or an end of its interval, is too large or too small to "
            "write down, and is left out. Give the covariate in a smaller unit, by per= or as I(1000 * x) does."
        )
