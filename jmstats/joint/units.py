"""The internal units of a joint model, in which every parameter is of order one."""

from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Floats
from ..numerics.scaling import Scaling, Whitening, whiten
from .cohort import ORDINARY, Cohort
from .structure import Structure, hazard_rows


@dataclass(frozen=True)
class MarkerUnits:
    """The matrices that whiten a marker's designs; the `unit` of its values, and their `centre` in that unit."""

    fixed: Floats
    random: Floats
    modifier: Floats
    post: Floats
    unit: float = 1.0
    centre: float = 0.0


@dataclass(frozen=True)
class Units:
    """Units for each marker, a whitening of each cause's `hazard` design, and the unit of time for slopes.

    `checked` holds the whitenings by which collinear columns are found, with the columns' names.
    """

    markers: list[MarkerUnits]
    hazard: list[Floats]
    time: float
    checked: dict[str, tuple[Whitening, list[str]]]

    @classmethod
    def plain(cls, structure: Structure) -> "Units":
        """Return the user's own units, which need no data."""
        sizes = [(len(m.beta), len(m.effects), len(m.modifier.names), len(m.post_beta)) for m in structure.markers]
        markers = [MarkerUnits(*map(np.eye, size)) for size in sizes]  # type: ignore[arg-type]
        return cls(markers, [np.eye(len(cause.linear)) for cause in structure.causes], 1.0, {})

    @classmethod
    def of(cls, structure: Structure, cohort: Cohort) -> "Units":
        """Choose units from the data."""
        table, weights = hazard_rows(cohort, structure.hazard_columns)
        checked, markers = {}, []

        def whitened(part: str, design: Floats, counts: Floats, names: list[str]) -> Floats:
            checked[part] = whiten(design, counts), names
            return checked[part][0].matrix

        for marker, measured in zip(structure.markers, cohort.markers):
            rows, counts = (
                cohort.visits.take(measured.rows, marker.columns),
                cohort.weights[cohort.subject[measured.rows]],
            )
            of = "" if marker.name is None else f" of {marker.name}"
            fixed = whitened(f"the marker formula{of}", marker.fixed.matrix(rows), counts, marker.fixed.names)
            # Reversed, so that the matrix is lower triangular and takes one Cholesky factor to another.
            z = marker.random.matrix(rows)
            random = whitened(f"re_formula{of}", z[:, ::-1], counts, marker.random.names[::-1])[::-1, ::-1]
            if structure.diagonal:
                size = np.sqrt(np.average(z**2, axis=0, weights=counts))
                random = np.diag(1 / np.where(size > 0, size, 1))
            modifier = whitened(
                f"association_formula{of}", marker.modifier.matrix(table), weights, marker.modifier.names
            )
            post, after = np.eye(0), cohort.role[measured.rows] != ORDINARY
            if marker.post is not None:
                design = marker.post.matrix(cohort.visits.take(measured.rows[after]))
                post = whitened(f"post_formula{of}", design, counts[after], marker.post.names)
            rough = marker.family.rough(measured.nearest)
            centre = float(np.average(rough, weights=counts))
            unit = float(np.sqrt(np.average((rough - centre) ** 2, weights=counts))) if marker.family.has_sd else 1.0
            unit = unit if unit > 1e-12 * abs(centre) else 1.0
            markers.append(MarkerUnits(fixed, random, modifier, post, unit, centre / unit))

        names = structure.event.names + [f"stratum {name}" for name in structure.strata[1:]]
        whitened("event_formula", structure.hazard_design(table)[0][: len(names)].T, weights, names)
        # Earlier times too, so that every piece of a baseline is seen.
        time = table.columns[structure.time] - structure.origin
        earlier = table.assign({structure.time: structure.origin + time / 3})
        designs = map(np.hstack, zip(structure.hazard_design(table), structure.hazard_design(earlier)))
        hazard = [whiten(design.T, np.tile(weights, 2)).matrix for design in designs]
        return cls(markers, hazard, float(np.average(time, weights=weights)), checked)

    def mix(self, structure: Structure) -> Floats:
        """Return the matrix that centres each marker in the hazard, so that its association moves no intercept."""
        mix = np.eye(len(structure.layout))
        for cause, whitening in zip(structure.causes, self.hazard):
            for (m, kind), alpha in cause.alpha.items():
                if kind in ("value", "area") and structure.markers[m].modifier.names[0] == "Intercept":
                    own = self.markers[m]
                    mix[cause.gamma[0], alpha[0, 0]] = -own.centre * own.modifier[0, 0] / whitening[0, 0]
        return mix

    def scaling(self, structure: Structure) -> Scaling:
        """Return the map from internal coordinates to the user's parameters."""
        size = len(structure.layout)
        matrix, shift, logs = np.eye(size), np.zeros(size), {}
        effects = self.effects(structure)
        for marker, own in zip(structure.markers, self.markers):
            matrix[np.ix_(marker.beta, marker.beta)] = own.unit * own.fixed
            matrix[np.ix_(marker.post_beta, marker.post_beta)] = own.unit * own.post
            shift[np.r_[marker.log_sd, marker.post_log_sd]] = np.log(own.unit)
        row, column = structure.chol_row, structure.chol_column
        matrix[np.ix_(structure.chol, structure.chol)] = effects[np.ix_(row, row)] * (column[:, None] == column)
        for cause, whitening in zip(structure.causes, self.hazard):
            matrix[np.ix_(cause.linear, cause.linear)] = whitening
            for (m, kind), alpha in cause.alpha.items():
                own = self.markers[m]
                per = np.linalg.inv(own.random).T if kind == "shared" else [[self.time if kind == "slope" else 1.0]]
                matrix[np.ix_(alpha.ravel(), alpha.ravel())] = np.kron(per, own.modifier) / own.unit
            if cause.baseline.kind == "weibull":
                # The coefficient of log t is shape - 1, and log(shape) moves out of the stratum's intercept.
                shift[cause.shape[:, 0]] = 1
                for s, j in enumerate(cause.shape[:, 0]):
                    logs[j] = np.zeros(size)
                    logs[j][cause.levels] = s == 0
                    logs[j][np.r_[cause.gamma[0], cause.levels][s]] = -1
        return Scaling(matrix @ self.mix(structure), shift, logs)

    def effects(self, structure: Structure) -> Floats:
        """Return the matrix that takes internal random effects to the user's."""
        matrix = np.zeros((len(structure.effect_names),) * 2)
        for marker, own in zip(structure.markers, self.markers):
            matrix[np.ix_(marker.effects, marker.effects)] = own.unit * own.random
        return matrix
