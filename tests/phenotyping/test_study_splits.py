import numpy as np
import pandas as pd
import pytest

from phenokin.phenotyping.study_splits import UnsupportedSplitError, split_patients


def build_patients(seed, size=900):
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 1, np.nan], size, p=[0.6, 0.2, 0.2])
    clinics = pd.Series(rng.choice([*"abcdefg", None], size))
    dates = pd.Series(
        pd.Timestamp("2015-01-01") + pd.to_timedelta(rng.integers(99, size=size), "D")
    )
    return labels, clinics, dates


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["clinic", "period", "random"])
@pytest.mark.parametrize("set_size", [1, 3])
def test_split_separates_what_it_names(seed, kind, set_size):
    labels, clinics, dates = build_patients(seed)
    sets = np.arange(len(labels)) // set_size
    clinics, dates = (column[sets].reset_index(drop=True) for column in (clinics, dates))
    split = split_patients(
        labels,
        clinics=clinics,
        index_dates=dates,
        matched_sets=sets if set_size > 1 else None,
        test_set=kind,
        seed=seed,
    )
    tested = np.concatenate([test for _, test in split.folds])
    assert split.kind == kind
    assert len(set(tested)) == len(tested)
    for train, test in split.folds:
        assert not set(sets[train]) & set(sets[test])
        if kind == "clinic":
            assert clinics[[*train, *test]].notna().all()
            assert not set(clinics[train]) & set(clinics[test])
        if kind == "period":
            assert dates[train].max() < dates[test].min()


def test_automatic_split_prefers_clinic_then_period_and_says_why():
    labels, clinics, dates = build_patients(0)
    assert split_patients(labels, clinics=clinics, index_dates=dates).kind == "clinic"
    assert split_patients(labels, clinics=clinics.fillna("a").str[:0], index_dates=dates)[::2] == (
        "period",
        {"clinic": "too few patients are from known, different clinics"},
    )
    shifted = split_patients(labels, index_dates=dates + pd.DateOffset(years=120))
    assert shifted.kind == "random"
    assert "shifted" in shifted.rejections["period"]


def test_split_refuses_unsupported_kind_and_rare_outcome():
    labels, _, dates = build_patients(0)
    with pytest.raises(UnsupportedSplitError, match="name no clinic"):
        split_patients(labels, index_dates=dates, test_set="clinic")
    with pytest.raises(UnsupportedSplitError, match="too few outcomes"):
        split_patients((dates < "2015-02-01") * 1.0, index_dates=dates, test_set="period")
    with pytest.raises(UnsupportedSplitError, match="fewer than 30"):
        split_patients((np.arange(900) < 29) * 1.0)


def test_split_tests_everyone_in_small_cohort_and_one_fold_in_large():
    assert len(split_patients(np.arange(300) % 2 * 1.0).folds) == 3
    assert len(split_patients(np.arange(3000) % 2 * 1.0).folds) == 1
