from . import datasets as datasets
from .datasets.errors import ConvergenceWarning as ConvergenceWarning
from .datasets.errors import DataError as DataError
from .datasets.errors import DataWarning as DataWarning
from .datasets.errors import FitError as FitError
from .datasets.errors import MixzooError as MixzooError
from .datasets.errors import MixzooWarning as MixzooWarning
from .datasets.preflib import read_preflib as read_preflib
from .datasets.rankings import Rankings as Rankings
from .inference.fitting import fit as fit
from .inference.result import Fit as Fit
from .inference.selection import Selection as Selection
from .inference.selection import select as select
from .loading import load as load
from .models.distribution import Distribution as Distribution
from .models.family import Family as Family
from .models.mixture import Mixture as Mixture
from .models.ordinal.dso import DSO as DSO
from .models.ranking.isr import ISR as ISR

__version__: str
