"""Random formulas against patsy: accepted alike, with the same column space, and the same for a row alone."""

import io

import numpy as np
import pandas as pd
import patsy
import polars
import pytest
from numpy.testing import assert_allclose

import jmstats
from jmstats.intake.design import Design
from jmstats.intake.expressions import Scope
from jmstats.intake.table import Table

RNG, N = np.random.default_rng(0), 400
DATA = pd.DataFrame(
    {
        "x": RNG.uniform(1, 10, N),
        "z": RNG.normal(size=N),
        "holes": np.where(RNG.random(N) < 0.2, np.nan, RNG.normal(size=N)),
        "k": RNG.integers(0, 4, N),
        "trt": RNG.integers(0, 2, N),
        "flag": RNG.random(N) < 0.5,
        "site": RNG.choice(["b", "a", "c"], N),
        "code": RNG.choice(["10", "21", "22"], N),
        "grade": pd.Categorical.from_codes(RNG.choice([0, 2, 3], N), ["none", "low", "mid", "high"], ordered=True),
        "seen": pd.Timestamp("2001-01-01") + pd.to_timedelta(RNG.integers(0, 1500, N), "D"),
        "t": RNG.exponential(size=N),
        "d": 1,
    }
)
NAMES = {
    "np": np,
    "pd": pd,
    "cuts": [0, 3, 6, 11],
    "scores": np.array([0.0, 1, 5, 7]),
    "height": pd.Series({"a": 1.0, "b": 3.0, "c": 2.0}),
    "own": list(RNG.normal(size=N)),
    "bent": lambda v: np.abs(v - 4),
}
FACTORS = [
    *("x", "z", "trt", "flag", "site", "grade", "C(k)", "C(k, Sum)", "C(site, Treatment('b'))", "C(grade, Helmert)"),
    *("C(site, levels=['c', 'a', 'b'])", "C(data=k, contrast=Poly)", "C(C(site, Sum))", "Q('x')", "bent(x)"),
    *("np.log(x)", "center(z)", "standardize(x)", "I(k ** 2)", "I(k // 2)", "I(k & 1)", "I(trt | flag)", "I(~flag)"),
    *("cr(x, df=3)", "cr(z, df=3, constraints='center')", "cc(x, df=3)", "te(cr(x, df=3), cr(z, df=3))"),
    *("bs(x, df=4)", "bs(z, df=3, degree=1, include_intercept=True)", "bs(x, knots=[4], degree=0)"),
    *("I(grade.cat.codes)", "I(grade > 'low')", "I(grade >= 'mid')", "I(site > 'a')", "I(site == 'a')"),
    *("site.map({'a': 0, 'b': 1, 'c': 4})", "site.map(height)", "site.map({'a': 'p', 'b': 'p', 'c': 'q'})"),
    *("site.isin(['a', 'c'])", "site.replace('a', 'b')", "np.where(site == 'a', site, 'other')", "I(site + '-x')"),
    *("code.str[0]", "code.astype(float)", "k.astype(str)", "I(k.astype(str) == '2')", "np.where(z > 0, '1', '2')"),
    *("pd.cut(x, cuts)", "scores[k]", "z.apply(abs)"),
    *("holes.fillna(0)", "holes.isna()", "seen.dt.year", "I((z > 0) ^ flag)"),
]


def learn(terms, data=DATA):
    scope, frames = Scope.capture([terms], {"data": data}, NAMES)
    columns = list(scope.columns.values())
    labels = scope.labels(patsy_codes(terms))
    table = Table.read(frames["data"], columns, labels)
    return Design.learn(terms, scope, table), table, lambda new: Table.read(pd.DataFrame(new), columns, labels)


def patsy_codes(terms):
    return [factor.code for term in patsy.ModelDesc.from_formula(terms).rhs_termlist for factor in term.factors]


def rank(*matrices):
    both = np.hstack(matrices)
    return np.linalg.matrix_rank(both / np.maximum(np.linalg.norm(both, axis=0), 1e-300), 1e-9)


def check(terms):
    expected = np.asarray(patsy.dmatrix(terms, DATA, eval_env=patsy.EvalEnvironment([NAMES])))
    design, table, read = learn(terms)
    found = design.matrix(table)
    assert rank(found) == rank(expected) == rank(found, expected), terms
    assert len(design.names) == len(design.terms) == found.shape[1] <= expected.shape[1]
    for row in (0, 1, 7):
        typed = {name: [value] for name, value in DATA.iloc[row].items()}
        assert_allclose(design.matrix(read(typed))[0], found[row], atol=1e-10, err_msg=terms)
    return found


@pytest.mark.parametrize("factor", FACTORS)
def test_each_factor_alone(factor):
    found = check(factor)
    assert rank(found) == found.shape[1]


@pytest.mark.parametrize("seed", range(60))
def test_random_formulas(seed):
    rng = np.random.default_rng(seed)
    a, b, c = rng.choice(FACTORS, 3, replace=False)
    check(rng.choice(["", "0 + "]) + rng.choice([f"{a}:{b} + {c}", f"{a} * {b}", f"{a} / {b} + {c}", f"{a} + {b}:{c}"]))


@pytest.mark.parametrize(
    "terms",
    [
        "trt:cr(x, df=3)",
        "trt * cr(x, df=3)",
        "site:cr(x, df=3)",
        "site * cc(x, df=4)",
        "0 + site + cr(x, df=3)",
        "cr(x, df=3) * cr(z, df=3)",
    ],
)
def test_a_basis_that_sums_to_one_loses_only_what_is_redundant(terms):
    found = check(terms)
    assert rank(found) == found.shape[1]


def fit(terms, data=DATA, **options):
    return jmstats.IntervalExponential.from_formula(f"Surv(t, d) ~ {terms}", data, **options).fit()


def test_a_list_of_the_callers_is_a_column():
    assert fit("own", eval_env=NAMES).llf == pytest.approx(fit("z", DATA.assign(z=NAMES["own"])).llf)


def test_rows_whose_missing_values_the_formula_fills_are_kept():
    filled = fit("holes.fillna(0) + holes.isna()")
    assert filled.nobs == N > fit("holes").nobs
    assert filled.predict({"holes": np.nan}, times=[1]).notna().all(axis=None)


def test_a_boolean_typed_as_a_number_means_the_same():
    found = fit("I(x * ~flag)")
    assert_allclose(
        found.predict({"x": 2, "flag": [0, 1]}, times=[1]), found.predict({"x": 2, "flag": [False, True]}, times=[1])
    )


def test_functions_and_values_are_those_of_the_fit():
    limits, table = {"upper": 5}, np.array([0.0, 1, 2, 9])

    def capped(v):
        return np.minimum(v, limits["upper"])

    found = jmstats.IntervalExponential.from_formula("Surv(t, d) ~ capped(x) + table[k]", DATA).fit()
    before = found.predict({"x": 8, "k": 3}, times=[1])
    limits["upper"], table[3] = 7, 0
    pd.testing.assert_frame_equal(found.predict({"x": 8, "k": 3}, times=[1]), before)


def test_arrow_and_polars_levels_keep_their_order():
    plain, file = DATA[["t", "d", "grade", "site"]], io.BytesIO()
    plain.to_parquet(file)
    columns = {name: plain[name].tolist() for name in plain}
    kinds = {"grade": polars.Enum(list(plain["grade"].cat.categories)), "site": polars.Categorical}
    terms = "C(grade, Poly) + site"
    for data in (pd.read_parquet(file, dtype_backend="pyarrow"), polars.DataFrame(columns, schema_overrides=kinds)):
        pd.testing.assert_series_equal(fit(terms, data).params, fit(terms).params)
        assert fit("I(grade > 'mid')", data).llf == pytest.approx(fit("I(grade == 'high')").llf)


@pytest.mark.parametrize("terms", ["x + (1 | k)", "(1 + x | site)", "(x || site)"])
def test_random_effects_are_not_read_as_a_logical_or(terms):
    with pytest.raises(ValueError, match=r"random effect.*cov_type"):
        fit(terms)
