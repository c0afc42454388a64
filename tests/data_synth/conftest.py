import pytest

import data_synth


@pytest.fixture(scope="package")
def system():
    """Two blocks of patients, the second one partial."""
    return data_synth.simulate(7_000, seed=1)


@pytest.fixture(scope="package")
def full_system():
    """The default simulation, which the book uses."""
    return data_synth.simulate()
