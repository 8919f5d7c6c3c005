"""A few sums that tell whether two likelihoods are of the same observations."""

from collections.abc import Hashable, Mapping

import numpy as np

from ..numerics.arrays import Floats, Ints

Signature = dict[str, list[float]]
# The key of what a design-based AIC also depends on.
SAMPLING_DESIGN = "sampling design"
# The keys of the first states whose probabilities are in a likelihood, and of all those that were recorded.
FIRST_STATES = "first states"
ALL_FIRST_STATES = "all first states"
# The key of the log-likelihood and the parameters that a multinomial model of the other first states would add.
CONDITIONED_ON = "conditioned on"
# The key of the strata of a nonparametric baseline, and of how it treats exact times.
STEP_BASELINE = "nonparametric baseline"


def fingerprint(weights: Floats, *columns: Floats) -> list[float]:
    """Sum up observations so that row order, rounding error, and weights against repeats make no difference."""
    sums = [weights.sum()]
    # A mixture of the columns, row by row, tells which values belong together.
    mixed = np.zeros(len(weights))
    for j, column in enumerate(columns):
        finite = np.isfinite(column)
        values = np.where(finite, column, 0.0)
        size = weights @ np.abs(values)
        sums += [weights @ finite, size, weights @ np.maximum(values, 0), weights @ values**2]
        mixed += np.sqrt(j + 2) * values * (weights.sum() / size if size else 0)
    return [float(total) for total in (*sums, weights @ (2 + np.sin(mixed)))]


def design_fingerprint(weights: Floats, clusters: Ints | None, strata: Ints | None) -> list[float]:
    """Sum up sampling weights, with the total weight of each subject's cluster and stratum."""
    totals = [np.bincount(codes, weights)[codes] for codes in (clusters, strata) if codes is not None]
    return fingerprint(weights, weights, *totals)


def require_same_observations(signatures: Mapping[Hashable, Signature]) -> None:
    """Refuse likelihoods, given by name, that are not of the same observations."""
    (first, reference), *others = signatures.items()
    for name, signature in others:
        if not _agree(reference.get(SAMPLING_DESIGN, []), signature.get(SAMPLING_DESIGN, [])):
            raise ValueError(
                f"{first!r} and {name!r} differ in their subjects, sampling weights, clusters or design strata. A "
                "design-based AIC compares only fits of one sample, with one design."
            )
        counts = [
            f"{kind} ({_count(reference, kind):,.0f} against {_count(signature, kind):,.0f})"
            for kind in {**reference, **signature}
            if kind not in (ALL_FIRST_STATES, CONDITIONED_ON, STEP_BASELINE)
            and not _agree(reference.get(kind, []), signature.get(kind, []))
        ]
        if counts:
            raise ValueError(
                f"The likelihoods of {first!r} and {name!r} are not of the same observations: they differ in their "
                f"{' and '.join(counts)}. Fit both to the same rows, with the same outcome on the same scale, and "
                "as a continuous one in both or in neither."
            )
        if (STEP_BASELINE in reference) != (STEP_BASELINE in signature):
            raise ValueError(
                f"Only one of {first!r} and {name!r} has a nonparametric baseline. Its steps cannot be counted as "
                "parameters, so there is no AIC or likelihood ratio against a parametric fit."
            )
        if not _agree(reference.get(STEP_BASELINE, []), signature.get(STEP_BASELINE, [])):
            raise ValueError(
                f"The nonparametric baselines of {first!r} and {name!r} cannot be compared. They need the same "
                "strata and, if any times are exact, the same effect."
            )


def with_first_states(signatures: Mapping[Hashable, Signature]) -> dict[Hashable, Signature] | None:
    """If only some of the likelihoods are conditional on the first states, describe each as if it included them all."""
    first, *others = (signature.get(FIRST_STATES, []) for signature in signatures.values())
    if all(_agree(first, other) for other in others) or not all(
        ALL_FIRST_STATES in each for each in signatures.values()
    ):
        return None
    return {name: each | {FIRST_STATES: each[ALL_FIRST_STATES]} for name, each in signatures.items()}


def _count(signature: Signature, kind: str) -> float:
    return signature.get(kind, [0])[0]


def _agree(first: list[float], second: list[float]) -> bool:
    return len(first) == len(second) and np.allclose(first, second, rtol=1e-9, atol=0)
