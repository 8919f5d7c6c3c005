"""Patients come sooner when they are ill. Ignoring that biases the rates; modelling the visits removes the bias."""

import numpy as np
import pandas as pd

import jmstats

call = {
    "groups": "id",
    "time": "years",
    "transitions": {"well": ["ill"], "ill": ["well"]},
    "censored_states": {"alive": ["well", "ill"]},
}
truth = {
    "well->ill.Intercept": np.log(0.3),
    "ill->well.Intercept": np.log(0.3),
    "visit[well].Intercept": np.log(0.1),
    "visit[ill].Intercept": np.log(2.0),
}

# A template gives the subjects and their first states. Visits are planned every three years, and patients add more.
template = pd.DataFrame({"id": np.repeat(range(1000), 2), "years": [0, 9] * 1000, "state": "well", "chosen": False})
model = jmstats.PanelMarkov.from_formula("state ~ 1", template, unscheduled="chosen", **call)
data = model.simulate(truth, rng=1, visits=[0, 3, 6, 9])

ignored = jmstats.PanelMarkov.from_formula("state ~ 1", data, **call).fit()
modelled = jmstats.PanelMarkov.from_formula("state ~ 1", data, unscheduled="chosen", **call).fit()
print(modelled.summary())

moves = [("well", "ill"), ("ill", "well")]
rates = {"visits ignored": ignored.qmatrix(ci=True).loc[moves], "visits modelled": modelled.qmatrix(ci=True).loc[moves]}
print("\nBoth true rates are 0.3 a year.")
print(pd.concat(rates).round(3))
