"""What it costs to pretend that event times are known, in a trial whose arms are examined at different rates."""

import numpy as np
import pandas as pd

import jmstats

rng = np.random.default_rng(1)
treated = np.repeat([0, 1], 400)
event = 3 * rng.weibull(1.3, len(treated))  # the treatment does nothing
gap = np.where(treated, 2.0, 0.5)  # but the treated are seen every two years, and the controls twice a year
left = np.minimum(event // gap * gap, 6)
trial = pd.DataFrame({"treated": treated, "left": left, "right": np.where(event < 6, left + gap, np.inf)})

model = jmstats.IntervalRegression.from_formula("Interval(left, right) ~ treated", trial)
print(model.audit(), end="\n\n")

print("The true log hazard ratio is 0, and the true log shape is 0.26. A shift is in standard errors.")
print(model.fit().shortcuts().T.round(2))
