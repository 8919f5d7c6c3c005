"""A sample drawn at the time of death may not belong to the trajectory before it."""

import numpy as np
import pandas as pd

import jmstats

# Clotting activity is measured yearly. Half of the deaths come with one more sample, taken during the final crisis.
rng = np.random.default_rng(4)
level, slope = rng.normal(75, 15, 500), rng.normal(0, 2, 500)
# The hazard, exp(-0.04 * (activity - 75)) / 8, has an integral that can be inverted.
reach = np.maximum(-0.04 * slope * rng.exponential(8 * np.exp(0.04 * (level - 75))), -1 + 1e-12)
death = np.log1p(reach) / (-0.04 * slope)
patients = pd.DataFrame({"id": range(500), "followup": np.minimum(death, 8.5), "died": death < 8.5})
routine = patients.merge(pd.DataFrame({"years": np.arange(9.0)}), how="cross").query("years < followup")
final = patients.query("died").sample(frac=0.5, random_state=1).assign(years=lambda d: d["followup"])
visits = pd.concat([routine.assign(crisis=0), final.assign(crisis=-20)])
visits["activity"] = rng.normal(level[visits["id"]] + slope[visits["id"]] * visits["years"] + visits.pop("crisis"), 10)


def model(tie_order):
    return jmstats.JointMarkerEvent.from_formula(
        "activity ~ years",
        visits,
        re_formula="~ years",
        event_formula="Surv(followup, died) ~ 1",
        groups="id",
        time="years",
        tie_order=tie_order,
    )


try:
    model(None)
except jmstats.DataError as error:
    print(error, end="\n\n")

fits = {order: model(order).fit() for order in ("before", "after", "unknown")}
print(jmstats.compare(fits).round(2).to_string(), fits["after"].summary(), sep="\n\n")
print("\nThe true mean slope is 0.")
print(fits["after"].shortcuts().filter(like="tie_").loc["marker.years"].round(2).to_string())
