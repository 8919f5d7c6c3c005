"""The covariates that the caller gives for a prediction."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ...intake.design import Design
from ...intake.errors import DataError
from ...intake.outcomes import Outcome
from ...intake.profiles import is_profile, refuse_unknown_names
from ...intake.table import FrameLike, Table, as_frame
from ...numerics.arrays import Mask
from ..options import EventRowOptions
from .sample import covariate_columns, named_label_columns


def read_new_rows(
    options: EventRowOptions, designs: list[Design], new: FrameLike, landmark: float, is_net: bool = False
) -> tuple[Table, pd.Index]:
    """Return the rows, and their ids or else their index. Those known not to be at risk at the landmark are dropped.

    If the prediction `is_net` of the population's deaths, the rows need none of the life table's columns.
    """
    frame, scope = as_frame(new), designs[0].scope
    outcome = Outcome.parse(options.formula, scope)
    if is_profile(new):
        known = covariate_columns(options, scope) + ([] if options.groups is None else [options.groups])
        refuse_unknown_names(frame.columns, known, outcome.columns)
    if landmark and len(frame) and set(outcome.columns) <= set(frame.columns):
        frame = frame[_may_be_at_risk(frame, outcome, landmark)]
    columns = covariate_columns(replace(options, background=None) if is_net else options, scope)
    label_columns = named_label_columns(options).union(*(design.label_columns for design in designs))
    table = Table.read(frame, columns, label_columns).complete(scope.required(columns), "raise")
    if len(table) == 0:
        raise DataError("The new data have no rows.")
    labels = pd.Index(frame[options.groups]) if options.groups in frame.columns else frame.index
    return table, labels


def _may_be_at_risk(frame: pd.DataFrame, outcome: Outcome, landmark: float) -> Mask:
    """Tell which rows are at risk at a landmark, or have no outcome yet."""
    table = Table.read(frame, outcome.columns, outcome.label_columns, declared=outcome.declared(frame))
    has_outcome = ~outcome.missing(table)
    may_be_at_risk = np.ones(len(table), bool)
    if has_outcome.any():
        stated = table.take(has_outcome)
        may_be_at_risk[has_outcome] = outcome.events(stated, outcome.causes(stated)).at_risk(landmark)
    if not may_be_at_risk.any():
        raise DataError(
            f"Nobody is at risk at the landmark {landmark:g}. To predict as if the subjects had reached it, leave the "
            "outcome's columns out of the new data."
        )
    return may_be_at_risk
