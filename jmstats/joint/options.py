"""The arguments of the joint model, checked and reduced to plain values with an entry for each marker."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..intake.errors import check_choice, few, read_times
from ..intake.syntax import parse_terms, split_formula
from ..numerics.baselines import LOG_LINEAR
from .families import FAMILIES

ASSOCIATIONS = ("value", "slope", "area", "shared")
TIE_ORDERS = ("before", "after", "unknown", "drop")


def resolve(formula: str | Mapping[str, str], by_marker: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """Check the options. Each of `by_marker` is one value for all the markers, or a dict keyed by their names."""
    formulas: dict[Any, str] = dict(formula) if isinstance(formula, Mapping) else {None: formula}
    if not formulas:
        raise ValueError("formula must name at least one marker.")
    markers = [{"name": None if name is None else str(name), "formula": text} for name, text in formulas.items()]
    for option, (value, default) in by_marker.items():
        if isinstance(value, Mapping) and (unknown := [key for key in value if key not in formulas]):
            names = "formula is not a dict" if None in formulas else f"the markers are {few(formulas, 12)}"
            raise ValueError(f"{option} names {few(unknown)}, but {names}.")
        for name, marker in zip(formulas, markers):
            marker[option] = value.get(name, default) if isinstance(value, Mapping) else value
    check_choice("baseline", shared["baseline"], LOG_LINEAR)
    check_choice("re_cov", shared["re_cov"], ("full", "diagonal"))
    check_choice("post_event", shared["post_event"], (None, "drop", "keep", "model"))
    if shared["prob_before"] is not None and not 0 <= shared["prob_before"] <= 1:
        raise ValueError(f"prob_before is a probability, or None to estimate it, not {shared['prob_before']!r}.")
    if () not in parse_terms(shared["event_formula"]):
        raise ValueError("event_formula needs its intercept, which is the level of the baseline hazard.")
    for option in ("groups", "time"):
        if not isinstance(shared[option], str):
            raise TypeError(f"{option} must be the name of a column.")
    knots, origin = shared["knots"], shared["origin"]
    if origin is not None and np.ndim(origin):
        raise ValueError("origin must be one time.")
    return {
        **shared,
        "formula": formulas.get(None, formulas),
        "markers": [_marker(marker) for marker in markers],
        "time_varying": _listed(shared["time_varying"]),
        "origin": None if origin is None else float(read_times(origin, "origin")[0]),
        "knots": knots if knots is None else np.asarray(knots).tolist(),
    }


def formulas_of(options: dict[str, Any]) -> list[str]:
    """Return every formula of the model."""
    keys = ("formula", "re_formula", "association_formula", "post_formula")
    return [options["event_formula"], *(marker[key] for marker in options["markers"] for key in keys)]


def _listed(value: Any) -> list[str]:
    return [] if value is None else [value] if isinstance(value, str) else list(dict.fromkeys(value))


def _marker(marker: dict[str, Any]) -> dict[str, Any]:
    if not split_formula(marker["formula"])[0]:
        raise ValueError(f"The formula {marker['formula']!r} needs the marker on the left of ~.")
    for option in ("re_formula", "association_formula", "post_formula"):
        if split_formula(marker[option])[0] or not parse_terms(marker[option]):
            raise ValueError(f"{option} is a right-hand side, such as '~ time', with no '| id': that is groups=.")
    kinds = _listed(marker["association"])
    for kind in kinds:
        check_choice("association", kind, ASSOCIATIONS)
    if not 0 <= marker["lag"] < np.inf:
        raise ValueError(f"lag must be zero or more, not {marker['lag']!r}.")
    if marker["lag"] and not set(kinds) - {"shared"}:
        raise ValueError("lag applies to the value, slope and area associations, and a marker has none of them.")
    return {**marker, "association": kinds, "lag": float(marker["lag"]), "family": _family(marker["family"])}


def _family(family: Any) -> str:
    """Name a family, which may be one of statsmodels' with its usual link."""
    if isinstance(family, str):
        check_choice("family", family, FAMILIES)
        return family
    family = family() if isinstance(family, type) else family
    name, link = type(family).__name__.lower(), type(getattr(family, "link", None)).__name__.lower()
    check_choice("family", name, FAMILIES)
    if link != FAMILIES[name].link:
        raise ValueError(f"The {name} family takes the {FAMILIES[name].link} link only, not {link}.")
    return name
