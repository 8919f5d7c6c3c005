"""The tables of the summary."""

import numpy as np
import pandas as pd
from scipy import special

from ...base.inference import Inference, NaturalScale
from ...numerics.arrays import Ints
from ...numerics.groups import group_labels
from ...numerics.ranges import StepColumns
from ...numerics.step_model import StepBaseline
from ..options import EFFECTS
from ..prediction.step_curves import hazard_of_level
from ..structure.form import StratumParameters
from ..structure.parameters import IntervalStructure


def ratio_kind(structure: IntervalStructure) -> str:
    """Name the ratio of which a coefficient is the logarithm."""
    is_excess = structure.population is not None and structure.form.effect == "ph"
    return "excess " * is_excess + EFFECTS[structure.form.effect]


def summary_tables(structure: IntervalStructure, inference: Inference, alpha: float) -> dict[str, pd.DataFrame]:
    """Tabulate the covariates' effects, any cure, and the baseline as it is estimated and on its natural scale."""
    names = inference.names

    def table(positions: Ints, ratio: str | None = None) -> pd.DataFrame:
        return inference.coefficients(positions, names[positions], alpha, ratio)

    effects = structure.constant_effects
    initials = "".join(word[0] for word in EFFECTS[structure.form.effect].upper().split())
    among = "" if structure.cure is None else ", among the uncured"
    tables = {f"Covariates{among} (log {ratio_kind(structure)}s)": table(effects, initials)}
    shown = [effects]
    if structure.shapes:
        shown.append(np.concatenate([np.setdiff1d(structure.effects, effects), *(s.effects for s in structure.shapes)]))
        tables["Covariates whose effects change with time"] = table(shown[-1])
    if structure.cure is not None:
        shown.append(structure.cure.positions)
        share = cured_share(structure, inference, alpha)
        if len(share.replaced):
            tables["Cure (log odds ratios)"] = table(np.setdiff1d(shown[-1], share.replaced), "OR")
        tables["Cure (log odds)"] = table(share.replaced if len(share.replaced) else shown[-1])
        tables["Cure, with covariates at 0"] = share.table
    if structure.options.is_semiparametric:
        return tables
    return tables | {
        "Baseline": table(np.delete(np.arange(len(names)), np.concatenate(shown))),
        "Baseline, natural scale, with covariates at 0": natural_scale(structure, inference, alpha).table,
    }


def cured_share(structure: IntervalStructure, inference: Inference, alpha: float) -> NaturalScale:
    """Tabulate the share that the intercept of cure stands for, if there is one."""
    position = _cure_intercept(structure)
    if len(position) == 0:
        return NaturalScale(pd.DataFrame(), position)
    share = inference.derive(lambda params: special.expit(params[position]), ["cured share"], "logit")
    return NaturalScale(share.summary_frame(alpha), position)


def _cure_intercept(structure: IntervalStructure) -> Ints:
    """Return the position of the intercept of cure, (0 or 1,)."""
    if structure.cure is None:
        return np.empty(0, int)
    return np.flatnonzero(np.array(structure.layout.names) == "cure.Intercept")


def steps_table(baseline: StepBaseline, effect: str, labels: pd.Index) -> pd.DataFrame:
    """Tabulate the ends of each interval that holds some probability, its mass, and the survival after it."""
    columns, is_infinite = StepColumns(baseline.stratum), np.isinf(baseline.rise)
    levels = np.where(columns.levels(is_infinite) > 0, np.inf, columns.levels(np.where(is_infinite, 0, baseline.rise)))
    after = np.exp(-hazard_of_level(levels[1:], effect))
    before = np.where(columns.is_first, 1, np.roll(after, 1))
    cells = {"left": baseline.left, "right": baseline.right, "mass": before - after, "survival": after}
    return pd.DataFrame(cells, labels[baseline.stratum])[before > 0]


def untested(structure: IntervalStructure) -> Ints:
    """Return the positions of the intercepts, and of the shapes that give no simpler baseline at 0."""
    if structure.options.is_semiparametric:
        return np.empty(0, int)
    baseline = structure.form.baseline
    has_no_null = [name == "log_sigma" or not baseline.special_cases for name in baseline.names]
    shapes = [stratum.shape[has_no_null] for stratum in structure.form.strata]
    return np.concatenate([structure.constant, _cure_intercept(structure), *shapes])


def natural_scale(structure: IntervalStructure, inference: Inference, alpha: float) -> NaturalScale:
    """Tabulate the rates, scales and shapes whose logarithms are sums of parameters."""
    summed: dict[str, Ints] = {}
    strata = [] if structure.options.is_semiparametric else structure.form.strata
    for label, stratum in zip(structure.strata.labels, strata):
        of_stratum = "" if label is None else f" [{label}]"
        for intercept in structure.constant:
            of_level = f", {inference.names[intercept]}" if len(structure.constant) > 1 else ""
            for name, positions in _rates_or_scale(structure, stratum, intercept).items():
                summed[name + of_stratum + of_level] = positions
        for name, position in zip(structure.form.baseline.names, stratum.shape):
            if name.startswith("log_"):
                summed[name.removeprefix("log_") + of_stratum] = np.array([position])
    return inference.exponentials_of_sums(summed, alpha)


def _rates_or_scale(structure: IntervalStructure, stratum: StratumParameters, intercept: int) -> dict[str, Ints]:
    """Name what the level of a stratum means, with the positions of the parameters that add up to its logarithm."""
    baseline = structure.baseline
    level = np.append(stratum.contrast, intercept)
    if baseline.piecewise_constant:
        by_piece = [level, *(np.append(level, position) for position in stratum.shape)]
        pieces = group_labels(np.array(baseline.knots))
        return {f"rate, {piece}": positions for piece, positions in zip(pieces, by_piece)}
    if structure.form.anchor == "aft":
        return {"time scale": level}
    if structure.form.level_weights is not None:
        # The multiplier of a power of time is neither a rate nor a time.
        return {}
    return {"rate at the start" if baseline.names else "rate": level}
