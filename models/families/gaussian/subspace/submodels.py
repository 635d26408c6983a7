"""The submodels of HDDC: which variances are tied, and how each cluster's subspace dimension is selected."""

import re
from dataclasses import dataclass

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument
from mixzoo.core.serialization import Saveable
from mixzoo.core.validation import validate_choice, validate_integer
from mixzoo.models.parameters.labels import validate_parameter

SUBMODELS = (
    *(f"{a}{b}Qk{d}" for d in ("Dk", "D") for a in ("Akj", "Ak", "A") for b in ("Bk", "B")),
    "AjBkQkD",
    "AjBQkD",
)


@dataclass(frozen=True)
class Submodel(Saveable, tag="hddc.submodel"):
    """The parts of a name such as AkjBkQkDk, and the rule for the dimensions.

    In the methods, `eigenvalues` (run, cluster, j) are the leading ones of each cluster's sample covariance, in
    descending order, and `remainder` (run, cluster) is the sum of the others.
    """

    a: str
    b: str
    has_common_dimension: bool
    threshold: float
    dimension: int | str
    # Whether a numeric `dimension` is the rule's result on the pooled data, which may exceed a small cluster's limit.
    is_dimension_inherited: bool = False

    @classmethod
    def from_name(cls, name: str, threshold: float, dimension: int | str) -> Submodel:
        canonical_names = {choice.lower(): choice for choice in SUBMODELS}
        canonical_names |= {"ajbkqkdk": "AjBkQkD", "ajbqkdk": "AjBQkD"}
        name = validate_choice("submodel", canonical_names.get(str(name).lower(), name), SUBMODELS)
        a, b, _, d = re.findall("[A-Z][a-z]*", name)
        if not 0 < validate_parameter("threshold", threshold, (), 0, 1) < 1:
            raise MixzooError(t"{Argument('threshold')} must lie strictly between 0 and 1.", value=threshold)
        if not isinstance(dimension, str):
            dimension = validate_integer("dimension", dimension, 1)
        elif dimension not in ("cattell", "bic"):
            raise MixzooError(
                t"{Argument('dimension')} must be an integer, 'cattell' or 'bic', not {dimension!r}.", value=dimension
            )
        return cls(a, b, d == "D", float(threshold), dimension)

    @property
    def has_dimension_rule(self) -> bool:
        return self.is_dimension_inherited or isinstance(self.dimension, str)

    def select_dimensions(
        self, eigenvalues: Array, remainder: Array, sizes: Array, max_dimensions: Array, n_columns: int
    ) -> Array:
        """The dimensions (run, cluster). `max_dimensions` limits a rule, but not a number that the user gave."""
        if self.has_common_dimension:
            max_dimensions = max_dimensions.min(axis=1, keepdims=True)
        if isinstance(self.dimension, int):
            dimensions = np.fmin(max_dimensions, self.dimension) if self.is_dimension_inherited else self.dimension
            return np.full(sizes.shape, dimensions, int)
        is_allowed = np.arange(1, eigenvalues.shape[2]) <= max_dimensions[..., np.newaxis]
        if self.dimension == "cattell":
            selected = self._select_by_cattell(eigenvalues, sizes, is_allowed)
        else:
            selected = self._select_by_bic(eigenvalues, remainder, sizes, is_allowed, n_columns)
        return np.broadcast_to(selected, sizes.shape).copy()

    def _select_by_cattell(self, eigenvalues: Array, sizes: Array, is_allowed: Array) -> Array:
        if self.has_common_dimension:
            eigenvalues = (eigenvalues * sizes[..., np.newaxis]).sum(axis=1, keepdims=True)
        eigengaps = (eigenvalues[..., :-1] - eigenvalues[..., 1:]) * is_allowed
        is_large = eigengaps > self.threshold * eigengaps.max(axis=2, keepdims=True)
        return np.maximum((np.arange(1, eigenvalues.shape[2]) * is_large).max(axis=2), 1)

    def _select_by_bic(
        self, eigenvalues: Array, remainder: Array, sizes: Array, is_allowed: Array, n_columns: int
    ) -> Array:
        d = np.arange(1, eigenvalues.shape[2])  # the candidate dimensions
        signal = np.cumsum(eigenvalues[..., :-1], axis=2)
        noise = ((eigenvalues.sum(axis=2) + remainder)[..., np.newaxis] - signal) / (n_columns - d)
        log_signal = np.cumsum(np.log(eigenvalues[..., :-1]), axis=2) if "j" in self.a else d * np.log(signal / d)
        n_params = d * (n_columns - (d + 1) / 2) + d * (self.a == "Akj")
        penalty = n_params * np.log(sizes.sum(axis=1, keepdims=True))[..., np.newaxis]
        bic = sizes[..., np.newaxis] * (log_signal + (n_columns - d) * np.log(noise)) + penalty
        has_noise = noise > 1e-14 * (1 + eigenvalues[..., :1])  # constant or dependent columns leave rounding error
        bic = np.where(is_allowed & has_noise & np.isfinite(bic), bic, np.inf)
        if self.has_common_dimension:
            bic = bic.sum(axis=1, keepdims=True)
        return np.asarray(1 + bic.argmin(axis=2))

    def estimate_variances(
        self, eigenvalues: Array, remainder: Array, sizes: Array, dimensions: Array, n_columns: int
    ) -> tuple[Array, Array]:
        """The variance along each eigenvector (run, cluster, j), and the noise variance b (run, cluster)."""
        is_leading = np.arange(eigenvalues.shape[2]) < dimensions[..., np.newaxis]
        signal, noise = (eigenvalues * is_leading).sum(axis=2), (eigenvalues * ~is_leading).sum(axis=2) + remainder
        proportions = sizes / sizes.sum(axis=1, keepdims=True)

        def pool_clusters(values: Array) -> Array:
            return np.broadcast_to((proportions * values).sum(axis=1, keepdims=True), values.shape)

        if self.b == "Bk":
            b = noise / (n_columns - dimensions)
        else:
            b = pool_clusters(noise) / pool_clusters(n_columns - dimensions)
        match self.a:
            case "Akj":
                a = eigenvalues
            case "Aj":
                a = (proportions[..., np.newaxis] * eigenvalues).sum(axis=1, keepdims=True)
            case "Ak":
                a = (signal / dimensions)[..., np.newaxis]
            case _:
                a = (pool_clusters(signal) / pool_clusters(dimensions))[..., np.newaxis]
        return np.where(is_leading, a, b[..., np.newaxis]), b

    def count_params(self, dimensions: Array, n_columns: int) -> Array:
        """The number of parameters of each run with `dimensions` (run, cluster), excluding the mixing weights."""
        if self.is_dimension_inherited:  # otherwise BIC would reward a cluster for being too small for the dimension
            dimensions = np.full_like(dimensions, self.dimension)
        n_clusters = dimensions.shape[1]
        n_signal_variances = {"Akj": dimensions.sum(axis=1), "Aj": dimensions[:, 0], "Ak": n_clusters, "A": 1}[self.a]
        n_noise_variances = n_clusters if self.b == "Bk" else 1
        n_angles = (dimensions * (2 * n_columns - dimensions - 1) // 2).sum(axis=1)
        return np.asarray(n_clusters * n_columns + n_angles + n_signal_variances + n_noise_variances)
