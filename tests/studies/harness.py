"""What the simulation studies share: running replicates, and printing their rates as Markdown tables."""

import argparse
import warnings

import joblib
import pandas as pd


def arguments(description, cohorts=1000):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("only", nargs="*", help="run the scenarios whose names hold one of these")
    parser.add_argument("--cohorts", type=int, default=cohorts)
    parser.add_argument("--jobs", type=int, default=1)
    return parser.parse_args()


def chosen(scenarios, options):
    return {name: s for name, s in scenarios.items() if not options.only or any(p in name for p in options.only)}


def replicate(function, options, first_seed=0):
    """Collect ``function(seed)``, a dict or Series of numbers, as a frame with a row for each cohort."""
    seeds = range(first_seed, first_seed + options.cohorts)
    return pd.DataFrame(joblib.Parallel(options.jobs)(joblib.delayed(_quiet)(function, seed) for seed in seeds))


def _quiet(function, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(seed)


def rejections(fit, **options):
    """Whether each goodness-of-fit test rejects at the 5% level."""
    return (fit.gof(**options).tests["pvalue"] < 0.05).astype(float)


def coverage(fit, truth):
    """Whether each 95% interval holds its true value. One that does not exist counts as a miss."""
    truth = pd.Series(truth)
    interval = fit.conf_int().loc[truth.index]
    return ((interval[0] <= truth) & (truth <= interval[1])).astype(float)


def show(title, table, form="{:.1%}"):
    table = pd.DataFrame(table)
    rows = [["", *map(str, table.columns)], ["---"] * (table.shape[1] + 1)]
    rows += [[str(name), *("" if pd.isna(x) else form.format(x) for x in row)] for name, row in table.iterrows()]
    print(f"\n{title}\n", *("| " + " | ".join(row) + " |" for row in rows), sep="\n", flush=True)
