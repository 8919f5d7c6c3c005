"""Simulated panel cohorts, drawn one subject at a time and with no code from the package."""

import math
import random

import pandas as pd

RATES = {(1, 2): 0.25, (1, 4): 0.05, (2, 1): 0.2, (2, 3): 0.3, (2, 4): 0.12, (3, 2): 0.2, (3, 4): 0.35}
EFFECTS = {"x": 0.3, "arm": -0.4}
TRANSITIONS = {1: [2, 4], 2: [1, 3, 4], 3: [2, 4]}
FORMULA = "state ~ x + arm"
OPTIONS = {
    "groups": "id",
    "time": "t",
    "transitions": TRANSITIONS,
    "exact_states": [4],
    "censored_states": {99: [1, 2, 3]},
}
ALIVE = 99


def graph_of(rates):
    return {a: [b for origin, b in rates if origin == a] for a, _ in rates}


def truth(rates=RATES, effects=EFFECTS):
    """The parameters of a cohort. Covariates act on the moves to a higher state."""
    return {
        f"{a}->{b}.{name}": value
        for (a, b), rate in rates.items()
        for name, value in {"Intercept": math.log(rate), **{k: v * (b > a) for k, v in effects.items()}}.items()
    }


def cohort(
    n,
    seed,
    *,
    rates=RATES,
    effects=EFFECTS,
    first=(1, 1, 2),
    gaps=(0.4, 2.0),
    followup=(5.0, 10.0),
    exact_death=True,
    closing=True,
    every_move=False,
    errors=None,
    visit_rates=None,
    change=None,
    frailty=0.0,
    fresh=None,
):
    """Follow `n` subjects, with a row for each visit: id, t, state, x, arm, unscheduled, exact, sure and true.

    Survivors end with a `closing` row in state 99, or else at their last visit, where follow-up for death stops too.
    `errors` maps (true, recorded) to a probability; first rows are `sure`. `visit_rates` gives each state's rate of
    unscheduled visits. Three options break the model: `change` = (time, factor) multiplies the upward rates from
    that time on, `frailty` is the SD of a subject's log factor on all rates, and `fresh` = (duration, factor)
    multiplies the rates out of a state for a while after it is entered.
    """
    rng, rows = random.Random(seed), []
    moves = graph_of(rates)
    for subject in range(1, n + 1):
        covariates = {"x": rng.gauss(0, 1), "arm": rng.randrange(2)}
        worse = math.exp(sum(value * covariates[name] for name, value in effects.items()))
        own = math.exp(rng.gauss(0, frailty))
        end, visits = rng.uniform(*followup), [0.0]
        while (due := visits[-1] + rng.uniform(*gaps)) < end:
            visits.append(due)
        planned = [*visits[1:], *[end] * closing]
        now, entered, state = 0.0, -math.inf, rng.choice(first)
        seen = [(0.0, state, state, False)]
        while planned and seen[-1][2] in moves:
            boost, stops = own, [planned[0]]
            if fresh and now < entered + fresh[0]:
                boost, stops = boost * fresh[1], [*stops, entered + fresh[0]]
            if change and now < change[0]:
                stops.append(change[0])
            up = worse * (change[1] if change and now >= change[0] else 1)
            hazards = {b: rates[state, b] * boost * (up if b > state else 1) for b in moves.get(state, [])}
            hazards["visit"] = (visit_rates or {}).get(state, 0.0)
            total = sum(hazards.values())
            wait = rng.expovariate(total) if total else math.inf
            if now + wait >= min(stops):
                now = min(stops)
                if now == planned[0]:
                    planned.pop(0)
                    unseen = closing and not planned and state in moves and not every_move
                    seen.append((now, ALIVE if unseen else _record(state, errors, rng), state, False))
                continue
            now += wait
            (event,) = rng.choices(list(hazards), list(hazards.values()))
            if event == "visit":
                seen.append((now, _record(state, errors, rng), state, True))
                continue
            state, entered = event, now
            if every_move or (exact_death and state not in moves):
                seen.append((now, state, state, False))
        rows += [(subject, t, s, *covariates.values(), came, every_move, t == 0, true) for t, s, true, came in seen]
    return pd.DataFrame(rows, columns=["id", "t", "state", "x", "arm", "unscheduled", "exact", "sure", "true"])


def _record(state, errors, rng):
    wrong = {b: chance for (a, b), chance in (errors or {}).items() if a == state}
    return rng.choices([state, *wrong], [1 - sum(wrong.values()), *wrong.values()])[0]
