"""Time jmstats beside whichever R peers are installed. Run, on an idle machine: python -m tests.benchmarks"""

import argparse
import io
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import jmstats
from tests.benchmarks import workloads as w
from tests.cohorts import ageing as cohorts

MODELS = {"interval": w.interval_model, "panel": w.panel_model, "joint": w.joint_model}


def best(function, budget=2.0):
    """The shortest of up to 30 runs that fit in the budget, and the result."""
    times = []
    while len(times) < 30 and sum(times) < budget:
        began = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - began)
    return min(times), result


def fit(model, data, **options):
    found = model(data, **options).fit(disp=False)
    assert found.converged and len(found.bse)
    return found


def row(*cells):
    print(
        "| " + " | ".join(f"{c:,.3g}" if isinstance(c, float) and c < 1e3 else str(c) for c in cells) + " |", flush=True
    )


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def rscript(*arguments):
    return subprocess.run(["Rscript", *arguments], capture_output=True, text=True, check=True).stdout


def from_r(package, name):
    """A data set that comes with an R package, if that is installed."""
    load = f"data({name}, package = '{package}'); write.csv({name})"
    text = rscript("-e", f"if (require({package}, quietly = TRUE)) {{ {load} }}")
    return pd.read_csv(io.StringIO(text)) if text else None


def cav():
    """Angiograms after heart transplants."""
    data = from_r("msm", "cav")
    return None if data is None else data.rename(columns={"PTNUM": "id", "years": "t", "firstobs": "first"})


def fev():
    """Lung function after transplants, where 999 is death."""
    if (data := from_r("msm", "fev")) is None:
        return None
    data, dead = data.rename(columns={"ptnum": "id"}).assign(t=data["days"] / 365.25), data["fev"] == 999
    return data.assign(state=np.where(dead, 3, 9), fev=data["fev"].mask(dead)).drop_duplicates(["id", "t"], keep="last")


def paquid():
    """Dementia and death, on the scale of age."""
    if (data := from_r("SmoothHazard", "Paq1000")) is None:
        return None
    columns = {"entry": "e", "last_free": "l", "first_ill": "r", "ill": "dementia", "end": "end", "died": "death"}
    return jmstats.panel_rows(data.rename(columns={"t": "end"}), **columns, time="t", states=(1, 2, 3, 9))


def peers(wanted):
    misclassified = {
        "formula": "state ~ 1",
        "transitions": {1: [2, 4], 2: [3, 4], 3: [4]},
        "misclassification": {1: [2], 2: [1, 3], 3: [2]},
        "true_state": "first",
    }
    illness = {"transitions": {1: [2, 3], 2: [3]}, "exact_states": [3], "censored_states": {9: [1, 2]}}
    by_age = illness | {"formula": "state ~ gender + certif + np.log(t / 80)"}
    hidden = illness | {"formula": "state ~ 1", "emissions": "fev ~ acute", "initial": {1: 1}}
    trends = {"formula": "state ~ 1", "transition_formulas": dict.fromkeys([(1, 2), (1, 4), (2, 3), (3, 4)], "~ t")}
    markers = {name: f"{name} ~ t" for name in ("y", "y2", "y3")}
    million, cohort = partial(w.interval, 1_000_000), partial(w.joint, 10_000)
    cox, trial = {"baseline": "nonparametric"}, partial(w.trial, 10_000)
    work = {
        "interval, 1,000,000 rows, exponential": (million, {"baseline": "exponential"}, "survival:exponential", 25),
        "interval, 1,000,000 rows, Weibull": (million, {}, "survival:weibull", 10),
        "interval, 1,000 rows, Weibull": (partial(w.interval, 1_000), {}, "survival:weibull", 0.5),
        "interval, 100,000 rows, Cox": (partial(w.interval, 100_000), cox, "icenReg:cox", 3),
        "interval, 100,000 rows, proportional odds": (
            partial(w.interval, 100_000),
            cox | {"effect": "po"},
            "icenReg:odds",
            3,
        ),
        "interval, 1,000 rows, Cox": (partial(w.interval, 1_000), cox, "icenReg:cox", ""),
        "interval, 100,000 exact times, Cox": (partial(w.trial, 100_000), cox, "survival:cox", ""),
        "interval, 10,000 exact times, Royston-Parmar": (
            trial,
            {"baseline": "royston_parmar", "knots": 2},
            "flexsurv:spline",
            20,
        ),
        "interval, 10,000 exact times, shape by a covariate": (trial, {"shape_formula": "~ x1"}, "flexsurv:shape", 20),
        "interval, 10,000 exact times, cure": (trial, {"cure_formula": "~ x1"}, "flexsurvcure:cure", 20),
        "panel, cav": (cav, {"formula": "state ~ 1"}, "msm:plain", 20),
        "panel, cav, misclassified": (cav, misclassified, "msm:misclassified", 20),
        "panel, 1,000 subjects, 21 parameters": (partial(w.panel, 1_000), {}, "msm:covariates", 300),
        "panel, Paquid, Weibull in age": (paquid, by_age, "SmoothHazard:weibull", 20),
        "panel, cav, four Gompertz trends": (cav, trends, "nhm:gompertz", 50),
        "panel, fev, two hidden states": (fev, hidden, "msm:hidden", 15),
        "joint, PBC": (w.pbc, {}, "JM:value", 30),
        "joint, 10,000 subjects": (cohort, {}, "JM:value", 50),
        "joint, 10,000 subjects, shared, piecewise": (
            cohort,
            {"association": "shared", "baseline": "piecewise"},
            "FastJM:shared",
            30,
        ),
        "joint, PBC, two markers": (w.pbc, {"formula": dict(list(markers.items())[:2])}, "JMbayes2:two", 20),
        "joint, PBC, three markers": (w.pbc, {"formula": markers}, None, ""),
    }
    heading("Work", "jmstats, s", "Peer", "Peer, s", "Ratio", "Goal", "Log-likelihood, ours less theirs")
    has_r, worse = shutil.which("Rscript") is not None, []
    for name, (draw, options, peer, goal) in work.items():
        if not wanted(name) or (data := draw() if has_r or draw not in (cav, paquid, fev) else None) is None:
            continue
        ours, found = best(partial(fit, MODELS[name.partition(",")[0]], data, **options))
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(path := Path(folder, "data.csv"), index=False)
            answer = rscript(Path(__file__).with_name("peers.R"), peer, path).split() if has_r and peer else []
        if not answer:
            row(name, ours, *[""] * 5)
            continue
        theirs, *values = map(float, answer)
        llf = values[0] if len(values) == 1 else found.model.loglike(values)
        gain = "not the same model" if np.isnan(llf) else f"{found.llf - llf:+.3f}"
        row(name, ours, peer.partition(":")[0], theirs, theirs / ours, goal, gain)
        worse += [name] * bool(found.llf < llf - 0.002)
    if worse:
        sys.exit(f"The log-likelihood is worse than the peer's for: {worse}")


def _time_and_memory(draw, model, n):
    data = draw(n)
    return best(partial(fit, model, data))[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def scale(wanted):
    cox = partial(w.interval_model, baseline="nonparametric")
    work = {kind: (getattr(w, kind), model) for kind, model in MODELS.items()} | {
        "Cox, intervals": (w.interval, cox),
        "Cox, 30% exact": (w.partly_exact, cox),
        "Cox, exact times": (w.trial, cox),
        "odds, 30% exact": (w.partly_exact, partial(cox, effect="po")),
    }
    heading("Model", "Subjects", "Seconds", "Times the last", "Peak memory of the process, GB")
    for kind in filter(wanted, work):
        last = None
        for n in (10_000, 100_000, 1_000_000):
            with ProcessPoolExecutor(1, get_context("fork")) as fresh:
                seconds, memory = fresh.submit(_time_and_memory, *work[kind], n).result()
            row(kind, f"{n:,}", seconds, seconds / last if last else "", memory)
            last = seconds


def _labelled(data):
    return data.assign(site=np.array([f"site {k}" for k in range(8)])[data.get("id", data.index) % 8])


def _with_one_frequent_visitor(data, column, values):
    rows = data.iloc[[0] * 2000].assign(id=0, t=np.linspace(0, 4.9, 2000), **{column: values})
    rows = rows.assign(end=5.0, died=0) if "end" in data else rows
    return pd.concat([data.groupby("id").head(3), rows])


def _interval_options(data):
    for baseline in ("exponential", "gompertz", "piecewise", "spline", "lognormal", "loglogistic", "gamma", "gengamma"):
        for effect in ("ph", "po") if baseline == "piecewise" else ("ph", "aft", "po"):
            yield f"{baseline}, {effect}", data, {"baseline": baseline, "effect": effect}
    yield "delayed entry", data.assign(entry=data["left"] / 2), {"formula": "Interval(left, right, entry) ~ x1 + x2"}
    yield "text covariate", data, {"formula": "Interval(left, right) ~ x1 + site"}
    yield "8 strata", data, {"strata": "site"}
    for effect in ("ph", "po"):
        yield f"royston_parmar, {effect}", data, {"baseline": "royston_parmar", "effect": effect}
        yield f"nonparametric, {effect}", data, {"baseline": "nonparametric", "effect": effect}
    for baseline in ("weibull", "royston_parmar", "spline"):
        yield f"shape_formula, {baseline}", data, {"baseline": baseline, "shape_formula": "~ x1"}
    yield "cure_formula", data, {"cure_formula": "~ 1"}
    yield "background", _aged(data), {"background": w.life_table()}


def _aged(data):
    return data.assign(age=50 + data.index % 211 / 7, year=1995 + data.index % 101 / 10)


def _panel_options(data):
    rng, living = np.random.default_rng(0), (data["state"] < 4) & (data["t"] > 0)
    chain = {a: [b for b in (a - 1, a + 1) if 0 < b < 10] + [10] for a in range(1, 10)}
    wrong = data["state"].mask(living & (data["state"] < 3) & (rng.random(len(data)) < 0.08), 3 - data["state"])
    yield "knots", data, {"knots": [3, 6]}
    yield (
        "censored states",
        data.assign(state=data["state"].mask(living & (data.index % 5 == 0), 9)),
        {"censored_states": {9: [1, 2, 3]}},
    )
    yield (
        "misclassified",
        data.assign(state=wrong, sure=data["t"] == 0),
        {"misclassification": {1: [2], 2: [1]}, "true_state": "sure"},
    )
    yield "unscheduled visits", data.assign(came=living & data["id"].duplicated(keep="last")), {"unscheduled": "came"}
    yield "Gompertz rates", data, {"formula": "state ~ x + t"}
    yield "Weibull rates from time 0", data, {"formula": "state ~ x + np.log(t)"}
    yield "two phases in one state", data, {"formula": "state ~ 1", "phases": {2: 2}}
    level = rng.normal(2 * data["state"]).round(2)
    hidden = data.assign(state=data["state"].mask(living, 9), y=np.where(living, level, np.nan))
    yield "three hidden states", hidden, {"censored_states": {9: [1, 2, 3]}, "emissions": "y ~ 1"}
    cycles = data.assign(t=np.ceil(data["t"] * 4)).drop_duplicates(["id", "t"], keep="last")
    yield (
        "quarterly cycles",
        cycles,
        {"step": 1, "transitions": {a: [b for b in (1, 2, 3, 4) if b != a] for a in (1, 2, 3)}},
    )
    yield "text covariate", data, {"formula": "state ~ site"}
    yield "ten states", w.panel(data["id"].nunique(), graph=chain), {"transitions": chain, "exact_states": [10]}
    yield "one subject with 2,000 visits", _with_one_frequent_visitor(data, "state", 1 + np.arange(2000) // 700), {}


def _joint_options(data):
    rng, last = np.random.default_rng(0), data.drop_duplicates("id").query("died == 1")
    for baseline in ("exponential", "gompertz", "piecewise", "spline"):
        yield baseline, data, {"baseline": baseline}
    for association in (["value", "slope"], ["area"], ["shared"]):
        yield " and ".join(association), data, {"association": association}
    yield "lag", data, {"lag": 1.0}
    yield (
        "competing causes",
        data.assign(died=data["died"] * (1 + data["id"] % 2)),
        {"event_formula": "Surv(end, died, censored=0) ~ x"},
    )
    late = data[data["end"] > 1].assign(entry=lambda rows: rows["id"] % 2)
    yield "delayed entry", late, {"event_formula": "Surv(entry, end, died) ~ x"}
    yield "rounded events", data, {"event_formula": "Surv(end, died, resolution=0.5) ~ x", "tie_order": "before"}
    tied = last.assign(
        t=last["end"], y=data.groupby("id")["y"].last()[last["id"]].to_numpy() + rng.normal(-0.5, 0.4, len(last))
    )
    yield "ties of unknown order", pd.concat([data, tied]), {"tie_order": "unknown"}
    yield "spline trajectory", data, {"formula": "y ~ ns(t, 3) + t:arm"}
    yield "changing covariate", data.assign(on=data.index % 2), {"formula": "y ~ t + on", "time_varying": "on"}
    yield "binomial", data.assign(y=rng.logistic(data["y"] - 1) > 0), {"family": "binomial"}
    yield "Poisson", data.assign(y=rng.poisson(np.exp(data["y"] / 2))), {"family": "poisson"}
    overdispersed = rng.negative_binomial(2, 2 / (2 + np.exp(data["y"] / 2)))
    yield "negative binomial", data.assign(y=overdispersed), {"family": "negative_binomial"}
    yield (
        "detection limit",
        data.assign(low=data["y"].where(data["y"] > 0), y=data["y"].clip(0)),
        {"formula": "Interval(low, y) ~ t"},
    )
    yield "text covariate, 8 strata", data.assign(arm=data["arm"].map({0: "a", 1: "b"})), {"strata": "site"}
    yield "one subject with 2,000 visits", _with_one_frequent_visitor(data, "y", rng.normal(0, 0.35, 2000)), {}


def _methods(kind, found, data):
    yield from {"summary": lambda: str(found.summary()), "gof": found.gof, "audit": found.model.audit}.items()
    yield from {
        "shortcuts": found.shortcuts,
        "simulate": found.simulate,
        "save": lambda: found.save(io.BytesIO()),
    }.items()
    arms = partial(found.standardize, "x1" if kind == "interval" else "arm", [0, 1])
    yield "standardize, 2 arms at 50 times", lambda: arms(times=np.linspace(0.2, 8, 50))
    yield "profile of one parameter", lambda: found.conf_int(cols=found.params.index[2], method="profile")
    if kind == "panel":
        yield "pmatrix with intervals", lambda: found.pmatrix(5, {"x": 0, "arm": 1}, ci=True)
        yield "standardize life expectancy", lambda: arms(which="restricted_mean")
        return
    given = {"landmark": 2} if kind == "joint" else {}
    yield "predict for all, 3 times", lambda: found.predict(data, times=[3, 5, 8], **given)
    yield "the same with intervals", lambda: found.get_prediction(data, times=[3, 5, 8], **given).summary_frame()
    yield "residuals", found.residuals
    yield "validate", lambda: found.validate(2, 3)
    yield "validate, integrated", lambda: found.validate(2, 3, integrated=True)
    if kind == "joint":
        yield "marker with intervals", lambda: found.get_prediction(data, "marker", times=[3, 5, 8], **given)
        yield (
            "restricted mean with intervals",
            lambda: found.get_prediction(data, "restricted_mean", times=[8], **given),
        )
    else:
        yield "turnbull", lambda: jmstats.turnbull("Interval(left, right) ~ 1", data)


def width(wanted):
    sizes = {"interval": (1_000, 100_000), "panel": (500, 10_000), "joint": (300, 10_000)}
    options = {"interval": _interval_options, "panel": _panel_options, "joint": _joint_options}
    for kind in filter(wanted, MODELS):
        table = {}
        for n in sizes[kind]:
            data = _labelled(getattr(w, kind)(n, seed=7))
            plain, found = best(partial(fit, MODELS[kind], data))
            calls = {name: partial(MODELS[kind], frame, **given) for name, frame, given in options[kind](data)}
            calls = {name: lambda build=build: build().fit(disp=False) for name, build in calls.items()}
            table.setdefault("default fit", []).append(f"{plain:.3g} s")
            for name, call in (calls | dict(_methods(kind, found, data))).items():
                table.setdefault(name, []).append(f"{best(call, 0.3)[0] / plain:.1f}")
        heading(f"{kind}: cost in default fits", *(f"{n:,} subjects" for n in sizes[kind]))
        for name, cells in table.items():
            row(name, *cells)
    heading("Import", "Seconds")
    for module in ("statsmodels.base.model", "jmstats"):
        row(module, best(partial(subprocess.run, [sys.executable, "-c", f"import {module}"], check=True), 3)[0])


def steps(wanted):
    """Time what follows a Cox fit, Turnbull's estimate and a fit with a life table, in seconds."""
    table, times, arms = {}, np.linspace(0.2, 8, 50), {"column": "x1", "values": [0, 1]}
    sizes = (1_000, 100_000)
    for data in (_aged(draw(n, seed=7)) for draw in (w.interval, w.partly_exact) for n in sizes):
        cox = fit(w.interval_model, data, baseline="nonparametric")
        excess = fit(w.interval_model, data, background=w.life_table())
        curves = jmstats.turnbull("Interval(left, right) ~ x1 > 0", data)
        calls = {
            "Cox fit": partial(fit, w.interval_model, data, baseline="nonparametric"),
            "Cox: gof": cox.gof,
            "Cox: predict for all with intervals, 3 times": partial(cox.get_prediction, times=[3, 5, 8]),
            "Cox: standardize, 2 arms at 50 times": partial(cox.standardize, **arms, times=times),
            "Cox: standardize restricted means": partial(cox.standardize, **arms, which="restricted_mean", times=[6]),
            "Cox: standardize medians": partial(cox.standardize, **arms, which="quantile"),
            "Turnbull: intervals, 2 arms at 50 times": partial(curves.get_prediction, times),
            "Turnbull: test": curves.test,
            "Life table: one lifetime mean": partial(excess.get_prediction, data.head(1), "mean"),
            "Life table: standardize a 40-year mean": partial(excess.standardize, which="restricted_mean", times=[40]),
        }
        for name in filter(wanted, calls):
            table.setdefault(name, []).append(best(calls[name], 0.3)[0])
    heading("Seconds", *(f"{n:,}{kind}" for kind in ("", ", 30% exact") for n in sizes))
    for name, cells in table.items():
        row(name, *cells)


def quantities(wanted):
    """Time the curves and the tables of a paper, on the PBC cohort."""
    visits, times = jmstats.datasets.load_pbc(), np.linspace(0.25, 14, 50)
    heading("Cumulative incidence of death in 2 arms at 50 times", "Fit, s", "Curves, s", "Cost in fits")
    markers = {
        "one marker": ("np.log(bili) ~ years * trt", "~ years"),
        "spline random effects": ("np.log(bili) ~ ns(years, 3)", "~ ns(years, 2)"),
        "two markers": ({"bili": "np.log(bili) ~ years", "albumin": "albumin ~ years"}, "~ years"),
    }
    event = {"event_formula": "Surv(followup, cause, censored='alive') ~ trt + age", "groups": "id", "time": "years"}
    for name in filter(wanted, markers):
        formula, effects = markers[name]
        build = partial(jmstats.JointMarkerEvent.from_formula, formula, re_formula=effects, **event)
        plain, found = best(partial(fit, build, visits))
        curves, _ = best(partial(found.standardize, "trt", which="cumulative_incidence", cause="dead", times=times))
        row(name, plain, curves, curves / plain)

    heading("1,000 draws of a table of 480 monthly cycles", "Seconds", "Cost in fits")
    plain, found = best(partial(fit, w.panel_model, w.panel(1_000), knots=[3]))
    months, profile = np.arange(480) / 12, {"x": 0, "arm": 1}
    tables = {
        "an array of starts": lambda results: results.pmatrix(1 / 12, profile, start=months),
        "an array of lengths": lambda results: results.pmatrix(months, profile),
    }
    for name in filter(wanted, tables):
        seconds, _ = best(partial(found.estimate, tables[name], "draws", rng=1, disp=False))
        row(name, seconds, seconds / plain)


def ageing(wanted):
    """Time rates that vary with age and hidden states as cohorts grow, and models of many states or knots."""
    heading("Work", "Subjects", "Fit, s", "Times the last", "Life expectancy by sex at 3 ages, s")
    growing = {"Gompertz": (cohorts.ageing, cohorts.ageing_model), "hidden": (cohorts.hidden, cohorts.hidden_model)}
    for name in filter(wanted, growing):
        (draw, model), last = growing[name], None
        for n in (1_000, 10_000, 100_000):
            seconds, found = best(partial(fit, model, draw(n, 1)))
            years = partial(found.life_expectancy, {"male": [0, 1]}, start=[65, 75, 85])
            row(name, f"{n:,}", seconds, seconds / last if last else "", best(years)[0] if name == "Gompertz" else "")
            last = seconds
    chain = {a: [b for b in (a - 1, a + 1) if b > 0] for a in range(1, 30)}
    large = {
        "30 states in a row": (
            w.panel_model,
            w.panel(1_000, graph=chain),
            {"formula": "state ~ 1", "transitions": chain, "exact_states": [30]},
        ),
        "37 knots": (cohorts.ageing_model, cohorts.ageing(1_000, 1), {"formula": "state ~ male", "knots": 37}),
    }
    for name in filter(wanted, large):
        model, data, options = large[name]
        row(name, "1,000", best(partial(fit, model, data, **options))[0], "", "")


if __name__ == "__main__":
    parts = {"scale": scale, "peers": peers, "width": width, "steps": steps, "quantities": quantities, "ageing": ageing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=parts, action="append")
    parser.add_argument("only", nargs="*", help="run the rows whose names hold one of these")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", jmstats.EstimationWarning)
    warnings.simplefilter("ignore", jmstats.ExtrapolationWarning)
    for part in arguments.part or parts:
        parts[part](lambda name: not arguments.only or any(word in name for word in arguments.only))
