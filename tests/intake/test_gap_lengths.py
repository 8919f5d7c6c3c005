"""Lengths of gaps given as times, in every layout, and real times in every order of rows."""

import numpy as np
import pytest

import jmstats
from tests.cohorts import joint, panel


def noticed(kind, data):
    try:
        if kind == "joint":
            model = joint.model(data.assign(end=data.end + 2))
        else:
            graph = {state: [other for other in (1, 2, 3) if other != state] for state in (1, 2, 3)}
            model = jmstats.PanelMarkov.from_formula("state ~ 1", data, groups="id", time="t", transitions=graph)
    except jmstats.DataError as error:
        return "gap lengths" in str(error)
    return any("gap lengths" in finding for finding in model.audit().findings)


def visits(kind, seed):
    return joint.cohort(80, seed) if kind == "joint" else panel.cohort(80, seed).query("state < 4")


LAYOUTS = {
    "since the last": lambda t, by: by.diff().fillna(0),
    "to the next": lambda t, by: -by.diff(-1).fillna(0),
    "to the next, or missing": lambda t, by: -by.diff(-1),
    "no first visit": lambda t, by: by.diff(),
    "from an entry time": lambda t, by: by.diff().fillna(1 + np.sin(t.index.to_series()) / 2),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("by_visit", [False, True])
@pytest.mark.parametrize("kind", ["joint", "panel"])
def test_gap_lengths_are_noticed(kind, by_visit, layout):
    data = visits(kind, 0)
    data = data.assign(t=LAYOUTS[layout](data.t, data.groupby("id").t).abs(), visit=data.groupby("id").cumcount())
    assert noticed(kind, data.sort_values(["visit", "id"]) if by_visit else data)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["joint", "panel"])
def test_real_times_pass_in_any_order(kind, seed):
    data = visits(kind, seed)
    shuffled = data.sample(frac=1, random_state=seed)
    for rows in (data, data[::-1], shuffled, shuffled.sort_values("id", kind="stable"), data.sort_values("t")):
        assert not noticed(kind, rows)
