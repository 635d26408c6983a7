"""The rules that every family obeys, for growth mixtures. A row of the shared suite is a unit of a long table here."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixzoo as mz
from mixzoo.datasets.tables.units import Units, expand_units
from mixzoo.testing import CHECKS, Case, checks
from tests.growth_data import simulate_visits

# These change single cells, so test_growth.py and the test below have their versions for long tables.
CELL_CHECKS = (checks.check_missing_value_is_marginalized, checks.check_imputation_changes_only_missing_values)


def simulate_units(labels, rng):
    return Units(simulate_visits(labels, rng), "id").to_table()


def mask_responses(units, rng):
    visits = expand_units(units["id"])[0]
    is_missing = (rng.random(len(visits)) < 0.1) | (visits["id"] == 0)
    return Units(visits.assign(y=visits["y"].mask(is_missing)), "id").to_table()


def change_scales(units):
    visits = expand_units(units["id"])[0].sort_values(["id", "t"], ascending=[True, False])
    return visits.assign(y=1e6 - 1e3 * visits["y"], t=2000 + visits["t"] / 12, z=1e-4 * visits["z"]).iloc[:, ::-1]


@pytest.fixture(scope="module", params=[False, True], ids=["common", "separate"])
def case(request):
    family = mz.Regression("y ~ t", shared="~ z + x", group="id", random="~ 1 + t", separate_variances=request.param)
    return Case(family, simulate_units, mask=mask_responses, reexpress=change_scales)


@pytest.mark.parametrize("check", [c for c in CHECKS if c not in CELL_CHECKS], ids=lambda check: check.__name__)
def test_rule_holds(case, check):
    check(case)


def test_imputation_changes_only_missing_values(case):
    visits = expand_units(case.create_data()["id"])[0].sample(frac=1, random_state=0)
    imputed = case.default_fit.impute(visits)
    assert imputed["y"].notna().all()
    pd.testing.assert_frame_equal(imputed.assign(y=imputed["y"].mask(visits["y"].isna())), visits)


def test_repeated_units_with_new_identifiers_equal_weights(case):
    visits = simulate_visits(np.arange(60) % 2, np.random.default_rng(0))
    weighted = case.fit_to(visits, sample_weight=1 + (visits["id"] < 20))
    repeated = case.fit_to(pd.concat([visits, visits.query("id < 20").eval("id = id + 100")]))
    assert_allclose([weighted.loglik, weighted.bic], [repeated.loglik, repeated.bic], atol=1e-4)
