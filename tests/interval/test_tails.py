"""Splines in log time, covariates on the shape, cure and life tables, against their definitions."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special

import jmstats
from jmstats import DataError, EstimationWarning, IntervalRegression, LifeTable, NotAvailableError
from tests.cohorts.interval import cohort, weibull
from tests.interval.oracle import (
    COMBINATIONS,
    KNOTS,
    SHAPES,
    intercept_scale,
    numerical_derivative,
    parameters,
    standard,
)
from tests.interval.test_random_designs import in_spells

FORMULA = "Interval(left, right, entry=entry) ~ x + arm"
WITH_SPLINES = [*COMBINATIONS, ("royston_parmar", "ph"), ("royston_parmar", "po")]
AGES, YEARS = np.arange(40, 120, 5), np.arange(1990, 2030, 4)
TABLE = pd.MultiIndex.from_product([AGES, YEARS, ["f", "m"]], names=["age", "year", "sex"]).to_frame(index=False)
TABLE["rate"] = np.exp(0.08 * TABLE["age"] - 0.02 * (TABLE["year"] - 2000) + 0.4 * (TABLE["sex"] == "m") - 9)
LIFE_TABLE = LifeTable(TABLE, age="age", year="year")
RATES = TABLE["rate"].to_numpy().reshape(len(AGES), len(YEARS), 2)


def with_ages(data):
    rng = np.random.default_rng(0)
    columns = {"age": rng.uniform(55, 85, len(data)), "year": rng.uniform(1995, 2005, len(data))}
    return data.assign(**columns, sex=rng.choice(["f", "m"], len(data)))


def some_cured(rng, data):
    return np.where(rng.random(len(data)) < special.expit(-0.5 + 0.7 * data["arm"]), np.inf, weibull(rng, data) / 3)


DATA = with_ages(cohort(400, 1, event=some_cured, exact=0.4, late=0.2, visits=10))
build = partial(IntervalRegression.from_formula, FORMULA)


def population(t, row):
    """Return the life table's cumulative hazard and rate, cell by cell."""
    ages, years = (np.r_[edges[:-1], edges[-1], np.inf] - row[name] for edges, name in ((AGES, "age"), (YEARS, "year")))
    start, stop = np.maximum.outer(ages[:-1], years[:-1]), np.minimum.outer(ages[1:], years[1:])
    rates = RATES[:, :, int(row["sex"] == "m")]
    return (rates * (np.minimum(stop, t) - np.maximum(start, 0)).clip(0)).sum(), rates[(start < t) & (t <= stop)].sum()


class Definition:
    """A model's survival and density, from its named parameters."""

    def __init__(self, baseline, effect, span, params, has_population):
        self.baseline, self.effect, self.span, self.params = baseline, effect, span, dict(params)
        self.has_population, self.standards = has_population, {}

    def shape(self, row):
        names = ["gamma1", "gamma2", "gamma3"] if self.baseline == "royston_parmar" else SHAPES.get(self.baseline, [])
        if (self.baseline, self.effect) == ("gompertz", "aft"):
            names = ["asinh_slope"]
        values = [self.params[f"baseline.{n}"] + self.params.get(f"baseline.{n}.arm", 0) * row["arm"] for n in names]
        return tuple(np.sinh(values) if names == ["asinh_slope"] else values)

    def spline(self, t, gammas):
        low, high = np.log(self.span)

        def level(x):
            cubes = [(x - k) ** 3 * (x.real > k) for k in (low, high, *np.log(KNOTS))]
            shares = (high - np.log(KNOTS)) / (high - low)
            return np.dot(
                gammas, [x, *(cube - w * cubes[0] - (1 - w) * cubes[1] for cube, w in zip(cubes[2:], shares))]
            )

        rises = np.exp(level(np.log(t + 1e-30j)))
        survival = np.exp(-rises) if self.effect == "ph" else 1 / (1 + rises)
        return survival.real, -survival.imag * 1e30

    def uncured(self, t, row):
        acting, shape = {"ph": 0.0, "aft": 0.0, "po": 0.0}, self.shape(row)
        is_spline = self.baseline == "royston_parmar"
        acting[self.effect if is_spline else intercept_scale(self.baseline, self.effect)] += self.params["Intercept"]
        acting[self.effect] += self.params["x"] * row["x"] + self.params["arm"] * row["arm"]
        power, slow, odds = np.exp([acting[scale] for scale in ("ph", "aft", "po")])
        if is_spline:
            survival, density = self.spline(t, shape)
        else:
            if shape not in self.standards:
                self.standards[shape] = standard(self.baseline, self.effect, self.span, list(shape))
            survival, density = (function(t / slow) for function in self.standards[shape])
        survival, density = survival**power, power * max(survival, 1e-300) ** (power - 1) * density / slow
        below = survival + odds * (1 - survival)
        return survival / below, odds * density / below**2

    def cured(self, row):
        return special.expit(self.params.get("cure.Intercept", -np.inf) + self.params.get("cure.x", 0) * row["x"])

    def both(self, t, row, of="all_cause"):
        if t in (0, np.inf):
            return float(t == 0), np.nan
        survival, density = self.uncured(t, row)
        cured = 0 if of == "uncured" else self.cured(row)
        survival, density = cured + (1 - cured) * survival, (1 - cured) * density
        hazard, rate = population(t, row) if self.has_population and of == "all_cause" else (0, 0)
        return survival * np.exp(-hazard), (density + rate * survival) * np.exp(-hazard)

    def loglike(self, row):
        at_entry, at_left, at_right = (self.both(row[end], row) for end in ("entry", "left", "right"))
        return np.log((at_left[1] if row["left"] == row["right"] else at_left[0] - at_right[0]) / at_entry[0])


def model_and_definition(data, baseline, effect, shape, cure, background, **options):
    has_knots = baseline in ("piecewise", "spline", "royston_parmar")
    model = build(
        data,
        baseline=baseline,
        effect=effect,
        knots=KNOTS if has_knots else None,
        shape_formula="~ arm" if shape and baseline != "exponential" else None,
        cure_formula="~ x" if cure else None,
        background=LIFE_TABLE if background else None,
        **options,
    )
    events = data["right"][data["right"] < np.inf]
    span = 0 if effect == "aft" else data["entry"].min(), max(events.max(), data["left"].max())
    known = {"cure.Intercept": -0.6, "cure.x": 0.4} | parameters(baseline, effect)
    if baseline == "royston_parmar":
        span, known["Intercept"] = (events.min(), events.max()), -2.0
        known |= {"baseline.gamma1": 1.4, "baseline.gamma2": 0.03, "baseline.gamma3": -0.05}
    params = {name: known.get(name, 0.01 if "gamma" in name else 0.1) for name in model.exog_names}
    return model, Definition(baseline, effect, span, params, background)


@pytest.mark.parametrize("seed", range(3 * len(WITH_SPLINES)))
def test_a_random_combination_has_its_likelihood_and_derivatives(seed):
    rng, (baseline, effect) = np.random.default_rng(seed), WITH_SPLINES[seed // 3]
    shape, cure, background = (rng.random(3) < 0.5) | (np.arange(3) == seed % 3)
    data = with_ages(cohort(36, seed, exact=rng.choice([0, 0.5]), late=rng.choice([0, 0.4])))
    data = data.assign(w=rng.integers(1, 4, len(data)))
    if effect == "ph" and rng.random() < 0.5:
        spells = in_spells(data)
        data = spells.assign(x=spells["id"].map(data.set_index("id")["x"])) if cure else spells
    model, definition = model_and_definition(data, baseline, effect, shape, cure, background, groups="id", weights="w")
    terms = [row["w"] * definition.loglike(row) for row in data.to_dict("records")]
    at = np.array(list(definition.params.values()))
    assert_allclose(model.loglikeobs(at), data.assign(term=terms).groupby("id")["term"].sum(), 1e-6)
    assert model.loglike(at) == pytest.approx(sum(terms))
    assert_allclose(model.score(at), numerical_derivative(model.loglike, at), 1e-5, 1e-5)
    assert_allclose(model.hessian(at), numerical_derivative(model.score, at), 1e-5, 1e-4)


@pytest.mark.filterwarnings("ignore::jmstats.EstimationWarning")
@pytest.mark.parametrize("of", ["all_cause", "net", "uncured"])
@pytest.mark.parametrize(("baseline", "effect"), [("weibull", "ph"), ("lognormal", "aft"), ("royston_parmar", "po")])
def test_predictions_are_those_of_the_definition(baseline, effect, of):
    model, definition = model_and_definition(DATA, baseline, effect, True, True, True)
    results = model.fit().at(definition.params)
    row = {"x": 0.3, "arm": 1, "age": 67.2, "year": 2001.5, "sex": "m"}
    predict = partial(results.predict, row if of == "all_cause" else {"x": 0.3, "arm": 1}, landmark=1, of=of)

    def survival(t):
        return definition.both(t, row, of)[0] / definition.both(1, row, of)[0]

    assert_allclose(predict(times=[3, 30]), [[survival(3), survival(30)]], 1e-8)
    assert_allclose(predict("hazard", times=[3]), definition.both(3, row, of)[1] / definition.both(3, row, of)[0], 1e-8)
    assert_allclose(predict("quantile", quantiles=[0.3]), optimize.brentq(lambda t: survival(t) - 0.7, 1, 99), 1e-7)
    corners = np.r_[AGES - row["age"], YEARS - row["year"]]
    area, _ = integrate.quad(
        lambda t: survival(t) * np.exp(-0.04 * (t - 1)), 1, 40, points=corners[(corners > 1) & (corners < 40)]
    )
    assert_allclose(predict("restricted_mean", times=[40], discount=0.04), 1 + area, 1e-6)
    cured = results.predict({"x": 0.3, "arm": 1}, "cured", landmark=2)
    assert_allclose(cured, definition.cured(row) / definition.both(2, row, "net")[0])


@pytest.mark.filterwarnings("ignore::jmstats.EstimationWarning")
def test_restarts_find_the_cure_that_a_falling_hazard_mimics():
    def sharp(rng, data):
        return np.where(rng.random(len(data)) < special.expit(0.7 * data["arm"]), np.inf, weibull(rng, data, 2.5) / 3)

    model = build(
        cohort(600, 45, event=sharp, visits=10), baseline="gompertz", cure_formula="~ 1", shape_formula="~ arm"
    )
    assert model.fit().llf > model.fit(model.start_params).llf + 10


def test_a_sharp_fall_before_a_plateau_is_integrated():
    params = {"Intercept": 0.0, "x": 0, "arm": 0, "baseline.log_shape": np.log(6), "cure.Intercept": 2.0}
    results, new = build(DATA, cure_formula="~ 1").fit().at(params), {"x": 0, "arm": 0}
    cured, uncured_mean = special.expit(2), special.gamma(1 + 1 / 6)
    assert_allclose(
        results.predict(new, "restricted_mean", times=[500]), 500 * cured + (1 - cured) * uncured_mean, 1e-8
    )
    assert_allclose(results.predict(new, "mean", of="uncured"), uncured_mean, 1e-6)
    assert results.predict(new, "mean").iloc[0, 0] == results.predict(new, "quantile").iloc[0, 0] == np.inf
    exponential = build(DATA, baseline="exponential").fit()
    rate = np.exp(exponential.params["Intercept"])
    assert_allclose(exponential.predict(new, "mean", discount=0.03), 1 / (rate + 0.03), 1e-7)


def test_an_event_far_out_on_the_plateau_keeps_its_likelihood():
    data = pd.DataFrame({"left": [1.0, 60], "right": [np.inf, 61]})
    model = IntervalRegression.from_formula(
        "Interval(left, right) ~ 1", data, baseline="exponential", cure_formula="~ 1"
    )
    assert model.loglikeobs([0, 0])[1] == pytest.approx(np.log(0.5) - 60 + np.log(1 - np.exp(-1)))


@pytest.mark.parametrize(
    ("which", "options"),
    [
        ("survival", {"times": [4], "of": "net"}),
        ("restricted_mean", {"times": [20], "discount": 0.03}),
        ("cured", {"landmark": 1}),
        ("quantile", {"of": "uncured"}),
    ],
)
def test_standard_errors_are_those_of_numerical_derivatives(which, options):
    fit = build(DATA.head(250), shape_formula="~ arm", cure_formula="~ arm", background=LIFE_TABLE).fit()
    for predict in (
        lambda results: results.get_prediction(DATA[["x", "arm", "age", "year", "sex"]].head(2), which, **options),
        lambda results: results.standardize("arm", [1], which=which, **options),
    ):
        assert_allclose(predict(fit).se, fit.estimate(lambda results, f=predict: f(results).predicted).se, 2e-3)


def test_the_mean_curve_of_the_uncured_counts_each_by_its_chance_of_being_one():
    fit = build(DATA, cure_formula="~ arm + x").fit()
    uncured, survival = 1 - fit.predict(which="cured")["cured"], fit.predict(times=[2], of="uncured")[2]
    assert fit.standardize(times=[2], of="uncured").predicted.item() == pytest.approx(
        np.average(survival, weights=uncured)
    )
    assert fit.standardize(which="cured").predicted.item() == pytest.approx(1 - uncured.mean())


@pytest.mark.filterwarnings("ignore::jmstats.EstimationWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"baseline": "royston_parmar", "effect": "po", "strata": "sex"},
        {"baseline": "royston_parmar", "shape_formula": "~ x + arm", "knots": 1},
        {"shape_formula": "~ arm", "cure_formula": "~ arm"},
        {"baseline": "gompertz", "shape_formula": "~ x"},
        {"baseline": "loglogistic", "effect": "aft", "shape_formula": "~ x", "cure_formula": "~ 1"},
    ],
)
def test_the_unit_of_time_changes_nothing(options):
    in_days = DATA.assign(**{end: DATA[end] * 365.25 for end in ("entry", "left", "right")})
    years = build(DATA, background=LIFE_TABLE, **options).fit()
    days = build(in_days, background=LifeTable(TABLE, "age", "year", time_unit=1 / 365.25), **options).fit()
    assert days.llf + (DATA["left"] == DATA["right"]).sum() * np.log(365.25) == pytest.approx(years.llf, abs=1e-5)
    assert_allclose(
        days.get_prediction(DATA.head(2), times=[1461]).summary_frame(),
        years.get_prediction(DATA.head(2), times=[4]).summary_frame(),
        1e-4,
    )
    if "spline falls" not in " ".join(years.summary().notes):
        assert_allclose(days.gof().tests, years.gof().tests, 1e-3)
    assert "depends on the unit of time" not in " ".join(years.summary().notes)


@pytest.mark.parametrize(
    "options",
    [
        {"shape_formula": "~ x"},
        {"shape_formula": "~ arm", "strata": "sex"},
        {"shape_formula": "~ arm", "effect": "po"},
        {"shape_formula": "~ site", "baseline": "royston_parmar", "knots": 0},
    ],
)
def test_a_model_that_depends_on_the_unit_of_time_says_so(options):
    assert "depends on the unit of time" in " ".join(build(DATA, **options).fit().summary().notes)


def test_the_clock_can_be_age_itself():
    table = TABLE.query("year == 1998").drop(columns="year")
    data = DATA.assign(
        age=DATA["age"] + DATA["entry"], exit=DATA["age"] + DATA["time"], followed=DATA["time"] - DATA["entry"]
    )
    fits = [
        IntervalRegression.from_formula(
            f"{outcome} ~ x", data, baseline="exponential", background=LifeTable(table)
        ).fit()
        for outcome in ("Surv(followed, status)", "Surv(age, exit, status)")
    ]
    assert_allclose([fits[0].llf, *fits[0].params], [fits[1].llf, *fits[1].params])
    on_age = fits[1].predict({"x": 0, "sex": "f"}, times=[80], landmark=62)
    assert_allclose(fits[0].predict({"x": 0, "sex": "f", "age": 62}, times=[18]), on_age)
    with pytest.raises(DataError, match="age is below the life table's 40"):
        fits[1].predict({"x": 0, "sex": "f"}, times=[80])
    with pytest.raises(DataError, match="equals the entry times"):
        IntervalRegression.from_formula(
            "Surv(start, exit, status) ~ x", data.eval("start = age"), background=LifeTable(table)
        )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.query("age > 60"), "age is below the life table's 65"),
        (TABLE.query("age < 80"), "age is past the end"),
        (TABLE.query("year < 2005"), "year is past the end"),
        (TABLE.query("sex == 'f'"), "lacks 'sex' = 'm'"),
        (
            TABLE.query("not (age == 70 and year == 2002 and sex == 'f')"),
            "no rate for the subject's age, year and group",
        ),
    ],
)
def test_a_life_table_that_lacks_a_subject_is_an_error(table, message):
    with pytest.raises(DataError, match=message):
        build(DATA, background=LifeTable(table, "age", "year"))


def test_a_prediction_through_a_cell_that_the_table_lacks_is_an_error():
    fit = build(DATA, background=LifeTable(TABLE.query("not (age == 105 and sex == 'f')"), "age", "year")).fit()
    new = {"x": 0, "arm": 0, "age": 80, "year": 2000, "sex": "f"}
    assert fit.predict(new, times=[20]).notna().all(axis=None)
    for which, times in (("survival", [40]), ("mean", None)):
        with pytest.raises(DataError, match="no rate"):
            fit.predict(new, which, times=times)


def test_the_fit_finds_the_truth_and_simulates_it():
    rng = np.random.default_rng(2)
    model = build(
        with_ages(cohort(4000, 2, event=some_cured, exact=0.5, visits=12)),
        shape_formula="~ arm",
        cure_formula="~ arm",
        background=LIFE_TABLE,
    )
    truth = pd.Series([-0.6, 0.5, -0.4, 0.3, 0.2, -0.5, 0.7], model.exog_names)
    fit = build(
        model.simulate(truth, rng=rng), shape_formula="~ arm", cure_formula="~ arm", background=LIFE_TABLE
    ).fit()
    assert (abs(fit.params - truth) < 3 * fit.bse).all() and (fit.gof().tests["pvalue"] > 0.005).all()
    assert abs(fit.residuals().mean()) < 0.03


def test_a_cured_share_that_the_follow_up_does_not_determine_is_named():
    short = cohort(3000, 3, event=some_cured, exact=1, visits=2, gaps=(0.5, 1.0))
    with pytest.warns(EstimationWarning, match="follow-up does not determine the cured share"):
        fit = build(short, cure_formula="~ arm").fit()
    assert "does not determine the cured share" in " ".join(pickle.loads(pickle.dumps(fit)).summary().notes)
    immature = pd.concat(
        [short.query("arm == 1"), cohort(1000, 3, event=some_cured, exact=1, visits=12).query("arm == 0")]
    )
    with pytest.warns(EstimationWarning, match="of one group cured"):
        build(immature, cure_formula="~ arm").fit()
    women = jmstats.datasets.load_cosmesis()
    with pytest.warns(EstimationWarning, match="does not determine a cured share above 0"):
        fit = IntervalRegression.from_formula("Interval(lower, upper) ~ chemo", women, cure_formula="~ 1").fit()
    assert fit.undetermined == ["cure.Intercept"] and fit.predict({"chemo": 1}, "cured").isna().all(axis=None)


@pytest.mark.parametrize("effect", ["ph", "po"])
def test_survival_never_rises_where_a_spline_falls(effect):
    model, definition = model_and_definition(DATA, "royston_parmar", effect, False, False, False)
    definition.params |= {"baseline.gamma1": 1.0, "baseline.gamma2": 1.0, "baseline.gamma3": -1.5}
    row, times = {"x": 0, "arm": 0}, np.geomspace(0.01, 12, 2000)
    as_defined = np.array([definition.both(t, row)[0] for t in times])
    assert np.diff(as_defined).max() > 1e-6
    results = model.fit().at(definition.params)
    assert_allclose(results.predict(row, times=times).iloc[0], np.minimum.accumulate(as_defined), atol=1e-5)
    assert (results.get_prediction(row, "hazard", times=times).predicted >= 0).all()


def test_a_spline_that_falls_is_reported():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": np.r_[rng.uniform(1, 1.5, 40), rng.uniform(20, 30, 40)], "d": 1})
    with pytest.warns(EstimationWarning, match="spline falls after time"):
        fit = IntervalRegression.from_formula("Surv(t, d) ~ 1", data, baseline="royston_parmar", knots=2).fit()
    with pytest.raises(NotAvailableError, match="spline falls"):
        fit.gof()


def test_a_spline_that_falls_from_time_zero_begins_at_a_constant_rate_instead():
    model, definition = model_and_definition(DATA, "royston_parmar", "ph", False, False, False)
    definition.params |= {"baseline.gamma1": -0.2, "baseline.gamma2": -0.1, "baseline.gamma3": 0.0}
    results, row, first = model.fit().at(definition.params), {"x": 0, "arm": 0}, definition.span[0]
    at_first = -np.log(definition.both(first, row)[0])
    assert_allclose(results.predict(row, "cumulative_hazard", times=[first / 10, first]), [[at_first / 10, at_first]])
    assert_allclose(results.predict(row, "hazard", times=[first / 10]), at_first / first)


def test_a_covariate_on_the_shape_has_no_hazard_ratio():
    fit = build(DATA, shape_formula="~ arm").fit()
    assert list(fit.hazard_ratios().index) == ["x"]
    with pytest.raises(NotAvailableError, match="no one hazard ratio"):
        build(DATA, shape_formula="~ arm + x").fit().hazard_ratios()
    assert list(fit.summary().frames["Covariates whose effects change with time"].index) == [
        "arm",
        "baseline.log_shape.arm",
    ]
    stratified = IntervalRegression.from_formula(FORMULA.replace(" + arm", ""), DATA, strata="arm").fit()
    assert fit.llf == pytest.approx(stratified.llf)


def test_the_summary_shows_each_parameter_once():
    fit = build(DATA, shape_formula="~ arm", cure_formula="~ arm", background=LIFE_TABLE).fit()
    frames = fit.summary().frames
    assert sorted(name for frame in frames.values() if "coef" in frame for name in frame.index) == sorted(
        fit.params.index
    )
    assert "Covariates, among the uncured (log excess hazard ratios)" in frames
    share = fit.summary_frame(natural=True).loc["cured share", ["ci_lower", "ci_upper"]]
    assert_allclose(share.astype(float), special.expit(fit.conf_int().loc["cure.Intercept"]), 1e-6)


@pytest.mark.filterwarnings("ignore::jmstats.EstimationWarning")
@pytest.mark.parametrize(
    ("larger", "smaller", "outcome"),
    [
        ({"baseline": "royston_parmar", "knots": KNOTS}, {}, 2),
        ({"baseline": "royston_parmar", "knots": 1, "effect": "po"}, {"baseline": "loglogistic", "effect": "aft"}, 1),
        ({"baseline": "royston_parmar", "knots": 1, "effect": "po"}, {}, "baseline"),
        ({"shape_formula": "~ arm + x"}, {"shape_formula": "~ arm"}, 1),
        ({"shape_formula": "~ site"}, {"shape_formula": "~ arm"}, "shape_formula"),
        ({"cure_formula": "~ arm"}, {"cure_formula": "~ 1"}, 1),
        ({"cure_formula": "~ arm"}, {}, "lack of a cure_formula"),
        ({"shape_formula": "~ site"}, {"cure_formula": "~ 1"}, "cure_formula"),
        ({"shape_formula": "~ arm", "background": LIFE_TABLE}, {"background": LIFE_TABLE}, 1),
        ({"shape_formula": "~ arm", "background": LIFE_TABLE}, {}, "life table"),
    ],
)
def test_nesting(larger, smaller, outcome):
    test = partial(build(DATA, **larger).fit().compare_lr_test, build(DATA, **smaller).fit())
    if isinstance(outcome, int):
        assert test()[2] == outcome
    else:
        with pytest.raises(ValueError, match=f"because of its {outcome}"):
            test()


def test_the_table_of_tails():
    with pytest.warns(EstimationWarning):
        doubtful = build(DATA, baseline="royston_parmar", background=LIFE_TABLE).fit()
    fits = {"plain": build(DATA).fit(), "excess": build(DATA, background=LIFE_TABLE).fit(), "doubtful": doubtful}
    table = jmstats.compare_tails(fits, [10, 30], column="arm", discount=0.03)
    assert list(table.index.unique("model")) == list(jmstats.compare(fits).index)
    expected = fits["excess"].standardize("arm", which="restricted_mean", times=[30], discount=0.03).summary_frame()
    assert_allclose(table.loc["excess", ["restricted_mean", "ci_lower", "ci_upper"]], expected.drop(columns="se"))
    assert_allclose(table.loc["plain", "survival 10"], fits["plain"].standardize("arm", times=[10]).predicted)
    assert (table["note"] != "").groupby("model").all().to_dict() == {"doubtful": True, "excess": False, "plain": False}
    with pytest.raises(ValueError, match="no tail"):
        jmstats.compare_tails({"cox": build(DATA, baseline="nonparametric").fit()}, [10])


def test_a_saved_fit_keeps_its_life_table(tmp_path):
    fit = build(
        DATA, baseline="royston_parmar", knots=0, shape_formula="~ arm", cure_formula="~ arm", background=LIFE_TABLE
    ).fit()
    fit.save(tmp_path / "fit", remove_data=True)
    loaded = jmstats.load(tmp_path / "fit")
    assert str(loaded.summary()) == str(fit.summary())
    assert_allclose(*(each.get_prediction(DATA.head(2), times=[9]).summary_frame() for each in (loaded, fit)))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"baseline": "royston_parmar", "effect": "aft"}, ValueError, "effect='ph' or 'po'"),
        ({"baseline": "royston_parmar", "knots": [-0.5, 1]}, DataError, "not their logarithms"),
        ({"baseline": "exponential", "shape_formula": "~ arm"}, ValueError, "no shape parameter"),
        ({"baseline": "gamma", "effect": "aft", "shape_formula": "~ x"}, ValueError, "at most 30 groups"),
        ({"shape_formula": "~ 0 + site"}, ValueError, "needs its intercept"),
        (
            {"shape_formula": "~ arm", "strata": "arm", "formula": "Interval(left, right) ~ x"},
            DataError,
            "shape_formula",
        ),
        ({"cure_formula": "status ~ arm"}, ValueError, "no left side"),
        ({"cure_formula": "~ 0"}, ValueError, "no terms"),
        ({"cure_formula": "~ arm + I(2 * arm)"}, DataError, "cure_formula"),
        ({"cure_formula": "~ 1", "groups": "id", "data": in_spells(DATA)}, ValueError, "'x' changes within a subject"),
        ({"background": TABLE}, TypeError, "must be a jmstats.LifeTable"),
        (
            {"background": LIFE_TABLE, "groups": "id", "data": in_spells(DATA).eval("age = age + entry")},
            DataError,
            "value at time 0",
        ),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        IntervalRegression.from_formula(**{"formula": FORMULA, "data": DATA} | options).fit()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"which": "cured"}, "needs a model with a cure_formula"),
        ({"times": [1], "of": "uncured"}, "needs a model with a cure_formula"),
        ({"times": [1], "of": "net"}, "needs a model with a background"),
        ({"times": [1], "discount": 0.03}, "discount= applies only"),
        ({"which": "mean", "discount": -0.03}, "discount"),
    ],
)
def test_refused_predictions(options, message):
    with pytest.raises(ValueError, match=message):
        build(DATA).fit().predict(**options)
