"""Saved models and results: a versioned record of plain values, which `restore` turns back into objects."""

import contextlib
import io
import pickle
import shutil
import types
import uuid
from dataclasses import fields
from functools import partial
from os import PathLike
from pathlib import Path
from typing import IO, Any

import cloudpickle
import numpy as np
import pandas as pd
from statsmodels.iolib.openfile import get_file_obj

from ..intake.design import compared_labels
from ..intake.expressions import Scope
from . import plain
from .migrations import upgraded
from .records import Fit, Recipe

FORMAT = 2
ESTIMATORS: dict[str, Any] = {}
# A list or an array this long is taken for a column of data, and not for knots or a table of levels.
_COLUMN_LENGTH = 30


def to_record(model: Any, fit: Fit | None = None) -> dict[str, Any]:
    """Describe a model, and perhaps its fit, without reference to the package's classes."""
    recipe = model._recipe
    record = {
        "format": FORMAT,
        "estimator": type(model).__name__,
        "options": recipe.options,
        "learned": recipe.learned,
        "scope": vars(recipe.scope) | {"names": {name: _pickled(name, v) for name, v in recipe.scope.names.items()}},
        "frames": {name: plain.frame_record(table.frame()) for name, table in model._tables.items()},
        "fit": None if fit is None else {field.name: getattr(fit, field.name) for field in fields(fit)},
    }
    return plain.encode(record)  # type: ignore[no-any-return]


def _pickled(name: str, value: Any) -> bytes:
    try:
        return plain.dumps(value)
    except (TypeError, NotImplementedError, pickle.PicklingError) as error:
        raise ValueError(
            f"{name!r} in the formula cannot be saved ({error}). Compute a column with it instead."
        ) from error


def restore(record: dict[str, Any]) -> Any:
    """Rebuild a model or results from a saved record. Every pickle of one calls this function.

    Parameters
    ----------
    record : dict
        Plain values, with the version of their layout under ``"format"``.

    Returns
    -------
    model or results
    """
    if record["format"] > FORMAT:
        raise ValueError(f"This was saved in format {record['format']}, by a newer jmstats. Upgrade to open it.")
    record = upgraded(plain.decode(record))
    names = {name: plain.loads(content) for name, content in record["scope"]["names"].items()}
    recipe = Recipe(record["options"], Scope(**record["scope"] | {"names": names}), record["learned"])
    frames = {name: plain.frame_of(kept) for name, kept in record["frames"].items()}
    model = ESTIMATORS[record["estimator"]](recipe, frames)
    return model if record["fit"] is None else model._results_of(Fit(**record["fit"]))


def save(results: Any, fname: str | PathLike[str] | IO[bytes]) -> None:
    """Write results. A path gets its new content in one step, once all of it is on disk."""
    content = pickle.dumps(results, protocol=4)
    if not isinstance(fname, str | PathLike):
        fname.write(content)
        return
    target = Path(fname).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        with get_file_obj(str(draft), "wb") as file:
            file.write(content)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(fname: str | PathLike[str] | IO[bytes]) -> Any:
    """Open results written by their ``save`` method.

    The file is a pickle, which can run code: open only files that you trust.

    Parameters
    ----------
    fname : path or file

    Returns
    -------
    results

    Raises
    ------
    ValueError
        If the file is not one that jmstats wrote, or is damaged.
    """
    name = str(fname) if isinstance(fname, str | PathLike) else getattr(fname, "name", "The file")
    with get_file_obj(fname, "rb") as file:
        try:
            found = _RecordReader(file).load()
            if not isinstance(found, _Record):
                raise pickle.UnpicklingError(f"it holds a {type(found).__name__}")
        except Exception as error:
            raise ValueError(f"{name} is not a whole file of results saved by jmstats: {error}.") from error
    return restore(found)


class _Record(dict[str, Any]):
    """A record that has been read, and not yet restored."""


class _RecordReader(pickle.Unpickler):
    """Reads a pickle without restoring it, so that a foreign file is told from a fault in one of ours."""

    def find_class(self, module: str, name: str) -> Any:
        return _Record if (module, name) == ("jmstats", "restore") else super().find_class(module, name)


def refuse_hidden_rows(recipe: Recipe, subjects: int) -> None:
    """Refuse a formula whose functions, values or remembered states hold rows of data."""
    held = {f"{name!r} in the formula": value for name, value in recipe.scope.names.items()}
    held["A stateful transform in the formula"] = _remembered(recipe.learned)
    labelled = {name: dtype["labels"] for name, dtype in recipe.scope.dtypes.items() if isinstance(dtype, dict)}
    for name, labels in [*labelled.items(), *compared_labels(recipe.learned)]:
        if len(labels) >= max(subjects / 2, 10):
            raise ValueError(
                f"The formula remembers the {len(labels):,} labels of {name!r}, which may identify subjects and would "
                "stay with the results. Compute a column from it, and fit again."
            )
    for what, value in held.items():
        finder = _RowFinder(min(subjects, _COLUMN_LENGTH))
        with contextlib.suppress(TypeError, NotImplementedError, pickle.PicklingError):
            finder.dump(value)
        if finder.found:
            raise ValueError(
                f"{what} holds {finder.found}, which may be rows of data and would stay with the results. Have it "
                "refer only to the numbers that it needs, or compute a column with it, and fit again."
            )


def _remembered(learned: Any) -> list[Any]:
    """Collect what the caller's own stateful transforms have kept."""
    if isinstance(learned, dict) and "attributes" in learned:
        return [learned["attributes"]]
    parts = learned.values() if isinstance(learned, dict) else learned if isinstance(learned, list) else ()
    return [state for part in parts for state in _remembered(part)]


class _RowFinder(cloudpickle.Pickler):  # type: ignore[misc]
    """Visits all that a pickle of a value would hold, and notes a frame or anything as `long` as a column."""

    def __init__(self, long: int) -> None:
        super().__init__(io.BytesIO())
        self.long, self.found = max(long, 10), ""
        self.classes: set[type] = set()

    def persistent_id(self, value: Any) -> Any:
        # Frames and columns of polars and Arrow are known by their methods, since neither need be installed.
        has = partial(hasattr, type(value))
        is_frame = isinstance(value, pd.DataFrame) or has("collect") or (has("to_pandas") and has("columns"))
        sized = isinstance(value, list | tuple | set | frozenset | dict | pd.Index | pd.Series) or has("to_pandas")
        length = value.size if isinstance(value, np.ndarray) else len(value) if sized else 0
        if is_frame or length >= self.long:
            self.found = f"a {type(value).__name__}" + f" of length {length:,}" * (not is_frame)
        if isinstance(value, type) and value not in self.classes:
            self.classes.add(value)
            # A class that cannot be imported is saved with its attributes.
            if value.__module__ == "__main__" or "<locals>" in value.__qualname__:
                inner = _RowFinder(self.long)
                inner.classes = self.classes
                for name, attribute in vars(value).items():
                    with contextlib.suppress(TypeError, pickle.PicklingError):
                        inner.dump(None if name.startswith("__") and not callable(attribute) else attribute)
                self.found = self.found or inner.found
        # Code and classes hold long lists of names.
        return "" if self.found or isinstance(value, types.CodeType | type) else None


# Pickles name the public function, so that this module can move.
restore.__module__ = "jmstats"
