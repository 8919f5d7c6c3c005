"""Does chemotherapy bring breast retraction sooner? Retraction was only ever seen at a clinic visit."""

import jmstats

women = jmstats.datasets.load_cosmesis()
formula = "Interval(lower, upper) ~ chemo"

fits = {
    baseline: jmstats.IntervalRegression.from_formula(formula, women, baseline=baseline).fit()
    for baseline in ("exponential", "weibull", "gompertz", "piecewise")
}
print(jmstats.compare(fits), end="\n\n")

fit = fits["weibull"]
print(fit.summary(), end="\n\n")
print(fit.gof(), end="\n\n")

print("Months free of retraction in the first three years: chemotherapy less radiotherapy alone")
print(fit.standardize("chemo", which="restricted_mean", times=[36], reference=0), end="\n\n")

print("Turnbull's estimate of survival, with no model")
print(jmstats.turnbull(formula, women).predict([12, 24, 36]))
