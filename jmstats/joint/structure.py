"""What the parameters of a joint model mean: its designs, baselines and layout, without any rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.layout import Layout
from ..intake.columns import spelled_as
from ..intake.design import Design
from ..intake.errors import DataError, few
from ..intake.expressions import Scope
from ..intake.syntax import split_formula
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints, same_time
from ..numerics.baselines import Baseline, choose_baseline
from .cohort import EITHER, ORDINARY, Cohort
from .families import FAMILIES, Family

MAX_EFFECTS = 12
MAX_CAUSES = 12
MAX_STRATA = 100


@dataclass(frozen=True)
class Marker:
    """One marker, with the positions of its parameters and of its `effects` among all the random effects."""

    name: str | None
    response: str
    family: Family
    fixed: Design
    random: Design
    modifier: Design
    post: Design | None
    associations: list[str]
    lag: float
    effects: Ints
    beta: Ints
    log_sd: Ints
    post_beta: Ints
    post_log_sd: Ints

    @property
    def label(self) -> str:
        """What to call it."""
        return self.response if self.name is None else self.name

    @property
    def columns(self) -> list[str]:
        """The columns that its trajectory reads."""
        return list(dict.fromkeys(self.fixed.columns + self.random.columns))


@dataclass(frozen=True)
class Cause:
    """One cause, with the positions of its parameters.

    `gamma` are the covariate effects, `levels` the strata's offsets and `shape` their baseline coefficients, a row
    for each stratum. `alpha` maps (marker, association) to an array by random effect (if shared) and modifier.
    """

    name: Any
    baseline: Baseline
    gamma: Ints
    levels: Ints
    shape: Ints
    alpha: dict[tuple[int, str], Ints]

    @property
    def linear(self) -> Ints:
        """The parameters of the log hazard that involve no marker, in the order of `Structure.hazard_design`."""
        return np.r_[self.gamma, self.levels, self.shape.ravel()]

    @property
    def linked(self) -> Ints:
        """All the association parameters."""
        return np.concatenate([np.empty(0, int), *(where.ravel() for where in self.alpha.values())])


def tag(name: object) -> str:
    """Bracket a marker's, cause's or stratum's name, if there is one."""
    return "" if name is None else f"[{name}]"


class Structure:
    """A joint model's parts.

    The random effects are ``L @ u``, with ``L[chol_row, chol_column] = params[chol]``. They are normal among those
    at risk at the time `origin`, where the hazards begin.
    """

    def __init__(self, options: dict[str, Any], scope: Scope, learned: dict[str, Any]) -> None:
        layout = self.layout = Layout()
        self.time, self.strata_column, self.strata = options["time"], options["strata"], learned["strata"]
        self.origin: float = learned["origin"]
        self.event, self.prob_before = Design(learned["event"], scope), options["prob_before"]
        self.markers: list[Marker] = []
        self.effect_names: list[str] = []
        for given, designs, post in zip(options["markers"], learned["markers"], learned["post"]):
            self.markers.append(self._marker(given, {k: Design(v, scope) for k, v in designs.items()}, post, scope))
        names, size = self.effect_names, len(self.effect_names)
        if size > MAX_EFFECTS:
            raise DataError(
                f"The model has {size} random effects, and the limit is {MAX_EFFECTS}. Simplify re_formula."
            )
        self.diagonal = options["re_cov"] == "diagonal"
        self.chol_row, self.chol_column = np.diag_indices(size) if self.diagonal else np.tril_indices(size)
        entries = [f"chol[{names[i]},{names[j]}]" for i, j in zip(self.chol_row, self.chol_column)]
        self.chol = layout.add("re.", entries)
        self.odds = layout.add("tie.", ["logit_before"] * (learned["mixture"] and self.prob_before is None))
        self.cause_labels = learned["causes"]
        called = self.cause_labels if len(self.cause_labels) > 1 else [None]
        self.causes = [self._cause(name, Baseline(**record)) for name, record in zip(called, learned["baselines"])]

    def _marker(self, given: dict[str, Any], designs: dict[str, Design], record: Any, scope: Scope) -> Marker:
        name, family, layout = given["name"], FAMILIES[given["family"]], self.layout
        fixed, random, post = designs["fixed"], designs["random"], None if record is None else Design(record, scope)
        start, sd = len(self.effect_names), ["log_sigma"] * family.has_sd
        self.effect_names += [effect if name is None else f"{name}.{effect}" for effect in random.names]
        return Marker(
            name=name,
            response=split_formula(given["formula"])[0],
            family=family,
            fixed=fixed,
            random=random,
            modifier=designs["modifier"],
            post=post,
            associations=given["association"],
            lag=given["lag"],
            effects=np.arange(start, len(self.effect_names)),
            beta=layout.add(f"marker{tag(name)}.", fixed.names, fixed.terms),
            log_sd=layout.add(f"marker{tag(name)}.", sd),
            post_beta=layout.add(f"post{tag(name)}.", post.names if post else [], post.terms if post else []),
            post_log_sd=layout.add(f"post{tag(name)}.", sd if post else []),
        )

    def _cause(self, name: Any, baseline: Baseline) -> Cause:
        layout, alpha = self.layout, {}
        gamma = layout.add(f"event{tag(name)}.", self.event.names, self.event.terms)
        for m, marker in enumerate(self.markers):
            by = [
                ["" if c == "Intercept" else f":{c}" for c in cs]
                for cs in (marker.modifier.names, marker.modifier.terms)
            ]
            for kind in marker.associations:
                stem = f"assoc{tag(name)}.{kind}{tag(marker.name)}"
                stems = [f"{stem}.{effect}" for effect in marker.random.names] if kind == "shared" else [stem]
                alpha[m, kind] = np.array([layout.add(stem, *by) for stem in stems])
        levels, shape = [], []
        for s, stratum in enumerate(self.strata):
            prefix = f"baseline{tag(name)}{tag(stratum)}."
            levels.append(layout.add(prefix, ["Intercept"] * (s > 0)))
            shape.append(layout.add(prefix, baseline.names, ["shape"] * len(baseline.names)))
        return Cause(name, baseline, gamma, np.concatenate(levels), np.array(shape), alpha)

    @property
    def hazard_columns(self) -> list[str]:
        """The columns that the hazard reads, besides those of the trajectories."""
        modifiers = [column for marker in self.markers for column in marker.modifier.columns]
        return list(dict.fromkeys(self.event.columns + modifiers + [self.strata_column] * (self.strata != [None])))

    @property
    def log_sds(self) -> Ints:
        """The positions of the logs of all the residual SDs."""
        return np.concatenate([np.r_[marker.log_sd, marker.post_log_sd] for marker in self.markers])

    @property
    def label_columns(self) -> set[str]:
        """The columns that were labels when the model was built."""
        designs = [self.event, *(d for m in self.markers for d in (m.fixed, m.random, m.modifier))]
        return set().union(*(design.label_columns for design in designs))

    def cholesky(self, params: Floats) -> Floats:
        """Return the Cholesky factor of the covariance of the random effects."""
        root = np.zeros((len(self.effect_names),) * 2)
        root[self.chol_row, self.chol_column] = params[self.chol]
        return root

    def stratum(self, table: Table) -> Floats:
        """Return an indicator of each stratum, (strata, rows)."""
        if self.strata == [None]:
            return np.ones((1, len(table)))
        codes, labels = table.labels(self.strata_column)
        number = np.array([self.strata.index(name) if name in self.strata else -1 for name in labels])[codes]
        table.refuse(
            number < 0, f"{self.strata_column!r} has a new stratum", f"The model knows {few(self.strata, 12)}."
        )
        return (number == np.arange(len(self.strata))[:, None]).astype(float)

    def hazard_design(self, table: Table) -> list[Floats]:
        """Return each cause's features that involve no marker, (features, rows)."""
        covariates, stratum, time = self.event.matrix(table).T, self.stratum(table), table.columns[self.time]
        bases = (cause.baseline.basis(time).T for cause in self.causes)
        return [np.vstack([covariates, stratum[1:], *(member * basis for member in stratum)]) for basis in bases]

    def cause_number(self, cause: Any) -> int:
        """Find a cause by its name, which may be left out when there is only one."""
        return _find("cause", cause, self.cause_labels)

    def marker_number(self, marker: Any) -> int:
        """Find a marker by its name, which may be left out when there is only one."""
        return _find("marker", marker, [m.name for m in self.markers])


def _find(option: str, name: Any, names: list[Any]) -> int:
    if name is None and len(names) == 1:
        return 0
    if (name := spelled_as(name, names)) not in names:
        raise ValueError(f"{option} must be one of {few(names, 12)}, not {name!r}.")
    return names.index(name)


def hazard_rows(cohort: Cohort, columns: list[str]) -> tuple[Table, Floats]:
    """Return rows that show all the hazard's covariates, with weights: each subject's end, and each change."""
    changed, when = cohort.changes(columns)
    within = when < cohort.events.end[changed]
    subject = np.r_[np.arange(len(cohort)), changed[within]]
    time = np.maximum(np.r_[cohort.events.end, when[within]], 1e-6 * cohort.events.end.max(initial=1e-200))
    return cohort.at(subject, time, columns), cohort.weights[subject]


def learn(
    options: dict[str, Any], scope: Scope, cohort: Cohort, causes: list[Any], columns: list[str]
) -> dict[str, Any]:
    """Learn the designs, strata and knots."""
    events, (table, weights) = cohort.events, hazard_rows(cohort, columns)
    strata = [None] if options["strata"] is None else table.labels(options["strata"])[1]
    for what, found, most in (("causes", causes, MAX_CAUSES), ("strata", strata, MAX_STRATA)):
        if len(found) > most:
            raise DataError(f"There are {len(found):,} {what} ({few(found)}), and the limit is {most}. Merge some.")
    markers, post = [], []
    for given, measured in zip(options["markers"], cohort.markers):
        if not len(measured.rows):
            raise DataError(f"The marker {split_formula(given['formula'])[0]!r} has no usable measurement.")
        rows, counts = cohort.visits.take(measured.rows), cohort.weights[cohort.subject[measured.rows]]
        after = cohort.role[measured.rows] != ORDINARY
        markers.append(
            {
                "fixed": Design.learn(given["formula"], scope, rows, counts).record,
                "random": Design.learn(given["re_formula"], scope, rows, counts).record,
                "modifier": Design.learn(given["association_formula"], scope, table, weights).record,
            }
        )
        post.append(
            Design.learn(given["post_formula"], scope, rows.take(after), counts[after]).record if after.any() else None
        )
    origin = float(events.entry.min()) if options["origin"] is None else options["origin"]
    cohort.subjects.refuse(
        (events.entry < origin) & ~same_time(events.entry, np.array(origin)),
        f"A subject enters before origin={origin:g}",
        "Hazards begin at the origin. Leave it out to use the earliest entry, or give entry times in event_formula.",
    )
    middle, span = events.middle, (origin, float(events.end.max()))
    baselines = []
    for c in range(len(causes)):
        own = events.cause == c
        counts = cohort.weights[own]
        baseline = choose_baseline(options["baseline"], options["knots"], middle[own], counts, span)
        if baseline.knots and baseline.knots[-1] >= span[1]:
            raise DataError(f"The knot at {baseline.knots[-1]:g} is not before the end of follow-up, {span[1]:g}.")
        baselines.append(vars(baseline))
    return {
        "markers": markers,
        "post": post,
        "mixture": bool((cohort.role == EITHER).any()),
        "event": Design.learn(options["event_formula"], scope, table, weights).record,
        "origin": origin,
        "strata": strata,
        "causes": causes,
        "baselines": baselines,
    }
