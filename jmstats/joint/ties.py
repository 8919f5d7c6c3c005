"""The observation protocol: which measurements are tied with the event or follow it, and what density each takes."""

from typing import Any

import numpy as np

from ..intake.errors import counted, few
from ..intake.outcomes import Events
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints, Mask, same_time
from .cohort import DROPPED, EITHER, ORDINARY, POST_EVENT
from .options import TIE_ORDERS

_CHOICES = (
    "Matching times do not say which came first, so state it: tie_order='before' (an ordinary measurement), "
    "'after' (it takes the post-event model), 'unknown' (a mixture of the two), 'drop', or a column of these words."
)
_TREATED = {
    "before": "taken as made just before the event",
    "after": "taken as made after the event, under the post-event model",
    "unknown": "of unknown order, a mixture of the pre- and post-event models",
    "drop": "dropped",
}
_LATE = {"drop": "dropped", "keep": "kept in the ordinary marker model", "model": "under the post-event model"}


def classify(time: Floats, events: Events) -> tuple[Mask, Mask]:
    """Tell which times are tied with the event on their row, and which are later than it or than censoring."""
    # Times that were once stored in single precision, as Stata does by default, carry its rounding error.
    tolerance = 1.2e-7 if any((t.astype(np.float32) == t).all() for t in (time, events.left)) else 1e-9
    at_left, at_right = same_time(time, events.left, tolerance), same_time(time, events.right, tolerance)
    past_left = (time > events.left) & ~at_left
    inside = past_left & (time < events.right) & ~at_right
    tied = events.observed & np.where(events.exact, at_left, inside)
    return tied, past_left & ~tied


def assign_roles(
    visits: Table, time: Floats, events: Events, options: dict[str, Any]
) -> tuple[Ints, Mask, dict[str, int]]:
    """Return each visit's role, whether it is tied, and how many visits each rule touched."""
    (tied, late), order, post_event = classify(time, events), options["tie_order"], options["post_event"]
    if post_event is None:
        remedy = (
            "Check that both times use one clock. Then say what those rows are: post_event='drop', "
            "'keep' (the same marker model) or 'model' (the post-event model)."
        )
        visits.refuse(late, f"{options['time']!r} is later than the event or the end of follow-up", remedy)
    if post_event == "model":
        remedy = "Whether it follows an event is unknown: leave those rows out, or extend the follow-up."
        visits.refuse(late & ~events.observed, "post_event='model' meets a measurement after censoring", remedy)
    if order is None:
        visits.refuse(tied, "A measurement is tied with its subject's event, and tie_order is not stated,", _CHOICES)
    word = np.full(len(time), TIE_ORDERS.index(order) if order in TIE_ORDERS else 0)
    if order not in (None, *TIE_ORDERS):
        codes, labels = visits.labels(order)
        known = {name: i for i, name in enumerate(TIE_ORDERS)}
        word = np.array([*(known.get(name, -1) for name in labels), -1])[codes]
        visits.refuse(tied & (word < 0), f"Column {order!r} gives no order for a tie", f"Use {few(TIE_ORDERS)}.")
    either = {0: POST_EVENT, 1: ORDINARY}.get(options["prob_before"], EITHER)
    role = np.where(tied, np.array([ORDINARY, POST_EVENT, either, DROPPED])[word], ORDINARY)
    role[late] = {"keep": ORDINARY, "model": POST_EVENT}.get(post_event, DROPPED)
    counts = dict(zip(TIE_ORDERS, np.bincount(word[tied], minlength=4).tolist()))
    return role, tied, {**counts, "late": int(late.sum())}


def describe(protocol: dict[str, int], options: dict[str, Any]) -> list[str]:
    """State the convention, and how many rows it touched."""
    treated = [f"{counted(protocol[word], 'row')} {_TREATED[word]}" for word in TIE_ORDERS if protocol[word]]
    lines = [f"Ties with the event: {'; '.join(treated)}." if treated else "No measurement is tied with an event."]
    if protocol["unknown"]:
        given = options["prob_before"]
        lines[0] += f" The probability of coming before is {'estimated' if given is None else f'fixed at {given:g}'}."
    if protocol["late"]:
        lines.append(
            f"After the event or censoring: {counted(protocol['late'], 'row')} {_LATE[options['post_event']]}."
        )
    return lines


def refuse_other_clock(visits: Table, subject: Ints, time: Floats, events: Events, options: dict[str, Any]) -> None:
    """Refuse visits that stop in step with follow-up, but on another scale or from another origin."""
    last, name = np.zeros(len(events.left)), options["time"]
    last[subject] = time
    used = (last > 0) & (events.end > 0)
    if used.sum() < 10:
        return
    last, entry, end = last[used], events.entry[used], events.end[used]

    def in_step(followed: Floats) -> bool:
        return bool(np.ptp(last) and np.ptp(followed) and np.corrcoef(last, followed)[0, 1] > 0.5)

    if np.mean(last < entry) > 0.9 and in_step(end - entry):
        problem = f"{name!r} seems to count from entry, unlike the event times: visits end before entry"
        visits.refuse(used[subject], problem, "Add the entry time to it.")
    low, high = np.quantile(last / end, [0.1, 0.98])
    # A short spell of visits is possible, but a trajectory fifty times as long cannot be what was meant.
    stretched = high < 0.02 and any(set(marker["association"]) - {"shared"} for marker in options["markers"])
    if stretched or ((high < 0.3 or low > 3) and in_step(end)):
        visits.refuse(
            used[subject],
            f"{name!r} and the event times look like clocks in different units: the last visit is typically "
            f"{np.median(last / end):.3g} times the follow-up,",
            "Put both in one unit, from one origin." + " If they are, use association='shared'." * bool(stretched),
        )
