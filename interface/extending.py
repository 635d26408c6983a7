"""What a module outside the package needs to define a family. See the manual's page on adding one."""

from mixzoo.core.arrays import Array, Params
from mixzoo.datasets.tables.numbers import Support
from mixzoo.models.capabilities import (
    EStepResult,
    HasConditional,
    HasEmbeddings,
    HasIterationCost,
    HasNestedModels,
    HasPerturbations,
    HasPrior,
    HasPriorHints,
    HasScore,
    HasSurrogate,
    HasUnidentifiedVariables,
    PriorHint,
)
from mixzoo.models.component import LOG_ZERO, ComponentModel, EStep, MStepOptions
from mixzoo.models.e_steps.spurious import find_spurious_clusters
from mixzoo.models.e_steps.tabulated import TabulatedEStep
from mixzoo.models.encoders.base import DataKind, Encoder
from mixzoo.models.encoders.numeric import NumericEncoder
from mixzoo.models.families.numeric import NumericModel, read_training_numbers
from mixzoo.models.family import Family
from mixzoo.models.parameters.constraints import (
    DISCRETE,
    FIXED,
    POSITIVE,
    PROBABILITY,
    REAL,
    Constraint,
    Interval,
    Simplex,
)
from mixzoo.models.parameters.specs import ParameterSpec
from mixzoo.models.predictive_mixture import PredictiveMixture
from mixzoo.models.priors import Prior
from mixzoo.models.registry import get_families

__all__ = [
    "DISCRETE",
    "FIXED",
    "LOG_ZERO",
    "POSITIVE",
    "PROBABILITY",
    "REAL",
    "Array",
    "ComponentModel",
    "Constraint",
    "DataKind",
    "EStep",
    "EStepResult",
    "Encoder",
    "Family",
    "HasConditional",
    "HasEmbeddings",
    "HasIterationCost",
    "HasNestedModels",
    "HasPerturbations",
    "HasPrior",
    "HasPriorHints",
    "HasScore",
    "HasSurrogate",
    "HasUnidentifiedVariables",
    "Interval",
    "MStepOptions",
    "NumericEncoder",
    "NumericModel",
    "ParameterSpec",
    "Params",
    "PredictiveMixture",
    "Prior",
    "PriorHint",
    "Simplex",
    "Support",
    "TabulatedEStep",
    "find_spurious_clusters",
    "get_families",
    "read_training_numbers",
]
