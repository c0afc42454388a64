import os
from pathlib import Path

import pytest
from hypothesis import settings

# Kernels and commands that tests start inherit this, as pyproject.toml's filters do not reach them.
os.environ["PYTHONWARNINGS"] = "error::FutureWarning,error::DeprecationWarning"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The directory of public data sets, which the project does not ship."""
    directory = os.environ.get("PHENOKIN_DATA")
    if not directory:
        pytest.skip("PHENOKIN_DATA does not name a directory of public data")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def get_public_data(public_data):
    """A function that returns one public data set's directory, or skips the test if absent."""

    def get_directory(name):
        if not (public_data / name).is_dir():
            pytest.skip(f"PHENOKIN_DATA has no directory {name}")
        return public_data / name

    return get_directory
