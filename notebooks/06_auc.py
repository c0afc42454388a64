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
#     needs: labelled tensor
#     paper:
#       n_phenotypes: [10, 20, 30, 40, 50, 80, 120, 160]
#       n_splits: 10
# ---

# %% [markdown]
# # Do a few phenotypes predict as well as every code?
#
# A summary is of little use if it discards predictive information. {cite:t}`ho2014` predicted heart
# failure from 30 phenotypes better than from all 640 codes, with an AUC of 0.720 at 40. We repeat
# that, and add rivals that the paper did not try: a mere *count* of a patient's orders, a matrix
# factorisation of single codes, and boosted trees.

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
n_phenotypes = [10, 20, 30]
threshold = 0.05
n_splits = 5

# %% tags=["hide-cell"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns

import phenokin as pk
from phenokin.phenotyping import evaluation
from phenokin.report.intervals import compute_split_intervals, format_intervals, make_error_bar
from phenokin.report.verdicts import limestone_measures as measures
from phenokin.report.verdicts.limestone import AUC_TEST_SHARE
from phenokin.report.verdicts.limestone_measures import (
    DEFAULT_FEATURES,
    PAPER_FEATURES,
    TOTALS_FEATURES,
)
from phenokin.runs.chapter import Chapter
from phenokin.runs.verdicts import Evidence, show_verdicts

run = Chapter("auc", globals())

# %% [markdown]
# ## Projecting a new patient
#
# Hold the phenotypes fixed, as the columns of $\Pi$, and fit one row $b$ of expected counts to the
# patient's orders $x$. It is [the same update](03_convergence.ipynb) as before:
# $b \leftarrow b \ast \Pi^\top (x \oslash \Pi b)$. The paper then divides $b$ by its sum.

# %% tags=["nbval-check-output"]
Pi = np.array([[0.75, 0], [0.25, 0.5], [0, 0.5]])  # pairs x phenotypes
toy_model = pk.Limestone(2, solver="cp-apr", init=[np.diag([8, 4]), np.ones((1, 2)), Pi])
toy_model.fit((Pi * [8, 4]).T[:, None])

for x in np.array([3, 2, 1]), np.array([30, 20, 10]):
    b = np.ones(2)
    for _ in range(100):
        b = b * (Pi.T @ (x / (Pi @ b)))
    patient = x[None, None]
    counts, membership = toy_model.transform(patient)[0], toy_model.membership(patient)[0]
    print("by hand", b.round(1), " library", counts.round(1), " membership", membership.round(2))

# %% [markdown]
# The direct computation and the library agree. But look at the last column: a patient with ten
# times the orders has the same membership. Dividing by the sum discards the patient's total number
# of orders. So beside the paper's memberships, on thresholded factors, we try $\log(1 + b)$ on the
# full factors.
#
# ## Intervals for a mean over splits
#
# We split the cohort at random, several times. The usual interval treats the $J$ splits as
# independent, but they reuse the same people, so enough of them would make any gap look certain.
# {cite:t}`nadeau2003` add a term that more splits cannot remove:
#
# $$\bar x \pm t_{J-1}\, s \sqrt{\frac{1}{J} + \frac{n_\text{test}}{n - n_\text{test}}}.$$
#
# Here are a method's gains over another, on ten splits that each test half of a cohort.

# %% tags=["nbval-check-output"]
x = np.array([3, -1, 4, 1, 0, 2, 3, -1, 2, 2]) / 100
t, s, J = 2.262, x.std(ddof=1), len(x)
print(f"usual     {x.mean():.3f} ± {t * s * np.sqrt(1 / J):.3f}")
print(f"corrected {x.mean():.3f} ± {t * s * np.sqrt(1 / J + 1):.3f}")
print("library  ", format_intervals(compute_split_intervals(pd.DataFrame(x), test_share=0.5))[0])

# %% [markdown]
# The usual interval excludes zero, and the corrected one does not. Every interval over splits in
# this book is the corrected one, at 95%. Methods are compared by their difference within each
# split.
#
# ## The paper's experiment
#
# Split the patients in half, keeping each case on the same side as its matched controls. Everything
# is fitted on the training half alone: any inferred indications, the features, and the penalty of
# the L1 logistic regression. Every method gets $\log(1 + \text{count})$.
#
# The paper gives PCA and NMF a column for each diagnosis-drug *pair*. That is a handicap, since
# most pairs are rare. So we also factorise the columns of the raw baseline, each diagnosis and each
# drug, and take the logarithm of the result as we do of ours. The boosted trees get those columns
# too.
#
# At the rank nearest the paper's 30, we score everything again with the labels permuted.

# %%
tensor = run.inputs.cohort_tensor.with_coupled({})
labels = run.inputs.case_control.labels.to_numpy(int)
matched_sets = run.inputs.case_control.matched_sets
permuted_labels = np.random.default_rng(seed).permutation(labels)
splits = evaluation.split_cohort(labels, matched_sets, n_splits, AUC_TEST_SHARE, seed)
judged_rank = min(n_phenotypes, key=lambda rank: abs(rank - 30))


def fit_limestone(tensor, rank, solver):
    return run.fit(
        pk.Limestone(rank, solver=solver, threshold=threshold, random_state=seed), tensor
    )


def compute_features(tensor, train, rank):
    """Return each method's features for all patients. The search runs at the judged rank."""
    features = evaluation.compute_matrix_features(tensor, train, rank, seed)
    for solver in ["cp-apr", "search"] if rank == judged_rank else ["cp-apr"]:
        model = fit_limestone(tensor[train], rank, solver)
        features[f"{solver}, memberships"] = model.membership(tensor, thresholded=True)
        features[f"{solver}, log counts"] = np.log1p(model.transform(tensor))
        if solver == "search":
            features[TOTALS_FEATURES] = measures.compute_features_with_totals(model, tensor)
    return features


scores, null_scores = {}, {}
for repeat, split in enumerate(splits):
    split_tensor = tensor.refit_indications(split[0])
    for rank in n_phenotypes:
        features = compute_features(split_tensor, split[0], rank)
        if rank == judged_rank:
            scores[rank, repeat], null_scores[repeat] = (
                evaluation.compute_aucs(features, split_tensor, y, split, matched_sets)
                for y in (labels, permuted_labels)
            )
        else:
            scores[rank, repeat] = {
                method: evaluation.compute_held_out_auc(X, labels, *split, matched_sets)
                for method, X in features.items()
            }

# %% tags=["hide-input"]
all_aucs = pd.DataFrame(scores).T.rename_axis(["n_phenotypes", "repeat"]).sort_index()
aucs, null_aucs = all_aucs.loc[judged_rank].dropna(axis=1), pd.DataFrame(null_scores).T
results = all_aucs.reset_index().melt(all_aucs.index.names, var_name="method").dropna()
mean_auc = aucs.mean()

figure, axes = plt.subplots(figsize=(7, 4.4))
methods = [PAPER_FEATURES, "cp-apr, log counts"]
methods += [evaluation.PAIR_NMF, evaluation.PAIR_PCA, evaluation.CODE_NMF, DEFAULT_FEATURES]
style = {"hue": "method", "hue_order": methods, "errorbar": make_error_bar(AUC_TEST_SHARE)}
style |= {"dodge": 0.3, "native_scale": True, "markersize": 4, "linewidth": 1.2}
sns.pointplot(results, x="n_phenotypes", y="value", ax=axes, **style)
lines = {evaluation.BOOSTED_TREES: "-.", evaluation.RAW_CODES: "--", evaluation.ORDER_COUNT: ":"}
for method, linestyle in lines.items():
    axes.axhline(mean_auc[method], color="0.2", linestyle=linestyle, linewidth=1, label=method)
axes.set(xlabel="Phenotypes", ylabel="AUC on the test half", xticks=n_phenotypes)
axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=3, frameon=False)
run.figure(figure, "AUC by rank, with 95% intervals over the splits (Limestone's Fig. 12).")


def format_aucs(table):
    intervals = compute_split_intervals(table, AUC_TEST_SHARE).apply(run.mask.round_scores)
    return format_intervals(intervals, f".{run.mask.limit_decimals(3)}f")


auc_table = pd.DataFrame({"AUC": format_aucs(aucs), "permuted labels": format_aucs(null_aucs)})
run.table(
    auc_table.loc[mean_auc.sort_values(ascending=False).index].rename_axis("method"),
    f"Means and 95% intervals over {n_splits} splits, at rank {judged_rank}.",
    anchor="auc-table",
)
paper_evidence, default_evidence = (
    Evidence(*(measures.measure_auc_leads(table, features) for table in (aucs, null_aucs)))
    for features in (PAPER_FEATURES, DEFAULT_FEATURES)
)
verdicts = show_verdicts(
    run,
    paper_evidence,
    f"Differences within each split at rank {judged_rank}. The paper's method is CP-APR's "
    "memberships, and our default the search's log counts. The null is permuted labels.",
    default_evidence=default_evidence,
    anchor="verdicts",
)
run.glue(
    rank=judged_rank,
    n_splits=n_splits,
    raw_auc=mean_auc[evaluation.RAW_CODES],
    order_count_auc=mean_auc[evaluation.ORDER_COUNT],
    membership_auc=mean_auc[PAPER_FEATURES],
    cp_apr_log_count_auc=mean_auc["cp-apr, log counts"],
    log_count_auc=mean_auc[DEFAULT_FEATURES],
    totals_auc=mean_auc[TOTALS_FEATURES],
    code_nmf_auc=mean_auc[evaluation.CODE_NMF],
    tree_auc=mean_auc[evaluation.BOOSTED_TREES],
)

# %% [markdown]
# Over {glue:text}`n_splits` splits, raw codes score {glue:text}`raw_auc:.3f`. The number of orders
# alone scores {glue:text}`order_count_auc:.3f`: that, and not 0.5, is the floor. At rank
# {glue:text}`rank`, the paper's method scores {glue:text}`membership_auc:.3f`, and the same fits as
# log counts {glue:text}`cp_apr_log_count_auc:.3f`. The paper's claim that its phenotypes beat raw
# codes {glue:text}`auc_raw_codes_verdict`. Its tie with NMF {glue:text}`auc_nmf_verdict`, and its
# lead over PCA {glue:text}`auc_pca_verdict`.
#
# Our default scores {glue:text}`log_count_auc:.3f`, log NMF of single codes
# {glue:text}`code_nmf_auc:.3f`, and boosted trees {glue:text}`tree_auc:.3f`. The claim that our
# default beats that NMF {glue:text}`default_auc_code_nmf_verdict`, and the claim that it beats the
# trees {glue:text}`default_auc_trees_verdict`. Whatever the scores, only the tensor's features say
# which drug went with which diagnosis.
#
# The search lists only the heaviest phenotypes, and `transform` leaves out the orders of its
# background and its tail of rarer ones. Those can carry risk. With each patient's totals from
# `count_orders_by_part` as further features, it scores {glue:text}`totals_auc:.3f`.
#
# ## Does the Poisson loss matter?
#
# TensorLy fits the same non-negative CP model by least squares. It needs the tensor dense, so we
# keep each mode's 20 commonest codes, and give every method that smaller tensor.

# %%
small_rank = min(*n_phenotypes, 20)
small_scores = []
for train, test in splits:
    small_tensor = evaluation.select_frequent_codes(tensor.refit_indications(train), train, 20)
    poisson_model = fit_limestone(small_tensor[train], small_rank, "cp-apr")
    features = {
        "Poisson CP, log counts": np.log1p(poisson_model.transform(small_tensor)),
        "least-squares CP": evaluation.compute_least_squares_cp_features(
            small_tensor, train, small_rank, seed
        ),
        evaluation.ORDER_COUNT: evaluation.compute_order_totals(small_tensor),
    }
    small_scores.append(
        {
            method: evaluation.compute_held_out_auc(X, labels, train, test, matched_sets)
            for method, X in features.items()
        }
    )

# %% tags=["hide-input"]
small_aucs = pd.DataFrame(small_scores).rename_axis("repeat")
run.table(
    format_aucs(small_aucs).rename_axis("method").to_frame("AUC"),
    f"Means and 95% intervals at rank {small_rank}, on the commonest codes.",
)

# %% [markdown]
# Whatever the two losses score here, only the Poisson fit skips the empty cells, and so only it can
# take the whole tensor.
#
# On the simulation, risk was planted through the phenotypes, which favours any method that finds
# them. These scores show that the implementation works; they cannot confirm the paper's clinical
# figure. On a survey without dates, the label is existing disease, which is far easier to predict
# than onset.

# %% tags=["hide-cell"]
run.check("the raw codes' AUC", mean_auc[evaluation.RAW_CODES], expected=0.712, within=0.004)
run.check("the floor", mean_auc[evaluation.ORDER_COUNT], expected=0.6348, within=0.001)
run.check("the search's AUC", mean_auc[DEFAULT_FEATURES], expected=0.673, within=0.015)
run.check("the paper's AUC", mean_auc[PAPER_FEATURES], expected=0.662, within=0.02)
run.check("the AUC of permuted labels", null_aucs.mean(axis=None), expected=0.5, within=0.03)
tables = {"AUC with permuted labels": null_aucs, "AUC on the small tensor": small_aucs}
other_results = pd.concat(tables, names=["measure", "repeat"]).reset_index()
other_results = other_results.melt(["measure", "repeat"], var_name="method").dropna()
all_results = pd.concat([results.assign(measure="AUC"), other_results])
all_results.loc[all_results["method"].isin(lines), "n_phenotypes"] = np.nan
run.save(all_results.astype({"n_phenotypes": "Int64"}))
