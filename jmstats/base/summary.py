"""The printed summary of a fit, in text, HTML and LaTeX."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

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
    return f"{value:.{5 if 0 < size < 1e-2 else 4 if size < 100 else 2}f}"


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


class _Table(SimpleTable):  # type: ignore[misc]
    """One of a summary's tables, whose exports quote or escape every cell, as statsmodels' own do not."""

    @property
    def _headed(self) -> bool:
        return bool(self.data[0][0] == "")

    def as_csv(self, **formats: Any) -> str:
        return _csv([[self.title], *self.data])

    def as_html(self, **formats: Any) -> str:
        return _html(self.title, self.data, self._headed)

    def as_latex_tabular(self, center: bool = True, **formats: Any) -> str:
        return _latex(self.title, self.data, self._headed)


class Summary(summary.Summary):  # type: ignore[misc]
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
        self.title, self.facts, self.frames, self.notes = title, dict(facts), dict(frames), list(notes)
        ends = {"lower": f"[{alpha / 2:g}", "upper": f"{1 - alpha / 2:g}]"}
        headings = {"se": "std err", "z": statistic, "pvalue": f"P>|{statistic}|", **ends}
        formats: dict[str, Callable[[float], str]] = {
            "pvalue": pvalue,
            "z": lambda z: "-" if np.isnan(z) else f"{z:.2f}",
        }
        self._cells = {
            name: [
                ["", *(headings.get(column.rpartition("_")[2], column) for column in frame.columns)],
                *(
                    [str(label), *(formats.get(column, number)(x) for column, x in zip(frame.columns, row))]
                    for label, row in zip(frame.index, frame.to_numpy(float))
                ),
            ]
            for name, frame in self.frames.items()
            if len(frame)
        }
        self.tables = [_Table([list(fact) for fact in self.facts.items()], title=title)]
        self.tables += [_Table(rows, title=name) for name, rows in self._cells.items()]
        self.extra_txt = "\n".join(self.notes)

    def as_text(self) -> str:
        """Return the summary as plain text."""
        every = [row for rows in self._cells.values() for row in rows]
        stub = max(len(row[0]) for row in every)
        cell = max(len(text) for row in every for text in row[1:]) + 2
        width = max(_WIDTH, stub + cell * (max(map(len, every)) - 1))
        half, thick, thin = width // 2 - 2, "=" * width, "-" * width
        short = [f"{k}:{v:>{half - len(k) - 1}}" for k, v in self.facts.items() if len(k) + len(v) + 3 <= half]
        long = [f"{k}: {v}" for k, v in self.facts.items() if len(k) + len(v) + 3 > half]
        middle = (len(short) + 1) // 2
        lines = [self.title.center(width).rstrip(), thick]
        lines += [
            a + b.rjust((width - half) * bool(b)) for a, b in zip_longest(short[:middle], short[middle:], fillvalue="")
        ]
        lines += [textwrap.fill(text, width, subsequent_indent="    ") for text in long]
        for name, rows in self._cells.items():
            body = [r[0].ljust(width - cell * (len(r) - 1)) + "".join(x.rjust(cell) for x in r[1:]) for r in rows]
            lines += [thick, name, body[0], thin, *body[1:]]
        return "\n".join([*lines, thick, *(textwrap.fill(n, width, subsequent_indent="    ") for n in self.notes)])

    def as_csv(self) -> str:
        """Return the summary as comma-separated values, quoted where they need it."""
        return "\n".join([*(table.as_csv() for table in self.tables), _csv([note] for note in self.notes)])

    def as_html(self) -> str:
        """Return the summary as HTML, with every label escaped."""
        tables = [table.as_html() for table in self.tables]
        return "\n".join(tables + [f"<p>{html.escape(note)}</p>" for note in self.notes])

    def as_latex(self) -> str:
        """Return the summary as LaTeX, for the booktabs package, with every label escaped."""
        return "\n\n".join([*(table.as_latex_tabular() for table in self.tables), *map(_latex_escaped, self.notes)])

    def __repr__(self) -> str:
        return self.as_text()
