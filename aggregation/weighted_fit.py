"""Passing sample weights to a user's scikit-learn estimator."""

from typing import Any

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument


def fit_estimator(estimator: Any, X: Any, y: Array, weights: Array) -> Any:
    """Fit `estimator` in place. A pipeline's last step gets `weights`, unless `set_fit_request` has routed them.

    The result does not depend on scikit-learn's global `enable_metadata_routing`, which joblib workers do not inherit.
    """
    from sklearn import config_context
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if (weights == 1).all():
        estimator.fit(X, y)
        return estimator
    is_routed, last_step, prefix = _has_weight_request(estimator), estimator, ""
    while not is_routed and isinstance(last_step, Pipeline):
        last_step, prefix = last_step[-1], f"{prefix}{last_step.steps[-1][0]}__"
    if not is_routed and not has_fit_parameter(last_step, "sample_weight"):
        name = type(last_step).__name__
        raise MixzooError(t"{name} takes no {Argument('sample_weight')}; omit the weights, or use integer weights.")
    with config_context(enable_metadata_routing=is_routed):  # routing rejects prefixed parameter names
        estimator.fit(X, y, **{f"{prefix}sample_weight": weights})
    return estimator


def _has_weight_request(estimator: Any) -> bool:
    from sklearn import config_context
    from sklearn.utils.metadata_routing import get_routing_for_object

    with config_context(enable_metadata_routing=True, enable_metadata_auto_requests=False):
        try:
            return bool(get_routing_for_object(estimator).consumes("fit", ["sample_weight"]))
        except NotImplementedError:  # AdaBoost, for example, does not support routing
            return False
