"""The one kind of report that ``gof()`` and ``audit()`` return."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from ..numerics.arrays import Floats, Ints, weighted_quantile
from ..numerics.uncertainty import ChiSquare
from .summary import pvalue

MAX_GROUPS = 20


class Report:
    """Tests, tables and findings, readable when printed and in a notebook.

    Attributes
    ----------
    tests : DataFrame
        A row for each test, with columns ``statistic``, ``df`` and ``pvalue``.
    tables : dict of DataFrame
        Tables by title.
    findings : list of str
        What was found, and what to do about it.
    """

    def __init__(
        self,
        title: str,
        tests: Mapping[str, ChiSquare],
        tables: Mapping[str, pd.DataFrame],
        findings: Sequence[str] = (),
    ) -> None:
        done = {name: (test.statistic, test.df, test.pvalue) for name, test in tests.items() if test.df}
        self.title, self.tables, self.findings = title, dict(tables), list(findings)
        self.tests = pd.DataFrame(list(done.values()), list(done), ["statistic", "df", "pvalue"])

    def _shown(self) -> dict[str, pd.DataFrame]:
        tests = {"Tests": self.tests.assign(pvalue=self.tests["pvalue"].map(pvalue))} if len(self.tests) else {}
        return {**tests, **{name: table.rename(index=_short_label) for name, table in self.tables.items()}}

    def __repr__(self) -> str:
        parts = [f"{self.title}\n{'=' * len(self.title)}"]
        for name, table in self._shown().items():
            parts.append(f"{name}\n{'-' * len(name)}\n{table.to_string(float_format=_short, na_rep='-')}")
        return "\n\n".join(parts + [textwrap.fill(f"* {f}", 88, subsequent_indent="  ") for f in self.findings])

    def _repr_html_(self) -> str:
        parts = [f"<h3>{html.escape(self.title)}</h3>"]
        for name, table in self._shown().items():
            parts += [f"<h4>{html.escape(name)}</h4>", table.to_html(float_format=_short, na_rep="-")]
        return "\n".join(parts + [f"<p>{html.escape(finding)}</p>" for finding in self.findings])


def _short_label(label: object) -> object:
    return np.format_float_positional(label, 4, fractional=False, trim="-") if isinstance(label, float) else label


def _short(value: float) -> str:
    return f"{value:.0f}" if value % 1 == 0 else f"{value:.2f}" if abs(value) >= 1 else f"{value:.3g}"


def quantile_cuts(values: Floats, weights: Floats, count: int) -> Floats:
    """Return up to ``count - 1`` cuts that split values into groups of about equal weight, none empty."""
    if len(values) == 0:
        return np.empty(0)
    cuts = np.unique(weighted_quantile(values, weights, np.linspace(0, 1, count + 1)[1:-1]))
    filled = np.bincount(group_of(values, cuts), minlength=len(cuts) + 1) > 0
    return cuts[np.flatnonzero(filled)[:-1]]


def group_of(values: Floats, cuts: Floats) -> Ints:
    """Return the group of each value. A group includes its upper cut, to rounding error."""
    return np.searchsorted(cuts + 1e-9 * np.abs(cuts), values)


def group_labels(cuts: Floats) -> list[str]:
    """Name the groups that cuts make."""
    digits = next((d for d in range(3, 15) if len({f"{cut:.{d}g}" for cut in cuts}) == len(cuts)), 15)
    text = [np.format_float_positional(cut, digits, fractional=False, trim="-") for cut in cuts]
    if not text:
        return ["all"]
    return [f"up to {text[0]}", *(f"{a} to {b}" for a, b in pairwise(text)), f"over {text[-1]}"]
