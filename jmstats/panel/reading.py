"""From a frame to a `Sample`: drop, order and check the rows, and close follow-up."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..intake.columns import as_numbers, clean, is_missing, spelled_as
from ..intake.errors import DataError, few
from ..intake.expressions import Scope
from ..intake.gaps import gap_length_findings, refuse_gap_lengths
from ..intake.syntax import factor_codes, split_formula
from ..intake.table import Table, factorize
from ..numerics.arrays import Floats, Ints, Mask, expand, order_by, run_starts, same_time
from . import tracing
from .graph import Graph
from .sample import Sample

FLAGS = ("exact_times", "true_state", "unscheduled")
# Working columns travel with the table's rows, under names that no formula can read.
_RECORD, _TIME, _WEIGHT, _ADDED = " record", " time", " weight", " added"
_HIDDEN = "Leaving such a row out would hide a move or a visit. Fill it in, or drop the whole subject."


def rate_formulas(options: Mapping[str, Any], graph: Graph) -> list[str]:
    """Return the right-hand side for each move."""
    own, moves = options["transition_formulas"], graph.pairs(graph.moves)
    if unknown := [move for move in own if move not in moves]:
        raise ValueError(f"transition_formulas names {few(unknown)}, but the moves are {few(moves, 40)}.")
    return ["~ " + split_formula(own.get(move, options["formula"]))[1] for move in moves]


def covariate_codes(options: Mapping[str, Any], graph: Graph) -> tuple[list[str], list[str]]:
    """Return the expressions that act on the gap after a row, and those that act on the row's own record."""
    gap = dict.fromkeys([*rate_formulas(options, graph), options["visit_formula"]])
    return [code for formula in gap for code in factor_codes(formula)], factor_codes(options["error_formula"])


def read(frame: pd.DataFrame, options: Mapping[str, Any], scope: Scope, graph: Graph) -> Table:
    """Copy and clean the columns in use."""
    state = scope.used([split_formula(options["formula"])[0]])
    codes = [code for part in covariate_codes(options, graph) for code in part]
    flags = [options[flag] for flag in FLAGS if not isinstance(options[flag], bool)]
    traced = tracing.tracing_column(options["followed_until"])
    names = [options["time"], *state, *scope.used(codes), *flags, options["weights"], traced]
    declared = {scope.column(split_formula(options["formula"])[0]): graph.labels}
    return Table.read(frame, names, {*state, *scope.labels(codes)}, options["groups"], declared)


def records(table: Table, formula: str, scope: Scope, graph: Graph) -> Ints:
    """Number each row's state, with -1 where it is missing."""
    code = split_formula(formula)[0]
    present = ~_absent(table, scope.used([code]))
    values = scope.evaluate(code, table if present.all() else table.take(present))
    codes, found = factorize(
        values if scope.column(code) is not None else clean(pd.Series(values), code, True, graph.labels)
    )
    known, record = graph.codes(found), np.full(len(table), -1)
    record[present] = np.r_[known, -1][codes]
    present[present] = codes >= 0
    table.refuse(
        present & (record < 0),
        f"The state {code!r} is {few(found[known < 0])}, which is not in transitions,",
        f"The model knows {few(graph.labels, 30)}. Correct it, or add it to transitions or to censored_states.",
    )
    return record


def select(table: Table, options: Mapping[str, Any], scope: Scope, graph: Graph) -> Sample:
    """Drop, order and check the rows of a study."""
    table = _dated(table, options, scope, graph)
    refuse_gap_lengths(table, options["time"])
    try:
        sample = _checked(table, options, scope, graph, None)
    except DataError as error:
        # Sorting by gap lengths shuffles a subject's states, which then seem impossible.
        if findings := gap_length_findings(table, options["time"]):
            raise DataError(f"{findings[0]} As it stands: {error}") from None
        raise
    for unseen in np.flatnonzero(np.bincount(sample.record, minlength=graph.size)[: graph.size] == 0):
        name, others = graph.states[unseen], np.delete(np.array(graph.states, object), unseen)
        if (twin := spelled_as(name, others)) in list(others):
            raise DataError(f"transitions has both {twin!r} and {name!r}, which no row has. Use one spelling.")
    living = sample.last & (graph.sets @ ~graph.absorbing)[sample.record]
    sample.table.refuse(
        living & sample.unscheduled & (options["followed_until"] in (None, tracing.LAST_ROW)),
        "Follow-up ends at an unscheduled visit",
        "The time without further visits is information too. Give the end of each survivor's follow-up, with "
        "followed_until='column' or with a closing row that is not unscheduled and has a label from censored_states.",
    )
    if options["followed_until"] is None:
        _refuse_unstated_tracing(sample, options, graph)
    return sample


def _refuse_unstated_tracing(sample: Sample, options: Mapping[str, Any], graph: Graph) -> None:
    weights, survivors, deaths = sample.row_weights, sample.last & ~sample.ended, sample.jump & ~sample.held
    if options["exact_times"] is True:
        tracing.refuse_unclosed_histories(weights, sample.held & ~sample.jump, survivors, options["time"])
    elif deaths.any():
        gap, visits = np.where(sample.first, 0, np.diff(sample.time, prepend=0)), ~sample.first & ~sample.last
        closed = sample.record >= graph.size
        tracing.refuse_unstated(weights, gap, closed, survivors & ~sample.held, visits, deaths, options["time"])


def select_histories(
    table: Table, options: Mapping[str, Any], scope: Scope, graph: Graph, visited: Mask, landmark: float | None
) -> Sample:
    """Order and check the rows of new subjects, for a model whose states with a rate of visits are `visited`."""
    table = _dated(table, options, scope, graph)
    if landmark is not None:
        # Later rows say only who was at risk, which a subject's last state tells without any covariate.
        time, (subject, ids) = table.numbers(options["time"]), table.subjects
        record, last = records(table, options["formula"], scope, graph), np.full(len(ids), -np.inf)
        np.maximum.at(last, subject[record >= 0], time[record >= 0])
        names = scope.required(scope.used(code for codes in covariate_codes(options, graph) for code in codes))
        incomplete = (record < 0) | _absent(table, names) & (time < last[subject])
        table = table.take(~(incomplete & (time > landmark) & ~same_time(time, np.array(landmark))))
    return _checked(table, options, scope, graph, visited)


def _dated(table: Table, options: Mapping[str, Any], scope: Scope, graph: Graph) -> Table:
    """Drop the rows that have no time or no weight."""
    time, missing = options["time"], options["missing"]
    table = table.without_empty_rows()
    _ = table.subjects  # a missing id is refused: merged cells of a spreadsheet would otherwise lose most rows
    if (undated := is_missing(table.columns[time])).any():
        subject, record = table.subjects[0], records(table, options["formula"], scope, graph)
        event = _flag(table, options["unscheduled"]) | np.isin(subject, subject[_flag(table, options["exact_times"])])
        event |= (record >= 0) & ~(graph.sets @ ~graph.exact)[record]
        table.refuse(undated & event, f"{time!r} is missing for an exactly timed event or history", _HIDDEN)
    table = table.complete([time], missing)
    table, weights = table.weighted(options["weights"], missing)
    if len(table) == 0:
        raise DataError("No rows are left: they are all empty, or of weight 0.")
    return table.assign({_WEIGHT: weights})


def _checked(table: Table, options: Mapping[str, Any], scope: Scope, graph: Graph, visited: Mask | None) -> Sample:
    """Order the rows, close follow-up, and read what each row says about the true state."""
    subject, times = table.subjects[0], table.numbers(options["time"])
    working = {_RECORD: records(table, options["formula"], scope, graph), _TIME: times}
    table = table.assign(working).take(order_by(subject, times))

    if visited is None:
        record, came = table.columns[_RECORD], _flag(table, options["unscheduled"])
        visited = ~graph.absorbing & (options["unscheduled"] is not None)
        visited[record[came & (record >= 0) & (record < graph.size)]] = True
        visited &= ~graph.exact
    final = graph.absorbing & graph.certain & ~visited
    table = _complete(_closed(table, options, graph, final), options, scope, graph, final)
    table = _without_repeats(table, options, graph, final)
    # A closing row alone is what is left of a subject whose own rows were all dropped.
    if (alone := table.columns[_ADDED] & _first(table)).any():
        table = table.take(~alone)

    (subject, ids), record = table.subjects, table.columns[_RECORD].copy()
    first, sets = run_starts(subject), graph.sets
    died, ended = ~(sets @ ~graph.exact)[record], ~(sets @ ~final)[record]
    for flag, needed in zip(FLAGS, (~first & ~died, ~ended, ~first & ~ended)):
        if not isinstance(name := options[flag], bool | None):
            remedy = f"Say True or False: the likelihood depends on how each row was observed ({flag}=)."
            table.refuse(_absent(table, [name]) & needed, f"Column {name!r} is missing", remedy)
    held = _flag(table, options["exact_times"]) & ~first
    before = np.roll(record, 1)
    moved = ~(sets @ sets.T)[before, record]
    table.refuse(
        held & ~moved & (sets @ ~sets.T)[before, record],
        "An exactly timed row follows a censored state that it may or may not have left",
        "Narrow the censored state, or mark the row as not exactly timed.",
    )
    jump = ~first & (died | (held & moved))
    came = _flag(table, options["unscheduled"]) & ~first & ~jump
    noisy = (record < graph.size) & ~ended & ~_flag(table, options["true_state"]) & graph.confused.any()
    possible = sets.T.take(record, axis=1)
    possible[:, noisy] |= graph.confused[:, record[noisy]]
    possible[:, came] &= visited[:, None]
    sample = Sample(
        table, ids, table.columns[_WEIGHT][first], subject, table.columns[_TIME], record,
        held, jump, came, noisy, table.columns[_ADDED], possible, visited, final,
    )  # fmt: skip
    if options["initial"] is not None:
        possible[:, sample.opening] &= fixed_initial(options["initial"], graph)[:, None] > 0
        remedy = "Change initial, or leave it out to have it estimated."
        table.refuse(first & ~possible.any(axis=0), "initial gives no probability to the first state", remedy)
    _narrow(sample, graph)
    return sample


def fixed_initial(initial: Mapping[Any, float] | list[float], graph: Graph) -> Floats:
    """Read probabilities of the first state, given by state or in the order of the states."""
    if isinstance(initial, Mapping):
        known = set(initial) <= set(graph.states)
        initial = [initial.get(state, 0.0) for state in graph.states] if known else []
    values = np.array(initial, float)
    if values.shape != (graph.size,) or not (values >= 0).all() or abs(values.sum() - 1) > 1e-6:
        raise ValueError(f"initial must give probabilities that sum to 1, for the states {few(graph.states, 30)}.")
    return values


def _absent(table: Table, names: list[str]) -> Mask:
    absent = np.zeros(len(table), bool)
    for name in names:
        absent |= is_missing(table.columns[name])
    return absent


def _flag(table: Table, name: str | bool | None) -> Mask:
    """Read a column of flags, or one flag for all rows. Missing ones are False here, and are judged later."""
    if name is None or isinstance(name, bool):
        return np.full(len(table), bool(name))
    flags, present = np.zeros(len(table), bool), ~_absent(table, [name])
    flags[present] = table.take(present, [name]).flags(name)
    return flags


def _first(table: Table) -> Mask:
    ids = table.columns[table.groups or ""]
    return run_starts(ids.codes if isinstance(ids, pd.Categorical) else ids)


def _closed(table: Table, options: Mapping[str, Any], graph: Graph, final: Mask) -> Table:
    """Add a row for each survivor at the end of tracing, in any state that is not exactly timed."""
    record, time, subject = table.columns[_RECORD], table.columns[_TIME], table.subjects[0]
    ended = np.isin(subject, subject[(record >= 0) & ~(graph.sets @ ~final)[record]])
    closing = tracing.closing_times(table, options["followed_until"], time, np.roll(_first(table), -1), ended)
    if np.isnan(closing).all():
        return table.assign({_ADDED: np.zeros(len(table), bool)})
    rows, rank = expand(1 + ~np.isnan(closing))
    table, added = table.take(rows), rank > 0
    columns = {_RECORD: np.where(added, len(graph.labels), record[rows]), _ADDED: added}
    columns[_TIME] = np.where(added, closing[rows], time[rows])
    for name in (options[flag] for flag in FLAGS if not isinstance(options[flag], bool | None)):
        columns[name] = np.where(added, 0.0, as_numbers(table.columns[name], name))
    return table.assign(columns)


def _complete(table: Table, options: Mapping[str, Any], scope: Scope, graph: Graph, final: Mask) -> Table:
    """Drop the rows that lack something which the likelihood needs of them."""

    def lacking(table: Table, rows: Mask, name: str) -> Table:
        if rows.any():
            # Skipping a visit only lengthens a gap, but skipping an event would record that it did not happen.
            first, exact = _first(table), _flag(table, options["exact_times"])
            subject = np.cumsum(first) - 1
            kept = np.cumsum(~rows)
            started = kept > (kept - ~rows)[first][subject]
            event = _flag(table, options["unscheduled"]) | np.roll(exact & ~first & ~rows, -1)
            table.refuse(rows & started & event, f"{name!r} is missing within an exactly timed history", _HIDDEN)
        return table.lacking(rows, name, options["missing"])

    if options["missing"] == "drop":
        # A patient who came was alive, and the visit counts whether or not the state was written down.
        unseen = (table.columns[_RECORD] < 0) & _flag(table, options["unscheduled"])
        table = table.assign({_RECORD: np.where(unseen, len(graph.labels), table.columns[_RECORD])})
    if options["unscheduled"] is not None:
        remedy = "The time without visits before it counts. If the subject was alive, use a label from censored_states."
        table.refuse((table.columns[_RECORD] < 0) & np.roll(_first(table), -1), "The closing row has no state", remedy)
    table = lacking(table, table.columns[_RECORD] < 0, split_formula(options["formula"])[0])
    gap, own = (scope.required(scope.used(codes)) for codes in covariate_codes(options, graph))
    living = graph.sets @ ~final
    for name in own:
        record = table.columns[_RECORD]
        noisy = living[record] & (record < graph.size) & ~_flag(table, options["true_state"])
        table = lacking(table, _absent(table, [name]) & noisy, name)
    for name in gap:
        if (absent := _absent(table, [name])).any():
            first = _first(table)
            needed = living[table.columns[_RECORD]] & ~np.roll(first, -1)
            if needed.any() and absent[needed].all():
                raise DataError(f"{name!r} is missing in every row that starts a gap, so nothing is left to fit.")
            table = lacking(table, absent & needed, name)
            # A last row was spared for the sake of the gap before it, which may now be gone.
            first = _first(table)
            alone = first & np.roll(first, -1) & ~table.columns[_ADDED]
            table = table.drop(_absent(table, [name]) & alone, f"missing {name}")
    return table


def _without_repeats(table: Table, options: Mapping[str, Any], graph: Graph, final: Mask) -> Table:
    """Drop rows that say nothing new, and refuse those that contradict another."""
    time, record, first = table.columns[_TIME], table.columns[_RECORD], _first(table)
    tied = ~first & same_time(time, np.roll(time, 1))
    if tied.any():
        # The most definite record of each moment comes first, and is the one that is kept.
        moment = np.cumsum(~tied) - 1
        table = table.take(order_by(moment, graph.sets.sum(axis=1)[record]))
        record, lead = table.columns[_RECORD], np.flatnonzero(~tied)[moment]
        table.refuse(
            (graph.sets @ ~graph.sets.T)[record[lead], record],
            f"A subject has two states at one time of {options['time']!r}",
            "Keep one, or give each its own time; a death on the day of a visit comes a little after it.",
        )
        for name in (name for name in table.columns if name not in (_RECORD, _TIME, _WEIGHT, _ADDED, options["time"])):
            codes = factorize(table.columns[name])[0]
            differs = (record == record[lead]) & (codes != codes[lead])
            table.refuse(differs, f"Column {name!r} differs between two rows of a subject at one time", "Keep one.")
        table = table.drop(tied, "repeated")
        record, first = table.columns[_RECORD], _first(table)
    ended = ~(graph.sets @ ~final)[record]
    after = ~first & np.roll(ended, 1)
    table.refuse(
        after & (record != np.roll(record, 1)),
        f"Another state follows an absorbing one ({few(np.array(graph.states, object)[final])})",
        "Correct the states or the times, or add the move to transitions.",
    )
    return table.drop(after, "after an absorbing state")


def _narrow(sample: Sample, graph: Graph) -> None:
    """Narrow each row's possible states by those of the row before, and refuse a history that has none."""
    possible, rows = sample.possible, sample.ends
    reach, direct = graph.reach.T.astype(np.float32), graph.direct.T.astype(np.float32)
    while len(rows):
        before = possible.take(rows - 1, axis=1)
        before = (reach @ before > 0) & ~sample.held[rows] | before
        jumps = np.flatnonzero(sample.jump[rows])
        before[:, jumps] = direct @ before[:, jumps] > 0
        now = possible.take(rows, axis=1)
        changed = (now & ~before).any(axis=0)
        rows, now = rows[changed], (now & before)[:, changed]
        possible[:, rows] = now
        rows = rows[now.any(axis=0) & ~sample.last[rows]] + 1
    if (broken := possible.sum(axis=0, dtype=np.int8) == 0).any():
        names, rows = graph.index("", records=True), np.flatnonzero(broken)[:1000]
        pairs = few(f"{names[sample.record[row - 1]]}->{names[sample.record[row]]}" for row in rows)
        how = " in one exactly timed move" if sample.held[rows].all() else ""
        sample.table.refuse(
            broken,
            f"transitions cannot join the successive states {pairs}{how}",
            "Correct the states, add the moves, or allow for errors with misclassification=.",
        )
