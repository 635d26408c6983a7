"""The linked models of all the blocks of a source mixture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.inference.adaptation.base import LinkedModel
from mixzoo.inference.adaptation.binary import LinkedBernoulliModel, LinkedCategoricalModel
from mixzoo.inference.adaptation.gaussian import LinkedGaussianModel, LinkedStudentTModel
from mixzoo.inference.adaptation.link import Link
from mixzoo.inference.adaptation.regression import LinkedRegressionModel
from mixzoo.inference.results import Fit
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.capabilities import HasNestedModels
from mixzoo.models.component import ComponentModel
from mixzoo.models.families.exponential.categorical import CategoricalModel
from mixzoo.models.families.exponential.counts import Bernoulli
from mixzoo.models.families.gaussian.gaussian import Gaussian
from mixzoo.models.families.gaussian.model import GaussianModel
from mixzoo.models.families.gaussian.student.family import StudentT
from mixzoo.models.families.regression.model import RegressionModel
from mixzoo.models.family import Family
from mixzoo.models.parameters.batch import ParameterBatch


@dataclass(frozen=True, eq=False, kw_only=True)
class LinkedBlocks(IndependentBlocks, tag="adaptation.blocks"):
    """Blocks under one `link`, each with its own scales and shifts. `source` is one run of the identity link."""

    source: ParameterBatch
    link: Link

    @property
    def linked_models(self) -> tuple[LinkedModel, ...]:
        return cast(tuple[LinkedModel, ...], self.models)

    def with_link(self, link: Link) -> LinkedBlocks:
        return replace(self, link=link, models=tuple(replace(model, link=link) for model in self.linked_models))

    def get_component_weights(self, weights: Array) -> Array:
        """Fixed weights replace those of the M step in every E step."""
        return weights if self.link.weights == "free" else np.broadcast_to(self.source.weights[0], weights.shape)

    def _count_free_params(self, param_batch: ParameterBatch) -> Array | int:
        fixed_count = (param_batch.weights.shape[1] - 1) * (self.link.weights == "fixed")
        return super()._count_free_params(param_batch) - fixed_count

    def get_default_params(self, n_runs: int, n_clusters: int) -> ParameterBatch:
        if n_clusters != (source_count := self.source.weights.shape[1]):
            raise MixzooError(
                f"An adapted fit has the source's {source_count} cluster(s), so it cannot be fitted with {n_clusters}."
                " Use mz.fit on the new rows."
            )
        return self.source.take(np.zeros(n_runs, int))


def link_blocks(fits: Sequence[Fit], sizes: Array) -> LinkedBlocks:
    """The identity link from the clusters of all `fits`, which describe the same columns and have these `sizes`."""
    for fit in fits:
        if fit.model.noise or fit.blocks.weight_model is not None:
            feature = "noise=True" if fit.model.noise else "groups" if fit.groups else "covariates"
            raise MixzooError(f"adapt_fit has no link for a fit with {feature}. Fit the source without that option.")
    classes = {
        tuple(map(_select_linked_class, fit.blocks.models, _list_block_families(fit), strict=True)) for fit in fits
    }
    if len(classes) > 1 or len({fit.blocks.block_names for fit in fits}) > 1:
        raise _create_mismatch_error(fits)
    models, block_params = [], []
    for index, linked_class in enumerate(classes.pop()):
        model, params = linked_class.from_source(*_join_clusters(fits, index), sizes)
        models.append(model)
        block_params.append(model.apply_link(params, np.zeros((len(sizes), len(model.is_scale)))))
    source = ParameterBatch(sizes / sizes.sum(), tuple(block_params)).map(lambda array: array[np.newaxis].copy())
    blocks = fits[0].blocks
    return LinkedBlocks(tuple(models), blocks.block_names, blocks.is_tabular, source=source, link=Link())


def _list_block_families(fit: Fit) -> list[Family]:
    families = fit.model.list_families()
    return families * len(fit.blocks.models) if len(families) == 1 else families


def _select_linked_class(model: ComponentModel, family: Family) -> type[LinkedModel]:
    by_family = {Gaussian: LinkedGaussianModel, StudentT: LinkedStudentTModel, Bernoulli: LinkedBernoulliModel}
    if type(family) in by_family:
        return cast(type[LinkedModel], by_family[type(family)])
    if type(model) in (RegressionModel, LinkedRegressionModel):
        return LinkedRegressionModel
    if isinstance(model, CategoricalModel) and (model.n_levels == 2).all():
        return LinkedCategoricalModel
    raise MixzooError(
        f"adapt_fit has no link for {family.name}. It supports Gaussian, StudentT, Bernoulli, Categorical with two"
        " levels in every column, Regression without random=, and products of those. Use mz.fit on the new rows.",
        parameter="fit",
    )


def _join_clusters(fits: Sequence[Fit], block_index: int) -> tuple[ComponentModel, Params]:
    """One model of a block, and its parameters for the clusters of all `fits`."""
    models = [fit.blocks.models[block_index] for fit in fits]
    joint = models[0]
    if len(fits) == 1:
        return joint, fits[0].block_params[block_index]
    if isinstance(joint, GaussianModel):
        is_diagonal = all(cast(GaussianModel, model).is_diagonal for model in models)
        joint = replace(joint, covariance_type="VVI" if is_diagonal else "VVV")
        joint = replace(joint, df="cluster") if hasattr(joint, "df") else joint  # type: ignore[call-arg]
    parts = []
    for model, fit in zip(models, fits, strict=True):
        params: Params | None = fit.block_params[block_index]
        if params is not None and isinstance(joint, HasNestedModels):
            params = joint.convert_nested_params(model, params)
        if params is None or isinstance(model, RegressionModel):  # whose coefficients have each fit's own units
            raise _create_mismatch_error(fits)
        parts.append(params)
    return joint, {name: np.concatenate([params[name] for params in parts]) for name in parts[0]}


def _create_mismatch_error(fits: Sequence[Fit]) -> MixzooError:
    names = ", ".join(dict.fromkeys(fit.model.name for fit in fits))
    return MixzooError(
        f"adapt_fit cannot join the classes' separate mixtures ({names}). Fit the classifier with one family and one"
        " value of n_components for each class.",
        parameter="fit",
    )
