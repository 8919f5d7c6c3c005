"""Saved models and results: a versioned record of plain values, which `restore` turns back into objects."""

from dataclasses import fields
from os import PathLike
from typing import IO, Any

import cloudpickle
import numpy as np
import pandas as pd
from statsmodels.iolib.smpickle import load_pickle

from ..intake.expressions import Scope
from .records import Fit, Recipe

FORMAT = 1
ESTIMATORS: dict[str, Any] = {}


def to_record(model: Any, fit: Fit | None = None) -> dict[str, Any]:
    """Describe a model, and perhaps its fit, without reference to the package's classes."""
    recipe = model._recipe
    names = recipe.scope.names
    plain = {k: v for k, v in names.items() if isinstance(v, str | int | float | list | tuple | dict | np.ndarray)}
    record = {
        "format": FORMAT,
        "estimator": type(model).__name__,
        "options": recipe.options,
        "learned": recipe.learned,
        "columns": recipe.scope.columns,
        "constants": plain,
        "functions": {name: cloudpickle.dumps(value) for name, value in names.items() if name not in plain},
        "frames": {name: _frame_record(table.frame()) for name, table in model._tables.items()},
        "fit": None if fit is None else {field.name: getattr(fit, field.name) for field in fields(fit)},
    }
    return _encode(record)  # type: ignore[no-any-return]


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
    record = _decode(record)
    names = {**record["constants"], **{name: cloudpickle.loads(code) for name, code in record["functions"].items()}}
    recipe = Recipe(record["options"], Scope(record["columns"], names), record["learned"])
    model = ESTIMATORS[record["estimator"]](recipe, {name: _frame(kept) for name, kept in record["frames"].items()})
    return model if record["fit"] is None else model._results_of(Fit(**record["fit"]))


def load(fname: str | PathLike[str] | IO[bytes]) -> Any:
    """Open results written by their ``save`` method.

    The file is a pickle, which can run code: open only files that you trust.

    Parameters
    ----------
    fname : path or file

    Returns
    -------
    results
    """
    return load_pickle(fname)


def _frame_record(frame: pd.DataFrame) -> dict[str, Any]:
    def column(values: Any) -> Any:
        if not isinstance(values.dtype, pd.CategoricalDtype):
            return values.to_numpy()
        labels = pd.Categorical(values)
        return {"codes": labels.codes, "labels": labels.categories.tolist(), "ordered": bool(labels.ordered)}

    return {
        "columns": {name: column(values) for name, values in frame.items()},
        "index": [frame.index.get_level_values(level).to_numpy() for level in range(frame.index.nlevels)],
        "index_names": list(frame.index.names),
    }


def _frame(record: dict[str, Any]) -> pd.DataFrame:
    levels, names = record["index"], record["index_names"]
    index = pd.MultiIndex.from_arrays(levels, names=names) if len(levels) > 1 else pd.Index(levels[0], name=names[0])
    columns = {
        name: pd.Categorical.from_codes(v["codes"], v["labels"], v["ordered"]) if isinstance(v, dict) else v
        for name, v in record["columns"].items()
    }
    return pd.DataFrame(columns, index=index)


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        content = _encode(value.ravel().tolist()) if value.dtype == object else value.tobytes()
        return {"__array__": value.dtype.str, "shape": value.shape, "content": content}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        return {_encode(key): _encode(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return (tuple if isinstance(value, tuple) else list)(map(_encode, value))
    return value


def _decode(value: Any) -> Any:
    if isinstance(value, dict) and "__array__" in value:
        read = np.frombuffer if isinstance(value["content"], bytes) else np.fromiter
        return read(value["content"], value["__array__"]).reshape(value["shape"]).copy()
    if isinstance(value, dict):
        return {key: _decode(item) for key, item in value.items()}
    return type(value)(map(_decode, value)) if isinstance(value, list | tuple) else value


# Pickles name the public function, so that this module can move.
restore.__module__ = "jmstats"
