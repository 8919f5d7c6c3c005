"""The printed summary of a fit, in text, HTML and LaTeX."""

from __future__ import annotations

import csv
import html
import io
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd
from statsmodels.iolib import summary
from statsmodels.iolib.table import SimpleTable

_WIDTH = 88
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def number(value: float) -> str:
    """Write a number with at least three significant digits, however small or large."""
    if not np.isfinite(value):
        return "-" if np.isnan(value) else str(value)
    size = abs(value)
    if size >= 1e6 or 0 < size < 1e-3:
        return f"{value:.2e}"
    if 0 < size < 1e-2:
        return f"{value:.5f}"
    return f"{value:.4f}" if size < 100 else f"{value:.2f}"


def pvalue(value: float) -> str:
    """Write a p-value."""
    return "-" if np.isnan(value) else "<0.001" if value < 0.001 else f"{value:.3f}"


def _html(caption: str, rows: Sequence[Sequence[str]], headed: bool) -> str:
    lines = [f'<table class="simpletable">\n<caption>{html.escape(caption)}</caption>']
    for i, row in enumerate(rows):
        tags = ["th" if j == 0 or (headed and i == 0) else "td" for j in range(len(row))]
        lines.append("<tr>" + "".join(f"<{t}>{html.escape(x)}</{t}>" for t, x in zip(tags, row)) + "</tr>")
    return "\n".join([*lines, "</table>"])


def _latex_escaped(text: str) -> str:
    return re.sub("|".join(map(re.escape, _LATEX)), lambda found: _LATEX[found.group()], text)


def _latex(caption: str, rows: Sequence[Sequence[str]], headed: bool) -> str:
    columns = "l" + "r" * (len(rows[0]) - 1) if headed else r"lp{0.6\linewidth}"
    lines = [" & ".join(map(_latex_escaped, row)) + r" \\" for row in rows]
    title = rf"\multicolumn{{{len(rows[0])}}}{{l}}{{\textbf{{{_latex_escaped(caption)}}}}} \\"
    body = [title, *lines[:headed], r"\midrule", *lines[headed:]]
    tabular = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join([r"\begin{center}", *tabular, r"\end{center}"])


def _csv(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


class _SummaryTable(SimpleTable):
    """One of a summary's tables, whose exports quote or escape every cell, as statsmodels' own do not."""

    @property
    def _headed(self) -> bool:
        return bool(self.data[0][0] == "")

    def as_csv(self, **formats: object) -> str:
        return _csv([[self.title], *self.data])

    def as_html(self, **formats: object) -> str:
        return _html(self.title, self.data, self._headed)

    def as_latex_tabular(self, center: bool = True, **formats: object) -> str:
        return _latex(self.title, self.data, self._headed)


class Summary(summary.Summary):
    """A header of facts, a table for each part of the model, and notes.

    Attributes
    ----------
    facts : dict of str
        The header.
    frames : dict of DataFrame
        The numbers behind each table, by title.
    notes : list of str
        Conventions assumed, and warnings.
    tables : list of SimpleTable
        The header and the tables, as statsmodels holds them.

    Examples
    --------
    >>> import jmstats
    >>> women = jmstats.datasets.load_cosmesis()
    >>> summary = jmstats.IntervalRegression.from_formula("Interval(lower, upper) ~ chemo", women).fit().summary()
    >>> summary.facts["Subjects"]
    '95'
    """

    def __init__(
        self,
        title: str,
        facts: Mapping[str, str],
        frames: Mapping[str, pd.DataFrame],
        notes: Sequence[str],
        alpha: float,
        statistic: str = "z",
    ) -> None:
        super().__init__()
        self.title = title
        self.facts = dict(facts)
        self.frames = dict(frames)
        self.notes = list(notes)
        self._cells = {name: _cells(frame, alpha, statistic) for name, frame in self.frames.items() if len(frame)}
        self.tables = [_SummaryTable([list(fact) for fact in self.facts.items()], title=title)]
        self.tables += [_SummaryTable(rows, title=name) for name, rows in self._cells.items()]
        self.extra_txt = "\n".join(self.notes)

    def as_text(self) -> str:
        """Return the summary as plain text.

        Returns
        -------
        str

        Examples
        --------
        >>> summary.as_text().splitlines()[0].strip()
        'Interval-censored regression'
        """
        every_row = [row for rows in self._cells.values() for row in rows]
        label_width = max((len(row[0]) for row in every_row), default=0)
        cell_width = max((len(text) for row in every_row for text in row[1:]), default=0) + 2
        width = max(_WIDTH, label_width + cell_width * (max(map(len, every_row), default=1) - 1))

        def aligned(row: list[str]) -> str:
            numbers = "".join(text.rjust(cell_width) for text in row[1:])
            return row[0].ljust(width - len(numbers)) + numbers

        lines = [self.title.center(width).rstrip(), "=" * width, *_header_lines(self.facts, width)]
        for name, (headings, *rows) in self._cells.items():
            lines += ["=" * width, name, aligned(headings), "-" * width, *map(aligned, rows)]
        notes = [textwrap.fill(note, width, subsequent_indent="    ") for note in self.notes]
        return "\n".join([*lines, "=" * width, *notes])

    def as_csv(self) -> str:
        """Return the summary as comma-separated values, quoted where they need it.

        Returns
        -------
        str

        Examples
        --------
        >>> summary.as_csv().splitlines()[1]
        'Dep. variable,"Interval(lower, upper)"'
        """
        return "\n".join([*(table.as_csv() for table in self.tables), _csv([note] for note in self.notes)])

    def as_html(self) -> str:
        """Return the summary as HTML, with every label escaped.

        Returns
        -------
        str

        Examples
        --------
        >>> summary.as_html().count("<table")
        4
        """
        tables = [table.as_html() for table in self.tables]
        return "\n".join(tables + [f"<p>{html.escape(note)}</p>" for note in self.notes])

    def as_latex(self) -> str:
        """Return the summary as LaTeX, for the booktabs package, with every label escaped.

        Returns
        -------
        str

        Examples
        --------
        >>> summary.as_latex().count("toprule")
        4
        """
        return "\n\n".join([*(table.as_latex_tabular() for table in self.tables), *map(_latex_escaped, self.notes)])

    def __repr__(self) -> str:
        return self.as_text()


def _cells(frame: pd.DataFrame, alpha: float, statistic: str) -> list[list[str]]:
    """Write a table as text: a row of headings, and then each row's label and numbers."""
    # A heading goes by the last word of its column, so that "ci_lower" and "HR_lower" are alike.
    headings = {
        "se": "std err",
        "z": statistic,
        "pvalue": f"P>|{statistic}|",
        "lower": f"[{alpha / 2:g}",
        "upper": f"{1 - alpha / 2:g}]",
    }
    formats: dict[str, Callable[[float], str]] = {"pvalue": pvalue, "z": lambda z: "-" if np.isnan(z) else f"{z:.2f}"}
    rows = [["", *(headings.get(column.rpartition("_")[2], column) for column in frame.columns)]]
    for label, values in zip(frame.index, frame.to_numpy(float)):
        rows.append([str(label), *(formats.get(column, number)(x) for column, x in zip(frame.columns, values))])
    return rows


def _header_lines(facts: Mapping[str, str], width: int) -> list[str]:
    """Set the facts in two columns, and then each that is too long for one on lines of its own."""
    column_width = width // 2 - 2
    short, long = [], []
    for name, value in facts.items():
        if len(name) + len(value) + 3 <= column_width:
            short.append(f"{name}:" + value.rjust(column_width - len(name) - 1))
        else:
            long.append(textwrap.fill(f"{name}: {value}", width, subsequent_indent="    "))
    middle = (len(short) + 1) // 2
    pairs = zip_longest(short[:middle], short[middle:], fillvalue="")
    return [(left + right.rjust(width - column_width)).rstrip() for left, right in pairs] + long
