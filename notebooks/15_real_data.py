# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#     notebook_metadata_filter: phenokin,-jupytext.text_representation.jupytext_version
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
#   phenokin:
#     needs: public data
#     paper:
#       n_phenotypes: 50
#       n_starts: 10
#       n_repeats: 10
#       n_splits: 10
# ---

# %% [markdown]
# # Phenotypes of real prescriptions
#
# The simulation follows Limestone's own model, so it cannot expose the method's weaknesses. **Which
# findings of {cite:t}`ho2014` hold on independent, real data?** This chapter judges them on two
# public surveys of people in the United States, whatever data the rest of the book runs on. Both
# ask what each prescription drug was taken for, which is the link that Limestone needs.
#
# The National Health and Nutrition Examination Survey (NHANES, 2013 to March 2020) is the work of
# the CDC's National Center for Health Statistics (NCHS). The Medical Expenditure Panel Survey
# (MEPS, 2018) is that of the Agency for Healthcare Research and Quality (AHRQ). Only aggregates
# appear here, and the conclusions are ours, not the agencies'. [One
# command](../book/public-data.md) fetches both and runs this chapter.

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
n_phenotypes = 30
n_starts = 4
n_repeats = 3
n_splits = 5
max_iter = 150

# %% tags=["hide-cell"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import phenokin as pk
from phenokin.phenotyping import evaluation
from phenokin.phenotyping.perturbation import permute_tensor, perturb_tensor
from phenokin.records.terminology.code_sets import HEART_FAILURE_CODES
from phenokin.report.browser import show_browser
from phenokin.report.intervals import compute_split_intervals, format_intervals, plot_intervals
from phenokin.report.verdicts import limestone_measures as measures
from phenokin.report.verdicts.limestone import AUC_TEST_SHARE
from phenokin.report.verdicts.limestone_measures import (
    DEFAULT_FEATURES,
    PAPER_FEATURES,
    TOTALS_FEATURES,
)
from phenokin.runs.chapter import Chapter
from phenokin.runs.verdicts import Evidence, format_verb_phrase, show_verdicts

run = Chapter("real_data", globals())
nhanes, meps = run.load_public_inputs("nhanes"), run.load_public_inputs("meps-2018")

# %% [markdown]
# ## Two cohorts
#
# The label is heart failure, as in the paper. NHANES asked adults whether they had ever been told
# that they have it. In MEPS it is a reported condition, I50. Prescriptions for heart failure itself
# are removed. Both tensors are people by three-character ICD-10 codes by drug classes, and hold
# only people with a prescription.

# %%
patient_ids = pd.Index(meps.records.medications["patient_id"].astype(str).unique())
conditions = meps.records.diagnoses
case_ids = conditions.loc[conditions["code"] == "I50", "patient_id"]
meps_cohort = pk.Cohort(
    labels=pd.Series(patient_ids.isin(case_ids).astype(int), patient_ids),
    index_dates=pd.Series(pd.NaT, patient_ids),  # Whole records.
    codes=HEART_FAILURE_CODES,
)
meps_settings = {"group_diagnoses": "category", "group_drugs": "class", "pairing": "linked"}
cohorts = {"NHANES": nhanes.case_control, "MEPS 2018": meps_cohort}
tensors = {
    "NHANES": nhanes.cohort_tensor,
    "MEPS 2018": pk.count_tensor(meps.records, meps_cohort, **meps_settings),
}

# %% tags=["hide-input"]
CREDITS = {"NHANES": "Data: CDC/NCHS, NHANES.", "MEPS 2018": "Data: AHRQ, MEPS."}
SOURCES = {"NHANES": "nhanes", "MEPS 2018": "meps-2018"}
sizes = pd.DataFrame(
    [(*x.shape, cohorts[name].labels.sum(), f"{x.nnz:,}") for name, x in tensors.items()],
    pd.Index(tensors, name="survey"),
    ["people", "diagnoses", "drug classes", "heart failure", "non-zero cells"],
)
run.table(sizes, "The two tensors.", counts=["people", "heart failure"])
has_own_links = meps.records.layout == "MEPS"
run.glue(
    rank=n_phenotypes,
    meps_links="This run read AHRQ's own files, whose links are exact and which count every fill."
    if has_own_links
    else "This run read a copy of MEPS whose links from drugs to conditions were reconstructed, "
    "with an unmeasured error rate, for the people who account for 71% of fills. They are not a "
    "random sample.",
)

# %% [markdown]
# {glue:text}`meps_links`
#
# ## The phenotypes
#
# These are {glue:text}`rank` phenotypes of each survey, from the library's defaults. No clinician
# has reviewed them.


# %%
def fit_limestone(tensor, solver, repeat=0, **settings):
    model = pk.Limestone(n_phenotypes, solver=solver, random_state=seed + repeat, **settings)
    return run.fit(model, tensor)


models = {name: fit_limestone(tensor, "search") for name, tensor in tensors.items()}

# %% tags=["hide-input"]
for name, model in models.items():
    summary = model.summary_
    caption = (
        f"{name}. Of the {summary['pairings'].sum()} listed pairings of a diagnosis with a drug "
        f"class, {summary['absent_pairings'].sum()} occur in nobody. {CREDITS[name]}"
    )
    anchor = f"{SOURCES[name]}-phenotypes"
    show_browser(model, tensors[name], run.mask, caption=caption, anchor=anchor)

# %% [markdown]
# ## Predicting heart failure
#
# This is the experiment of the [AUC chapter](06_auc.ipynb), with the same rivals and
# [intervals](06_auc.ipynb#intervals-for-a-mean-over-splits), and again with permuted labels.


# %%
def score_splits(tensor, labels):
    """Return the AUCs of splits by methods, for the labels and for a permutation of them."""
    permuted_labels, rows = np.random.default_rng(seed).permutation(labels), []
    for split in evaluation.split_cohort(labels, None, n_splits, AUC_TEST_SHARE, seed):
        features = evaluation.compute_matrix_features(tensor, split[0], n_phenotypes, seed)
        cp_apr, search = (fit_limestone(tensor[split[0]], name) for name in ("cp-apr", "search"))
        features[PAPER_FEATURES] = cp_apr.membership(tensor, thresholded=True)
        features["cp-apr, log counts"] = np.log1p(cp_apr.transform(tensor))
        features[DEFAULT_FEATURES] = np.log1p(search.transform(tensor))
        features[TOTALS_FEATURES] = measures.compute_features_with_totals(search, tensor)
        rows.append(
            [evaluation.compute_aucs(features, tensor, y, split) for y in (labels, permuted_labels)]
        )
    return map(pd.DataFrame, zip(*rows, strict=True))


aucs, null_aucs = {}, {}
for name, tensor in tensors.items():
    aucs[name], null_aucs[name] = score_splits(tensor, cohorts[name].labels.to_numpy(int))

# %% tags=["hide-input"]
method_order = aucs["NHANES"].mean().sort_values(ascending=False).index
intervals = {
    name: compute_split_intervals(table[method_order], AUC_TEST_SHARE)
    for name, table in aucs.items()
}
figure, panels = plt.subplots(1, 2, figsize=(7.5, 3.6), sharey=True)
for axes, (name, table) in zip(panels, intervals.items(), strict=True):
    plot_intervals(table, axes).set(title=name, xlabel="AUC on the test half")
    axes.locator_params(axis="x", nbins=5)
run.figure(
    figure,
    f"Heart failure from {n_phenotypes} features, or from all codes (compare Limestone's Fig. 12). "
    f"The paper's method is “{PAPER_FEATURES}”, and our default “{DEFAULT_FEATURES}”.",
)
run.table(
    pd.DataFrame({name: format_intervals(table) for name, table in intervals.items()}),
    f"The same in numbers: means and 95% intervals over {n_splits} splits in half.",
    folded=True,
    anchor="auc-table",
)

# %% [markdown]
# ## The verdicts
#
# The other claims take the measures of the chapters on [phenotypes](02_phenotypes.ipynb),
# [convergence](03_convergence.ipynb), [stability](04_stability.ipynb) and
# [noise](05_perturbation.ipynb). Each is taken again with diagnoses and drugs permuted.


# %%
def measure_noise(model, tensor, repeat):
    """Return the lower similarity of refits under the two kinds of noise, on half the cells."""
    noisy_tensors = (
        perturb_tensor(tensor, 0.5, subtractive=subtractive, random_state=seed + repeat)
        for subtractive in (False, True)
    )
    refits = (fit_limestone(noisy, "cp-apr", repeat + 1) for noisy in noisy_tensors)
    return min(measures.measure_fit_similarity(model, refit) for refit in refits)


def measure_fits(tensor, start_count, repeat_count):
    """Return the claims' measures for the paper's solver, and for the search."""
    nmf = evaluation.compute_nmf_features(tensor, np.arange(len(tensor)), n_phenotypes, seed)
    starts = [fit_limestone(tensor, "cp-apr", n, max_iter=max_iter) for n in range(start_count)]
    by_start = pd.DataFrame(
        measures.measure_definitions(model, tensor, nmf.components)
        | measures.measure_convergence(model)
        | {"subtypes": measures.measure_subtypes(model)}
        for model in starts
    )
    paper = {
        **by_start,
        "density": measures.measure_density(tensor),
        "start_similarity": measures.measure_start_similarity(starts),
        "resampled_recurrence": measures.measure_recurrence(starts[0], tensor, repeat_count),
        "noise_similarity": pd.Series(
            measure_noise(starts[0], tensor, repeat) for repeat in range(repeat_count)
        ),
    }
    search = fit_limestone(tensor, "search")
    default = measures.measure_definitions(search, tensor, nmf.components)
    default["resampled_recurrence"] = measures.measure_recurrence(search, tensor, repeat_count)
    return paper, default


evidence = {}
for name, tensor in tensors.items():
    values = measure_fits(tensor, n_starts, n_repeats)
    null_values = measure_fits(permute_tensor(tensor, seed), max(n_starts // 2, 2), 1)
    evidence[name] = [
        Evidence(
            {**fit_values, **measures.measure_auc_leads(aucs[name], features)},
            {**fit_nulls, **measures.measure_auc_leads(null_aucs[name], features)},
        )
        for features, fit_values, fit_nulls in zip(
            [PAPER_FEATURES, DEFAULT_FEATURES], values, null_values, strict=True
        )
    ]

# %% tags=["hide-input"]
phrases = {}
for name, (paper_evidence, default_evidence) in evidence.items():
    for verdict in show_verdicts(
        run,
        paper_evidence,
        f"{name}: every claim, with 95% intervals over {n_starts} starts, {n_repeats} halves or "
        f"noisy copies, or {n_splits} splits. {CREDITS[name]}",
        default_evidence=default_evidence,
        dataset=name,
        anchor=f"{SOURCES[name]}-verdicts",
        folded=True,
        glue_prefix=None,
    ):
        key = "default_" * verdict.is_default + verdict.claim_key
        phrases.setdefault(key, {})[name] = format_verb_phrase(verdict)


def describe_verdicts(key):
    if len(set(phrases[key].values())) == 1:
        return f"{phrases[key]['NHANES']} on both surveys"
    return " and ".join(f"{phrase} on {name}" for name, phrase in phrases[key].items())


keys = ["longest_list", "thresholded_nmf", "start_similarity", "resampled_recurrence"]
keys += ["auc_raw_codes", "auc_order_count", "default_longest_list"]
keys += ["default_resampled_recurrence", "default_auc_raw_codes", "default_auc_code_nmf"]
run.glue(**{key: describe_verdicts(key) for key in keys})

# %% [markdown]
# For the paper's method, the claim that
#
# - no list has over 7 codes {glue:text}`longest_list`;
# - phenotypes are shorter than NMF thresholded alike {glue:text}`thresholded_nmf`;
# - random starts agree {glue:text}`start_similarity`;
# - most phenotypes recur in half the people {glue:text}`resampled_recurrence`;
# - they predict better than raw codes {glue:text}`auc_raw_codes`;
# - they predict better than a count of prescriptions {glue:text}`auc_order_count`.
#
# For the library's defaults, the claim that
#
# - no list has over 7 codes {glue:text}`default_longest_list`;
# - most phenotypes recur in half the people {glue:text}`default_resampled_recurrence`;
# - they predict better than raw codes {glue:text}`default_auc_raw_codes`;
# - they predict better than NMF of single codes {glue:text}`default_auc_code_nmf`.
#
# A finding that fails here is not refuted, for these are not the paper's kind of data.
#
# - The label is existing, self-reported disease, so the drugs may be a result of it. Our AUCs
#   cannot be set beside the paper's 0.72 for onset. MEPS has few cases, so its intervals are wide.
# - A count is of drugs taken in one month (NHANES) or one year (MEPS), not of orders over years.
# - We use neither survey's sampling weights, so no share here describes the United States.

# %% tags=["hide-cell"]
mean_auc = aucs["NHANES"].mean()
run.check("the raw codes' AUC", mean_auc[evaluation.RAW_CODES], expected=0.8435, within=0.004)
run.check("the phenotypes' AUC", mean_auc[DEFAULT_FEATURES], expected=0.831, within=0.01)
run.check("the paper's AUC", mean_auc[PAPER_FEATURES], expected=0.786, within=0.02)
if not has_own_links:
    meps_auc = aucs["MEPS 2018"][evaluation.RAW_CODES].mean()
    run.check("the raw codes' AUC on MEPS", meps_auc, expected=0.781, within=0.015)

results = pd.concat({SOURCES[name]: table for name, table in aucs.items()})
results = results.rename_axis(["source", "repeat"]).reset_index()
run.save(results.melt(["source", "repeat"], var_name="method").assign(measure="AUC"))
