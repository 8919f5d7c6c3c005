"""What new data say about the end of each subject's follow-up, if they hold the outcome too."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..intake.outcomes import Events
from ..intake.table import Table
from ..numerics.arrays import Floats, Mask, order_by, same_time
from . import ties
from .reading import Reader
from .structure import Structure


def stated_outcomes(reader: Reader, frame: pd.DataFrame, structure: Structure, ids: pd.Index) -> Events:
    """Read each subject's outcome. One that is not stated is follow-up from time 0 with no end."""
    never = np.full(len(ids), np.inf)
    out, outcome = Events(np.zeros(len(ids)), never, never.copy(), np.full(len(ids), -1)), reader.outcome
    entry = outcome.codes.get("entry", "0")
    if not set(reader.scope.used([entry])) <= set(frame.columns):
        outcome = replace(outcome, codes={role: code for role, code in outcome.codes.items() if role != "entry"})
    if not set(outcome.columns) <= set(frame.columns):
        return out
    declared = outcome.declared(frame, structure.cause_labels)
    table = Table.read(frame, outcome.columns, outcome.label_columns, reader.options["groups"], declared)
    table = table.take(~outcome.missing(table))
    if not len(table):
        return out
    events = outcome.events(table, structure.cause_labels)
    subject = ids.get_indexer(table.subjects[1])[table.subjects[0]]
    order = order_by(subject, events.end)
    # Of a subject's start-stop rows, the one that is written last stays.
    out.entry[subject[order[::-1]]] = events.entry[order[::-1]]
    for name in ("left", "right", "cause"):
        getattr(out, name)[subject[order]] = getattr(events, name)[order]
    return out


def at_risk(events: Events, landmark: float) -> Mask:
    """Tell who is at risk at a landmark. A new subject's follow-up may end there, as today's does."""
    ends_there = ~events.observed & same_time(events.left, np.array(landmark)) & (events.entry <= events.left)
    return events.at_risk(landmark) | ends_there


def precede_events(time: Floats, events: Events, options: dict[str, Any]) -> Mask:
    """Tell which measurements follow the ordinary marker model, given the event on their row."""
    tied, late = ties.classify(time, events)
    return ~(tied & (options["tie_order"] != "before")) & ~(late & events.observed & (options["post_event"] != "keep"))
