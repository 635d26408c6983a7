"""The declaration of a family. It holds no data; binding it to data gives a `ComponentModel`."""

import dataclasses
import inspect
import itertools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.serialization import Saveable
from mixzoo.models.component import ComponentModel
from mixzoo.models.encoders.base import DataKind

if TYPE_CHECKING:
    from mixzoo.models.divergences import Divergence


@dataclasses.dataclass(frozen=True, repr=False)
class Family(Saveable, ABC):
    """A kind of distribution for the clusters of a mixture.

    Defining a subclass registers it. Its class keyword `tag` is its name in saved files and on the command line.
    """

    data_kind: ClassVar[DataKind] = DataKind.NUMERIC
    description: ClassVar[str] = ""  # the data that it suits, in a phrase for the command line's help

    @abstractmethod
    def bind(self, data: Any, weights: Array) -> ComponentModel:
        """The component model for the training `data`, with its levels, items or basis fixed."""

    def bind_robustly(self, data: Any, weights: Array) -> ComponentModel:
        """`bind` for a mixture that tolerates outliers, which must then not determine the model's internal units."""
        return self.bind(data, weights)

    @property
    def extra_columns(self) -> tuple[Hashable, ...]:
        """Columns that the distribution is conditional on, such as an exposure."""
        return ()

    @property
    def accepts_sparse_rows(self) -> bool:
        """Whether `bind` keeps sparse data sparse. Otherwise they are converted, unless they are too large."""
        return False

    @property
    def unit_column(self) -> Hashable | None:
        """As for `Encoder`."""
        return None

    @classmethod
    def grid(cls, **options: Any) -> list[Family]:
        """The family with every combination of the options' listed values, for `select`."""
        return [cls(**dict(zip(options, values, strict=True))) for values in itertools.product(*options.values())]

    def list_variants(self, data: Any, weights: Array) -> list[Family]:
        """The families that `fit` and `select` compare for this one, if it leaves an option to the criterion."""
        return [self]

    def get_baseline(self, data: Any, weights: Array) -> Family | None:
        """A more flexible family whose one-cluster fit `select` adds, if this one could explain misfit by clusters."""
        return None

    def describe_assumptions(self) -> str:
        """What distinguishes this family from its alternatives, in a phrase."""
        return ""

    def regularized(self) -> Family:
        """A version that cannot collapse on a small class."""
        return self

    def divergence(self) -> "Divergence":  # noqa: UP037
        """The Bregman divergence whose k-means is this family's hard clustering."""
        raise MixzooError(f"{self.name} has no Bregman divergence.")

    def declare(self, **params: Any) -> tuple[ComponentModel, Params]:
        """A component model and its parameters (cluster, ...) from the values given to `Mixture.with_params`."""
        raise MixzooError(f"{self!r} does not support with_params; fit it to data.")

    def declare_for(self, key: Hashable, params: Mapping[str, Any]) -> tuple[ComponentModel, Params]:
        """`declare` for the block that `key` names, which also names its columns if it can."""
        signature = inspect.signature(self.declare)
        try:
            signature.bind(**params)
        except TypeError as error:
            raise MixzooError(f"{self.name} takes {', '.join(signature.parameters)}: {error}.") from None
        model, values = self.declare(**params)
        names = key if isinstance(key, tuple) else (key,)
        is_unnamed = "columns" in signature.parameters and model.encoder.variables == tuple(range(len(names)))
        return self.declare(**{**params, "columns": names}) if key is not None and is_unnamed else (model, values)

    def __repr__(self) -> str:
        arguments = [
            f"{field.name}={value!r}"
            for field in dataclasses.fields(self)
            if repr(value := getattr(self, field.name)) != repr(field.default)
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"

    @property
    def name(self) -> str:
        """A short name for tables: the declaration, without options that only describe the data."""
        return repr(self).removesuffix("()")
