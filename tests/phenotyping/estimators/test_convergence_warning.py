import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import phenokin as pk

pytestmark = pytest.mark.parametrize("solver", ["search", "cp-apr"])
COUNTS = np.random.default_rng(0).poisson(2.0, (30, 4, 5))


def test_fit_warns_at_max_iter(solver):
    with pytest.warns(ConvergenceWarning, match=f"{solver} stopped at max_iter=1 "):
        pk.Limestone(3, solver=solver, max_iter=1, random_state=0).fit(COUNTS)


@pytest.mark.filterwarnings("error")
def test_fit_does_not_warn_on_convergence_in_last_iteration(solver):
    model = pk.Limestone(1, solver=solver, random_state=0).fit(COUNTS)
    model.set_params(max_iter=model.n_iter_).fit(COUNTS)
    with pytest.warns(ConvergenceWarning):
        model.set_params(max_iter=model.n_iter_ - 1).fit(COUNTS)


@pytest.mark.filterwarnings("error")
def test_fit_does_not_warn_with_zero_tol(solver):
    assert pk.Limestone(3, solver=solver, max_iter=1, tol=0).fit(COUNTS).n_iter_ == 1
