import numpy as np
import pandas as pd
import pytest

from phenokin.errors import InputError
from phenokin.runs.cache import Cache
from phenokin.runs.datasets import create_inputs


@pytest.fixture
def load_inputs(tmp_path):
    """Return the inputs of 200 undated patients, 120 with diabetes and 100 labelled 1."""
    (tmp_path / "data").mkdir()
    index = np.arange(200)
    diagnoses = pd.DataFrame({"patient_id": index, "code": np.where(index < 120, "E11", "I10")})
    diagnoses.to_csv(tmp_path / "data" / "diagnoses.csv", index=False)
    patients = pd.DataFrame({"patient_id": index, "label": index % 2, "admitted": index % 3 // 2})
    patients.to_csv(tmp_path / "data" / "patients.csv", index=False)

    def load(study):
        (tmp_path / "study.yml").write_text(study)
        parameters = {"data": str(tmp_path / "data"), "study": tmp_path / "study.yml"}
        return create_inputs(parameters, Cache(tmp_path / "cache"))

    return load


@pytest.mark.parametrize(
    ("study", "builder", "patient_count"),
    [
        ("", "case_control", 200),
        ("describe_phenotypes: {outcomes: admitted}", "select_cohort", 200),
        ("select_cohort: {codes: E11}\ncase_control: {case_label: 1}", "select_cohort", 120),
    ],
)
def test_study_cohort_follows_the_study_file(load_inputs, study, builder, patient_count):
    inputs = load_inputs(study)
    assert inputs.study_cohort_builder.__name__ == builder
    assert len(inputs.study_tensor) == len(inputs.tensor) == patient_count


def test_study_with_misspelled_outcome_fails_before_any_chapter(load_inputs):
    with pytest.raises(InputError, match="admited"):
        load_inputs("describe_phenotypes: {outcomes: admited}").validate_supports_any_method()
