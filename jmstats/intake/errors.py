"""The error for faulty data, and checks of options."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any, SupportsInt

import numpy as np

from ..numerics.arrays import Floats


class DataError(ValueError):
    """The data are faulty or ambiguous. The message names the column, a few ids and the remedy."""


def few(values: Iterable[Any], most: int = 5) -> str:
    """List the first few distinct values."""
    seen: list[str] = []
    for value in values:
        value = value.item() if isinstance(value, np.generic) else value
        text = f"{value:.10g}" if isinstance(value, float) else repr(value)
        if text not in seen:
            if len(seen) == most:
                return ", ".join([*seen, "..."])
            seen.append(text)
    return ", ".join(seen)


def counted(count: SupportsInt, noun: str) -> str:
    """Write a count with its noun."""
    return f"{int(count):,} {noun}{'' if int(count) == 1 else 's'}"


def no_such_column(name: object, available: Iterable[object]) -> DataError:
    """Build the error for a column that is not there."""
    names = [str(column) for column in available]
    tidy = {column.strip().casefold(): column for column in names}
    close = get_close_matches(str(name).casefold(), tidy, 1, 0.7)
    if len(names) == 1 and any(separator in names[0] for separator in ";\t|,"):
        hint = f"Their one column is {names[0]!r}: read the file with the right sep=."
    else:
        hint = f"Did you mean {tidy[close[0]]!r}?" if close else f"They have {few(names, 12)}."
    return DataError(f"The data have no column {name!r}. {hint}")


def check_choice(option: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not one of an option's choices."""
    if not any(value is choice or (isinstance(value, str) and value == choice) for choice in choices):
        raise ValueError(f"{option} must be one of {few(choices, 20)}, not {value!r}.")


def read_times(times: Any, option: str = "times") -> Floats:
    """Check an option that is one time or a list of them."""
    values = np.atleast_1d(np.asarray(times, float))
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all() or (values < 0).any():
        raise ValueError(f"{option} must be a time or a list of times, finite and not negative.")
    return values
