"""The choice of a mixture for each class by BIC, as in mclust's MclustDA."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mixzoo.core.arrays import Array
from mixzoo.core.errors import FitError, MixzooError
from mixzoo.estimators.mixtures import Families, map_families, take_rows
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.fitter import Fitter
from mixzoo.inference.inputs import Inputs
from mixzoo.inference.results import Fit
from mixzoo.inference.selection.automatic import read_candidates
from mixzoo.inference.selection.candidates import Candidate, SelectionJob
from mixzoo.models.families.gaussian.covariance_types import COVARIANCE_TYPES
from mixzoo.models.families.gaussian.gaussian import Gaussian
from mixzoo.models.family import Family
from mixzoo.models.mixture import Mixture


def list_covariance_variants(families: Families, data: Any) -> list[Families]:
    """`families` with each covariance type in its Gaussian blocks. One column has only two types."""
    if isinstance(families, Mapping):
        keys = [key for key, family in families.items() if type(family) is Gaussian]
        column_counts = [len(key) if isinstance(key, tuple) else 1 for key in keys]
    else:
        column_counts = [data.shape[1]] if type(families) is Gaussian else []
    if not column_counts:
        return [families]
    names = COVARIANCE_TYPES if max(column_counts) > 1 else ("EII", "VII")
    return [map_families(partial(_set_covariance, name), families) for name in names]


def _set_covariance(name: str, family: Family) -> Family:
    return replace(family, covariance=name) if type(family) is Gaussian else family


def select_class_mixture(
    candidates: Sequence[Families], inputs: Inputs, label: Any, is_member: Array, counts: Sequence[int], fitter: Fitter
) -> Fit:
    """The fit of lowest BIC to the rows of the class `label`, among `candidates` with each of `counts` clusters."""
    datasets = [take_rows(dataset, is_member) for dataset in _encode_candidates(candidates, inputs, counts)]
    mixtures = [
        Candidate(replace(dataset.mixture, n_clusters=count), index)
        for index, dataset in enumerate(datasets)
        for count in counts
    ]
    job = SelectionJob(mixtures, datasets, fitter, "bic", needs_table=False)
    job.run()
    fits = {index: fit for index, fit in job.results.items() if isinstance(fit, Fit)}
    if not fits:
        raise FitError(t"No candidate could be fitted to the class {label!r}. {job.results[0]}")
    best = min(fits, key=lambda index: (fits[index].is_identified is False, fits[index].compute_design_criterion()))
    return replace(fits[best], training_data=datasets[mixtures[best].dataset_index])


def _encode_candidates(candidates: Sequence[Families], inputs: Inputs, counts: Sequence[int]) -> list[EncodedData]:
    """The rows of all classes, encoded for each candidate that accepts them.

    Levels, bases and ridges thus come from all the rows, which makes the classes' densities comparable.
    """
    datasets: list[EncodedData] = []
    errors = []
    for families in candidates:
        try:
            datasets += read_candidates(Mixture(families), inputs, counts, datasets[-1] if datasets else None)
        except MixzooError as error:
            errors.append(error)
    if not datasets:
        raise errors[0]
    for dataset in datasets:
        if dataset.blocks.get_sample_space() != datasets[0].blocks.get_sample_space():
            raise MixzooError(
                f"The likelihoods of {datasets[0].mixture.name} and {dataset.mixture.name} cannot be compared."
                " List only densities, or only masses, of the same columns.",
                parameter="family",
            )
    return datasets
