import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad_vec, simpson

from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.serialization import read_archive, write_archive
from mixzoo.datasets.bundled import load_canadian_weather, load_growth
from mixzoo.datasets.curves.curves import Curves
from mixzoo.models.families.functional.basis import BSplineBasis, FourierBasis
from mixzoo.models.families.functional.fpca import fpca
from mixzoo.models.families.functional.smoothing import Smoother

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "functional.json").read_text())
GRID = np.linspace(0, 1, 60)


def simulate_curves(n=40, missing_fraction=0.0, is_irregular=False):
    rng = np.random.default_rng(0)
    times = np.sort(rng.random((n, 60))) if is_irregular else GRID
    a, b = rng.normal(size=(2, n, 1))
    signal = np.dstack([a * np.sin(9 * times) + b, 50 * b * times**2 + 10 * a])
    values = signal + rng.normal(size=signal.shape) * [0.1, 2]
    values[rng.random(values.shape) < missing_fraction] = np.nan
    return Curves(values, times, channels=["u", "v"]), signal


def fit_smoother(curves, basis=None):
    return Smoother.fit(curves, np.ones(len(curves)), basis)


@pytest.mark.parametrize(("name", "basis"), [("bspline", BSplineBasis(6)), ("fourier", FourierBasis(5, period=1))])
def test_bases_and_fits_match_fda(name, basis):
    case = REFERENCE["small"][name]
    basis = basis.on(case["t"])
    for key, actual in [
        ("design", basis.evaluate(case["t"])),
        ("gram", basis.gram()),
        ("penalty_d2", basis.roughness()),
    ]:
        assert_allclose(actual, case[key], atol=1e-8)
    curves = Curves([case["y"]], case["t"])
    for key, penalty in [("coef_ls", 0), ("coef_lambda_1e_3_d2", 1e-3)]:
        smoother = fit_smoother(curves, basis.but(penalty=penalty))
        fitted = smoother.evaluate(smoother.compute_coordinates(curves))
        assert_allclose(fitted.ravel(), np.dot(case["design"], case[key]), atol=1e-8)


@pytest.mark.parametrize("basis", [BSplineBasis(7, 4, (2, 5)), FourierBasis(6, 4.3, (2, 5))])
@pytest.mark.parametrize("order", [0, 1, 2])
def test_integrals_and_derivatives_match_numerical_values(basis, order):
    exact = quad_vec(lambda t: np.outer(*2 * [basis.evaluate(t, order)]), 2, 5, points=[3, 4])[0]
    assert_allclose(basis.roughness(order), exact, atol=1e-9)
    finite_difference = (basis.evaluate(3.3 + 1e-6, order) - basis.evaluate(3.3 - 1e-6, order)) / 2e-6
    assert_allclose(basis.evaluate(3.3, order + 1), finite_difference, atol=1e-6)


def test_eigenvalues_match_fda():
    weather = Curves(load_canadian_weather().values[..., 0], np.arange(1, 366))
    for key, curves, basis in [("growth", load_growth(), BSplineBasis(20)), ("canada_temp", weather, FourierBasis(65))]:
        expected = REFERENCE["fpca"][key]
        assert_allclose(fpca(curves, len(expected), basis).eigenvalues, expected, rtol=1e-6)


@pytest.mark.parametrize("layout", [{}, {"missing_fraction": 0.2}, {"missing_fraction": 0.1, "is_irregular": True}])
def test_default_smoothing_recovers_signal_and_noise_in_any_unit(layout):
    curves, signal = simulate_curves(**layout)
    smoother = fit_smoother(curves)
    y = smoother.compute_coordinates(curves)
    assert_allclose(smoother.noise_variances, [0.01, 4], rtol=0.2)
    assert ((smoother.evaluate(y, curves.times) - signal).std(axis=(0, 1)) < [0.06, 1.2]).all()
    assert_allclose([y[:, span].var(axis=0).sum() for span in smoother.spans], 1)
    assert_allclose(smoother.compute_coordinates(curves[3:4]), y[3:4], atol=1e-10)
    other = Curves(curves.values * [1e6, 1e-6], curves.times * 3600 + 1e5)
    assert_allclose(fit_smoother(other).compute_coordinates(other), y, atol=1e-7)


@pytest.mark.parametrize("n", [30, 150, 600])
def test_integer_weights_equal_repeated_curves(n):
    curves, _ = simulate_curves(n, missing_fraction=0.05)
    weights = np.arange(n) % 5
    weighted, repeated = fpca(curves, 2, sample_weight=weights), fpca(curves[np.repeat(np.arange(n), weights)], 2)
    assert_allclose(weighted.smoother.noise_variances, repeated.smoother.noise_variances)
    assert_allclose(weighted.scores, repeated.transform(curves), atol=1e-9)


def test_gcv_penalty_reduces_smoothing_error():
    curves, signal = simulate_curves()
    smoothers = [fit_smoother(curves, BSplineBasis(30, penalty=penalty)) for penalty in (0, "gcv")]
    unpenalized_error, penalized_error = (
        (s.evaluate(s.compute_coordinates(curves)) - signal).std(axis=(0, 1)) for s in smoothers
    )
    assert (penalized_error < 0.75 * unpenalized_error).all()


@pytest.mark.parametrize("basis", [BSplineBasis(20), FourierBasis(15)])
def test_smoothing_is_stable_with_long_missing_intervals(basis):
    values = np.tile(5 + np.sin(6 * GRID) + np.random.default_rng(1).normal(0, 0.05, 60), (5, 1))
    values[1, 15:45] = values[2, 30:] = values[3, 1:] = values[4] = np.nan
    curves = Curves(values, GRID)
    smoother = fit_smoother(curves, basis)
    fitted = smoother.evaluate(smoother.compute_coordinates(curves))[..., 0]
    assert abs(fitted[:4] - 5).max() < 2
    assert np.nanmax(abs(fitted - values)) < 0.25
    assert abs(fitted[:4] - values[0]).max() < 0.4  # imputed from the other curves
    single_point_fit = smoother.evaluate(smoother.compute_coordinates(Curves([[7.0]], [(GRID[3] + GRID[4]) / 2])))
    assert_allclose(single_point_fit, 7)
    assert np.isnan(fitted[4]).all()


@pytest.mark.parametrize("n_points", [2, 3, 4, 5])
def test_linear_curves_are_reproduced_on_short_grids(n_points):
    curves = Curves(np.outer([1, 2, 4], np.arange(n_points)))
    smoother = fit_smoother(curves)
    assert_allclose(smoother.evaluate(smoother.compute_coordinates(curves)), curves.values, atol=1e-9)
    assert smoother.noise_variances[0] > 0


def test_eigenfunctions_are_orthonormal_and_reconstruct_curves():
    curves, _ = simulate_curves()
    result = fpca(curves, basis={"v": BSplineBasis(5), "u": FourierBasis(7, domain=(0, 1))})
    times = np.linspace(0, 1, 1001)
    eigenfunctions = result.functions(times)["eigenfunction"].values / result.smoother.scales
    assert_allclose(simpson(np.einsum("itc,jtc->ijt", eigenfunctions, eigenfunctions), x=times), np.eye(12), atol=1e-7)
    reconstructed = (result.mean + result.scores @ result.eigenfunctions).sel(channel="v").transpose("curve", "time")
    design = BSplineBasis(5).on(GRID).evaluate(GRID)
    assert_allclose(reconstructed, curves.values[..., 1] @ design @ np.linalg.pinv(design), atol=1e-8)
    assert_allclose(result.scores.var("curve"), result.eigenvalues)
    assert "40 curves of 'u', 'v'" in repr(result)
    swapped = Curves(curves.values[..., ::-1], GRID, channels=["v", "u"])
    for other in (swapped, Curves(curves.values, GRID)):
        assert_allclose(result.transform(other), result.scores, atol=1e-12)


def test_smoother_with_dates_round_trips_through_archive(tmp_path):
    days = pd.date_range("2020-01-01", periods=60)
    curves = Curves(simulate_curves()[0].values, days)
    result = fpca(curves, 2, [FourierBasis(5, pd.Timedelta(days=60)), BSplineBasis(6, domain=(days[0], days[-1]))])
    assert result.smoother.bases[0].period == 60
    assert_allclose(result.functions(days[3])["mean"], result.mean.sel(time=days[3:4]))
    write_archive(result.smoother, tmp_path / "smoother.nc")
    assert (
        read_archive(tmp_path / "smoother.nc").get_coordinate_key()
        == result.smoother.get_coordinate_key()
        != fit_smoother(curves).get_coordinate_key()
    )
    with pytest.raises(DataError, match="were dates"):
        result.transform(simulate_curves()[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: BSplineBasis(3), "at least 4"),
        (lambda c: BSplineBasis(5, penalty=-1), "penalty"),
        (lambda c: BSplineBasis(5, domain=(1, 0)), "domain"),
        (lambda c: FourierBasis(5, period=0), "period"),
        (lambda c: FourierBasis(5).gram(), "no domain"),
        (lambda c: fpca(c, basis={"u": BSplineBasis(5)}), "Name each"),
        (lambda c: fpca(c, basis=FourierBasis(21, period=50)), "nearly linearly dependent"),
        (lambda c: fpca(c.values), "Curves are needed"),
        (lambda c: fpca(c, 99), "directions"),
        (lambda c: fpca(c, sample_weight=-np.ones(40)), "not a valid weight"),
        (lambda c: fpca(c).functions([1.5]), "1.5 is outside"),
        (lambda c: fpca(c.with_values(c.values * [1, 0])), "'v' is the same"),
        (lambda c: fpca(c.with_values(c.values * [1, np.nan])), "'v' has no observed value"),
    ],
)
def test_invalid_input_raises_descriptive_error(call, message):
    with pytest.raises(MixzooError, match=message):
        call(simulate_curves()[0])
