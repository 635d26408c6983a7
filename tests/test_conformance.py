"""The conformance suite on every registered family, and the criteria against independent values."""

import pickle
from operator import attrgetter

import numpy as np
import pytest
from cases import CASES
from markers import mark_slow
from numpy.testing import assert_allclose
from sklearn.mixture import GaussianMixture

import mixzoo as mz
from mixzoo.extending import get_families
from mixzoo.testing import CHECKS

# Free parameters of one cluster on the cases' data, counted from each family's definition.
CLUSTER_PARAM_COUNTS = {
    "Gaussian": 3 + 6,
    "Poisson": 3,
    "Multinomial": 2,
    "NegativeBinomial": 6,
    "Gamma": 6,
    "Categorical": 2 + 4 + 3 + 1,
    "DSO": 4,
    "CUB": 2 + 2 + 2 + 1,
    "ISR": 1,
    "Mallows": 1,
    "PlackettLuce": 4,
    "Thurstone": 4,
    "PairedComparison": 10,
    "mixed": 5 + 1 + 4 + 1,
}
# These run searches of their own. The others share the default fit of each case.
REFITTING_CHECKS = {
    "check_stored_results_match_stored_params",
    "check_default_search_matches_longer_search",
    "check_empty_row_is_not_an_observation",
    "check_integer_weights_equal_repeated_rows",
    "check_units_order_and_names_change_no_cluster",
    "check_seed_determines_result_for_any_n_jobs",
    "check_known_labels_are_kept",
}


@pytest.mark.parametrize("check", [c for c in CHECKS if c.__name__ not in REFITTING_CHECKS], ids=attrgetter("__name__"))
@pytest.mark.parametrize("name", CASES)
def test_family_conforms(name, check):
    check(CASES[name])


@pytest.mark.parametrize("check", [c for c in CHECKS if c.__name__ in REFITTING_CHECKS], ids=attrgetter("__name__"))
@pytest.mark.parametrize("name", mark_slow(CASES))
def test_family_conforms_when_refitted(name, check):
    check(CASES[name])


@pytest.mark.parametrize("name", CASES)
def test_pickled_fit_is_restored(name):
    fit, data = CASES[name].default_fit, CASES[name].create_data()
    restored = pickle.loads(pickle.dumps(fit))
    assert restored.summary() == fit.summary()
    assert restored.params.identical(fit.params)
    assert_allclose(restored.logp(data), fit.logp(data), rtol=0)


def test_every_builtin_family_is_exported():
    families = [family for family in get_families().values() if family.__module__.startswith("mixzoo.")]
    assert len(families) > 20
    assert [family for family in families if getattr(mz, family.__name__, None) is not family] == []


@pytest.mark.parametrize(("name", "count"), CLUSTER_PARAM_COUNTS.items())
def test_parameter_count_matches_definition(name, count):
    assert CASES[name].default_fit.n_params == 2 * count + 1


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
def test_criteria_match_scikit_learn(covariance):
    data = CASES["Gaussian"].create_data(has_missing=False).to_numpy()
    expected = GaussianMixture(2, covariance_type=covariance, tol=1e-10, reg_covar=0, random_state=0).fit(data)
    fit = mz.fit(mz.Mixture(mz.Gaussian(covariance), 2), data, random_state=0)
    assert_allclose([fit.bic, fit.aic], [expected.bic(data), expected.aic(data)], atol=1e-3)
    expected_icl = expected.bic(data) - 2 * np.log(expected.predict_proba(data).max(axis=1)).sum()
    assert_allclose(fit.icl, expected_icl, atol=1e-2)
