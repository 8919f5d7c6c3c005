"""The options of the interval models and of Turnbull's estimate."""

from dataclasses import dataclass

from ..base.options import Options, require_column_names
from ..components.baselines import BASELINES, Baseline, Knots, Nonparametric
from ..components.life_tables import LifeTableRecord
from ..intake.errors import check_choice
from ..intake.syntax import split_formula

# The ratio of which a coefficient is the logarithm, under each effect.
EFFECTS = {"ph": "hazard ratio", "aft": "time ratio", "po": "odds ratio"}


@dataclass(frozen=True, kw_only=True)
class EventRowOptions(Options):
    """The options that say how a frame is read as event times with covariates. Turnbull's estimate needs no others.

    Attributes
    ----------
    formula : str
    strata, groups, offset : str, optional
        Names of columns. `groups` holds the subjects' ids.
    background : LifeTableRecord, optional
    """

    formula: str
    strata: str | None = None
    groups: str | None = None
    offset: str | None = None
    background: LifeTableRecord | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_column_names(strata=self.strata, groups=self.groups, offset=self.offset)

    @property
    def main_formula(self) -> str:
        """The formula with the outcome."""
        return self.formula

    @property
    def formulas(self) -> list[str]:
        """The one formula, in a list."""
        return [self.formula]


@dataclass(frozen=True, kw_only=True)
class IntervalOptions(EventRowOptions):
    """The options of a regression.

    Attributes
    ----------
    baseline : str
        One of `BASELINES`, or ``"nonparametric"``.
    effect : str
        One of `EFFECTS`.
    knots : int or list of float, optional
    shape_formula, cure_formula : str, optional
    """

    baseline: str
    effect: str
    knots: Knots | None = None
    shape_formula: str | None = None
    cure_formula: str | None = None

    def __post_init__(self) -> None:
        check_choice("effect", self.effect, EFFECTS)
        baseline_class(self.baseline).check_options(self.knots, self.effect)
        for option, formula in {"shape_formula": self.shape_formula, "cure_formula": self.cure_formula}.items():
            if formula is not None and (not isinstance(formula, str) or split_formula(formula)[0]):
                raise ValueError(f"{option} must be a formula with no left side, such as '~ arm', not {formula!r}.")
        for option in ("shape_formula", "cure_formula", "background"):
            if self.is_semiparametric and getattr(self, option) is not None:
                raise ValueError(
                    f"{option} needs a parametric baseline. Use baseline='royston_parmar', with knots to make it "
                    "flexible."
                )
        super().__post_init__()

    @property
    def is_semiparametric(self) -> bool:
        """Whether the baseline is a step function, which is profiled out."""
        return self.baseline == Nonparametric.kind

    @property
    def formulas(self) -> list[str]:
        """The main formula, and those of the shape and of cure."""
        return [formula for formula in (self.formula, self.shape_formula, self.cure_formula) if formula is not None]


def baseline_class(baseline: str) -> type[Baseline]:
    """Look up the option ``baseline``."""
    classes = BASELINES | {Nonparametric.kind: Nonparametric}
    check_choice("baseline", baseline, classes)
    return classes[baseline]


def default_effect(baseline: str) -> str:
    """Return proportional hazards if they keep a baseline in its family. Otherwise the user must choose."""
    natural_effects = baseline_class(baseline).closed_under
    if "ph" in natural_effects:
        return "ph"
    choices = ", or ".join(f"{effect!r} for {EFFECTS[effect]}s" for effect in natural_effects)
    raise ValueError(
        f"With baseline={baseline!r}, state the effect of the covariates: effect={choices}. effect='ph' gives hazard "
        f"ratios, in a model that is {baseline} only where all covariates are 0, and so depends on their origin."
    )
