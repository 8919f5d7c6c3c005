"""Update a patient's risk as visits accrue, and measure how good such predictions are."""

import jmstats

visits = jmstats.datasets.load_pbc()
patient = visits[visits["id"] == 2]
fit = jmstats.JointMarkerEvent.from_formula(
    {"bilirubin": "np.log(bili) ~ years", "albumin": "albumin ~ years"},
    visits[visits["id"] != 2],
    re_formula="~ years",
    event_formula="Surv(followup, cause, censored='alive') ~ age",
    groups="id",
    time="years",
).fit()

print("Patient 2's risk of dying within three years, with transplant as a competing cause")
for landmark in (0, 2, 5, 8):
    risk = fit.get_prediction(patient, "cumulative_incidence", cause="dead", landmark=landmark, times=landmark + 3)
    print("  at year {}: {:.0%} ({:.0%} to {:.0%})".format(landmark, risk.predicted.iloc[0], *risk.conf_int().iloc[0]))

print("\nCross-validated accuracy")
print(fit.validate(landmark=[2, 5], horizon=3, cause="dead", folds=5, rng=1))
