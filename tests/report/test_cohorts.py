import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from phenokin.report import cohorts
from phenokin.report.masking import Mask
from phenokin.similarity.sequences import to_visit_sequences

VISITS = st.lists(st.sampled_from("abcde"), min_size=1, unique=True)
PATIENTS = st.tuples(st.sampled_from(["gout", "asthma"]), st.lists(VISITS, min_size=1, max_size=4))


@given(st.lists(PATIENTS, min_size=1, max_size=8))
def test_summarize_cohorts_equals_naive_counts(patients):
    labels, histories = zip(*patients, strict=True)
    table = cohorts.summarize_cohorts(to_visit_sequences(histories), pd.Series(labels))
    assert list(table.index) == sorted(set(labels))
    for name, row in table.iterrows():
        members = [history for label, history in patients if label == name]
        events = [[code for visit in history for code in visit] for history in members]
        assert row.tolist() == pytest.approx(
            [
                len(members),
                len(set().union(*events)),
                sum(map(len, events)),
                np.mean([len(set(codes)) for codes in events]),
                np.mean([len(history) for history in members]),
                np.mean([len(codes) for codes in events]),
            ]
        )


def test_paper_table_1_transcription_is_consistent():
    table = cohorts.PAPER_TABLE_1
    assert table["patients"].sum() == 9528
    means = table["events"] / table["patients"]
    np.testing.assert_allclose(means, table["events a patient"], atol=0.005)


@pytest.mark.parametrize(("active", "expected_counts"), [(False, {22, 3}), (True, {20})])
def test_cohort_plots_omit_small_groups_when_masked(active, expected_counts):
    visits = to_visit_sequences([[["common"]]] * 22 + [[["rare"]] * 6] * 3)
    left, right = Figure().subplots(1, 2)
    cohorts.plot_history_lengths(visits, pd.Series(["gout"] * 25), Mask(active), left)
    cohorts.plot_code_frequencies(visits, Mask(active), right)
    assert {bar.get_height() for bar in left.patches} - {0} == expected_counts
    assert set(pd.Series(right.lines[0].get_ydata()).dropna()) == expected_counts
