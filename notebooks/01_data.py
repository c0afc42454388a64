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
#     needs: records
#     stored_results:
#     - benchmarks/calibration
# ---

# %% [markdown]
# # The data
#
# A health record has no labels. It is a list of dated codes and drug orders, written for care and
# billing. Both papers predict a disease before its diagnosis, so they must first define two things:
# **who has the disease, and which part of the record came before it?** If the second is wrong, a
# model predicts the diagnosis from its treatment.
#
# This chapter follows the records to the two inputs that the rest of the book uses: a tensor of
# drug orders for Limestone {cite:p}`ho2014`, and sequences of visits for the similarity networks
# {cite:p}`suo2018`.

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"

# %% tags=["hide-cell"]
from dataclasses import replace
from textwrap import shorten

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupShuffleSplit, cross_val_score

import phenokin as pk
from phenokin.records import EmptyCohortError
from phenokin.records.cohorts.base import PAPER_DESIGN
from phenokin.report import cohorts
from phenokin.report.baseline import format_baseline
from phenokin.runs.chapter import Chapter

run = Chapter("data", globals())
inputs, records, mask = run.inputs, run.inputs.records, run.mask
run.glue(source=inputs.description, n_patients=mask.count(records.n_patients))

# %% [markdown]
# ## What was read
#
# This edition runs on {glue:text}`source`, with {glue:text}`n_patients` patients. Whatever its
# layout, a source becomes the same few tables, and every row is either kept or counted as left out.

# %% tags=["hide-input"]
summary = records.summary().rename(columns={"rows_read": "rows read", "rows_kept": "rows kept"})
run.table(summary, "The tables that were read.", counts=["rows read", "rows kept"])
if len(records.left_out):
    run.table(records.left_out, "Rows that were left out, and why.", counts=["rows"])
else:
    run.show_note("No row was left out.")
if mask.active:
    run.show_note("Counts of patients and rows are rounded to five, and hidden from 1 to 10.")

# %% [markdown]
# A code with no name is shown as itself. A code with no group keeps its own index on the tensor's
# axis, so low coverage means longer axes and phenotypes that are harder to read.

# %% tags=["hide-input"]
settings = inputs.study["count_tensor"]
coverage = records.coverage(
    **{name: value for name, value in settings.items() if name.startswith("group_")}
)
reportable = coverage[mask.enough(coverage["patients"])]
run.table(
    reportable[["system", "patients", "rows"]].assign(
        **{
            "distinct codes": reportable["codes"].map("{:,}".format),
            "with a name": (reportable["named"] / reportable["codes"]).map("{:.0%}".format),
            "with a group": (reportable["grouped"] / reportable["codes"]).map("{:.0%}".format),
        }
    ),
    "Code coverage, as shares of the distinct codes. Linked orders count as diagnoses too.",
    counts=["patients", "rows"],
)
if len(reportable) < len(coverage):
    run.show_note("A code system that too few patients have is not shown.")
for note in records.notes:
    run.show_note(note)

# %% [markdown]
# ## A system whose truth is known
#
# Neither paper's data is public, and real records cannot say whether a phenotype is right. So the
# book includes a [simulated health system](../book/simulator.md) with planted phenotypes: patterns
# of diagnoses and the drugs ordered for them. They are model-written to read like medicine, and are
# not clinically validated. Every example about one patient comes from it, in every edition.

# %% tags=["hide-input"]
simulation = run.simulation
truth = simulation.truth
planted = truth["phenotypes"].groupby(["phenotype", "mode"])["code"].agg("; ".join).unstack()
planted["patients"] = truth["memberships"]["phenotype"].value_counts() / len(truth["outcomes"])
planted["patients"] = planted["patients"].map("{:.0%}".format)
planted["odds of heart failure"] = np.exp(truth["risks"].set_index("phenotype")["log_odds"])
examples = [
    "Mild hypertension",
    "Moderate hypertension",
    "Severe hypertension",
    "Atrial fibrillation",
    "Type 2 diabetes on tablets",
    "Stable COPD",
]
run.table(
    planted.loc[examples].rename_axis(columns=None).reset_index(),
    f"Six of the {len(planted)} planted phenotypes. The last column is the factor by which each "
    "multiplies a simulated patient's odds of heart failure.",
    decimals=1,
    unmasked=True,
)

# %% [markdown]
# Phenotypes share diagnoses and drugs, so no single code identifies one. Here is one simulated
# patient, up to the first code for diabetes. That day is the *index date*.


# %% tags=["hide-cell"]
def plot_record(events, index_date, axes):
    """Plot one simulated patient's diagnoses; `events` has the columns date, name and source."""
    events = events.sort_values("date", kind="stable")
    short_names = {name: shorten(name, 58, placeholder="…") for name in events["name"]}
    rows = events["name"].map({name: row for row, name in enumerate(short_names)})
    row_count = len(short_names)
    axes.vlines(events["date"].unique(), -1, row_count, color="0.88", linewidth=0.6, zorder=0)
    axes.axvline(index_date, color="black", linestyle="--", linewidth=1, label="index date")
    sns.scatterplot(events, x="date", y=rows, hue="source", style="source", s=42, ax=axes)
    axes.set_yticks(range(row_count), list(short_names.values()))
    axes.set(xlabel="Date (a grey line is a visit)", ylabel="Diagnosis", ylim=(row_count, -1))
    locator = AutoDateLocator(minticks=3, maxticks=8)
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    axes.grid(False, axis="x")
    sns.move_legend(
        axes, "lower center", bbox_to_anchor=(0.5, 1), ncols=2, title=None, frameon=False
    )


# %% tags=["hide-input"]
outcomes, episodes = truth["outcomes"].set_index("patient_id"), truth["episodes"]
signs = truth["signs"].query("disease == 'diabetes' and kind == 'count'")["name"]
histories = simulation.visits
code_names = simulation.records.codes.set_index("code")["name"]

# The first patient with a short history that holds one ordered episode and two early signs.
patient_ids = histories.patient_ids
n_signs = histories.counts() @ histories.vocabulary.isin(signs).to_numpy()
is_suitable = (
    (simulation.disease_cohort.labels == "diabetes")
    & (episodes["patient_id"].value_counts()[patient_ids] == 3)
    & (n_signs >= 2)
)
patient_id = patient_ids[np.argmin(np.where(is_suitable, abs(histories.n_visits - 10), np.inf))]
onset = outcomes.loc[patient_id, "onset"]

events = simulation.records.diagnoses.query("patient_id == @patient_id and date <= @onset")
events = events.assign(name=events["code"].map(code_names), source="other diagnosis")
events.loc[events["name"].isin(signs), "source"] = "early sign"
episode_events = episodes.query("patient_id == @patient_id")
episode_events = pd.MultiIndex.from_arrays(
    [episode_events["date"], episode_events["code"].str.replace(".", "")]
)
events.loc[events.set_index(["date", "code"]).index.isin(episode_events), "source"] = "ordered sign"

figure, axes = plt.subplots(figsize=(8, 1.3 + 0.2 * events["name"].nunique()))
plot_record(events, onset, axes)
run.figure(figure, "One simulated patient's record (the similarity paper's Fig. 1).")

# %% [markdown]
# Visits come in bursts, and most codes have nothing to do with diabetes. Two kinds of predictive
# signal are planted among them. *Early signs* are more common before one disease than before
# another, so counting codes finds them. *Ordered signs* are equally common before diabetes, obesity
# and COPD, and only the order of their three visits differs:

# %% tags=["hide-input"]
ordered_signs = truth["signs"].query("kind == 'order'")
pattern = episodes.query("patient_id == @patient_id")["pattern"].iloc[0]
ordered_signs = ordered_signs[ordered_signs["pattern"] == pattern]
ordered_signs = ordered_signs.pivot(index="disease", columns="step", values="name")
run.table(
    ordered_signs.set_axis(["first visit", "next visit", "the visit after"], axis=1).reset_index(),
    "One of the planted patterns. No count of codes can tell its three rows apart.",
)

# %% [markdown]
# ## Who is a case?
#
# One code proves little: it may record a suspicion. Limestone calls a patient a case who has a
# heart-failure code (ICD-9 428) on two outpatient dates, or on one with two orders linked to it.
# The first code sets the index date $t$. Features come from the window $t - 730 \le d < t$, in
# days. Take three patients:

# %%
toy = pd.DataFrame(
    [
        ("Ann", "2010-05-01", "401.9", "lisinopril"),  # more than two years before
        ("Ann", "2012-03-01", "401.9", "lisinopril"),
        ("Ann", "2013-01-15", "428.0", "carvedilol"),  # the index date
        ("Ann", "2013-01-15", "782.3", "furosemide"),
        ("Ann", "2013-04-01", "428.0", "carvedilol"),
        ("Bo", "2012-06-01", "428.0", "furosemide"),  # one code, one order
        ("Cy", "2010-09-01", "272.4", "simvastatin"),
        ("Cy", "2012-08-01", "272.4", "simvastatin"),
        ("Cy", "2014-02-01", "272.4", "simvastatin"),
    ],
    columns=["patient", "date", "code", "drug"],
).astype({"date": "datetime64[s]"})

# %% [markdown]
# The rule and the window take a few lines. Ann is the one case. Bo is neither a case nor a safe
# control. Cy, like Ann, has been under observation for over a year on her index date, so he is her
# control and is assigned that date.

# %% tags=["nbval-check-output"]
qualifying_dates = toy[toy["code"].str.startswith("428")].groupby("patient")["date"]
t = qualifying_dates.min()[qualifying_dates.nunique() >= 2]["Ann"]
days_before = (t - toy["date"]).dt.days
window = toy[days_before.between(1, 730) & (toy["patient"] != "Bo")]
print(window.to_string(index=False))

# %% [markdown]
# Ann's furosemide for edema is excluded, although it is not linked to heart failure: it was ordered
# on the index date. The library gives the same two orders.

# %% tags=["nbval-check-output"]
rows = toy.rename(columns={"patient": "patient_id"})
toy_records = pk.Records(rows.drop(columns="drug"), rows.rename(columns={"code": "diagnosis"}))
toy_cohort = pk.case_control(toy_records, ["428"])
cells = pk.count_tensor(toy_records, toy_cohort, group_diagnoses=None, group_drugs=None).to_frame()
assert sorted(cells["medication"]) == sorted(window["drug"])
print(cells.sort_values("patient_id").to_string(index=False))

# %% [markdown]
# ### Why the window matters
#
# The outcome's own codes never reach the features, so does the window's end matter? We move it past
# the index date on the simulation, and train a logistic regression to identify the cases.


# %%
def score_cohort(records, cohort):
    """Return the AUC of five 50/50 splits, each of which keeps matched sets whole."""
    orders = pk.count_tensor(records, cohort)
    X = sparse.hstack([orders.marginal(mode) for mode in orders.axes], format="csr").log1p()
    splits = GroupShuffleSplit(5, test_size=0.5, random_state=seed)
    options = {"groups": cohort.matched_sets, "cv": splits, "scoring": "roc_auc"}
    return cross_val_score(LogisticRegression(alpha=20), X, cohort.labels, **options)


matched_cohort, scores = simulation.case_control, {}
for days_late in [0, 1, 90, 365]:
    shifted_cohort = replace(
        matched_cohort, index_dates=matched_cohort.index_dates + pd.Timedelta(days=days_late)
    )
    scores[days_late] = score_cohort(simulation.records, shifted_cohort)
auc = pd.DataFrame(scores).agg(["mean", "std"]).T

# %% tags=["hide-input"]
run.table(
    auc.set_axis(["AUC", "standard deviation"], axis=1).rename_axis("days too late").reset_index(),
    "Heart-failure AUC on the simulation when the window ends too late, over five 50/50 splits.",
    unmasked=True,
)
run.glue_unmasked(
    correct_window_auc=auc.loc[0, "mean"],
    one_day_auc=auc.loc[1, "mean"],
    one_year_auc=auc.loc[365, "mean"],
)

# %% [markdown]
# With the right window the AUC is {glue:text}`correct_window_auc:.2f`. One extra day makes it
# {glue:text}`one_day_auc:.2f`, and a year {glue:text}`one_year_auc:.2f`, although no heart-failure
# code is a feature. The model has learnt that patients who were just diagnosed get diuretics for
# their swelling and breathlessness. So nothing on or after the index date reaches a feature
# anywhere in this book.
#
# ### A negative control
#
# The choice of patients can leak the label too. In real records people enrol late and leave early,
# and many have a disease from their first visit. Such a case has an empty window, while a control
# is chosen for having earlier records. To see the effect, we simulate that kind of observation and
# assign an artificial outcome code to random patients. Nothing predicts it, so a sound design must
# score 0.5.

# %%
incomplete_records = run.make_simulation(incomplete_observation=True).records
rng = np.random.default_rng(seed)
dates = incomplete_records.diagnoses.drop_duplicates(["patient_id", "date"])
observation_spans = (
    dates.groupby("patient_id")["date"].agg(["min", "max"]).sample(frac=0.3, random_state=rng)
)
# A third of the onsets precede the first visit. Every visit after an onset gets the code.
durations = observation_spans["max"] - observation_spans["min"]
onsets = observation_spans["min"] + durations * rng.uniform(-0.5, 1, len(durations))
outcome_visits = dates[dates["date"] >= dates["patient_id"].map(onsets)]
diagnoses = pd.concat(
    [incomplete_records.diagnoses, outcome_visits.assign(code="invented", system="local")]
)
random_records = pk.Records(diagnoses, incomplete_records.medications, incomplete_records.patients)

designs = {}
for design, arguments in {"the paper's": PAPER_DESIGN, "the default": {}}.items():
    cohort = pk.case_control(random_records, ["invented"], **arguments)
    empty_share = pk.describe_cohort(random_records, cohort).loc["empty_window", "share"]
    heart_failure_cohort = pk.case_control(simulation.records, **arguments)
    designs[design] = {
        "empty windows, cases": empty_share[1],
        "empty windows, controls": empty_share[0],
        "AUC, chance outcome": score_cohort(random_records, cohort).mean(),
        "AUC, heart failure": score_cohort(simulation.records, heart_failure_cohort).mean(),
    }
designs = pd.DataFrame(designs)

# %% tags=["hide-input"]
run.table(
    designs,
    "Two cohort designs. The last row is the planted outcome, on the complete simulation.",
    decimals=2,
    unmasked=True,
)
random_auc = designs.loc["AUC, chance outcome"]
heart_failure_auc = designs.loc["AUC, heart failure"]
run.glue_unmasked(
    paper_random_auc=random_auc["the paper's"],
    default_random_auc=random_auc["the default"],
    paper_outcome_auc=heart_failure_auc["the paper's"],
    default_outcome_auc=heart_failure_auc["the default"],
)

# %% [markdown]
# The paper's design scores {glue:text}`paper_random_auc:.2f` on the random outcome. The default
# design scores {glue:text}`default_random_auc:.2f`. It requires a year of earlier observation from
# both cases and controls, and [matches](../book/cohorts.md#matching) them on age and amount of
# earlier care.
#
# Matching also removes true differences. Heart failure scores {glue:text}`paper_outcome_auc:.2f` in
# the paper's design, where cases are older and visit more often than their controls, and
# {glue:text}`default_outcome_auc:.2f` by default. To reproduce the papers, the chapters use their
# design on the built-in simulation. On your own records they use the default.
#
# ## Cases, controls and their tensor
#
# Back to {glue:text}`source`. The first table says who was left out, and the second compares those
# who remain. A standardized difference is the gap between the groups' means, in standard
# deviations. Under 0.1 counts as balanced; beyond it, a model can gain from that gap alone.


# %% tags=["hide-input"]
def show_attrition(attrition):
    attrition = attrition.rename(columns={"left_out": "left out"})
    run.table(attrition, "Who was left out at each step.", counts=["left out", "remaining"])


def show_cohort(cohort, build_cohort, group_names):
    if cohort is None:
        try:  # The error records the step at which the cohort became empty.
            build_cohort(records, **inputs.study[build_cohort.__name__])
        except EmptyCohortError as error:
            if len(error.attrition) > 1:
                show_attrition(error.attrition)
            run.show_note(f"This data has no such cohort. {error.reason}")
        return
    show_attrition(cohort.attrition)
    baseline = inputs.describe_cohort(build_cohort).rename(columns=group_names)
    # A small group's label could itself identify someone.
    if mask.enough(cohort.labels.value_counts()).all():
        run.show_note(cohort.description)
    else:
        run.show_note("A group is too small to show.")
    run.table(format_baseline(baseline, mask), "The baseline table: means ± standard deviations.")
    if cohort.washout_days:
        run.show_note(f"The {cohort.washout_days} days before the index date are left out too.")
    if cohort.unmatched:
        run.show_note(f"{len(cohort.unmatched)} of the study's codes match nothing in the records.")


show_cohort(inputs.case_control, pk.case_control, {1: "cases", 0: "controls"})

# %% [markdown]
# Each cell of the tensor counts one patient's orders of one drug class for one diagnosis group.
# That needs to know what a drug was for. Where an order does not say, it is split among the
# patient's diagnoses by [inferred indication](16_indications.ipynb). Records with no medications
# give a matrix of patients by diagnoses.

# %% tags=["hide-input"]
tensor = None
if not inputs.study["select_cohort"] and not inputs.get_unmet_requirement("labelled tensor"):
    tensor, population = inputs.cohort_tensor, "cases and controls"
elif not inputs.get_unmet_requirement("tensor"):
    tensor, population = inputs.tensor, inputs.phenotype_group

if tensor is None:
    run.show_note(f"This data gives no tensor. {inputs.get_unmet_requirement('tensor')}")
else:
    n_with_orders = np.count_nonzero(tensor.matrix.sum(axis=1))
    sizes = {
        "patients": (mask.count(len(tensor)), "31,815"),
        "patients with a count in it": (mask.count(n_with_orders), ""),
        "diagnoses on its axis": (f"{len(tensor.axes['diagnosis']):,}", "169"),
        "medications on its axis": (f"{len(tensor.axes.get('medication', [])):,}", "471"),
        "cells that are not zero": (
            f"{tensor.nnz / np.prod(tensor.shape, dtype=float):.3%}",
            "under 1%",
        ),
    }
    run.table(
        pd.DataFrame(sizes, index=["this run", "the paper"]).T,
        f"The tensor of {population} (Limestone's Section 4.1).",
    )
if tensor is not None and "medication" in tensor.axes:
    note = (
        f"Pairing used: {tensor.pairing}. Orders in the window that are excluded, routine or meet "
        f"no diagnosis, and so are in no cell: {mask.count(tensor.orders_left_out)}."
    )
    if tensor.orders_unexplained is not None:
        note += f" Of those, no diagnosis explains {mask.count(tensor.orders_unexplained)}."
    run.show_note(note)

# %% [markdown]
# ## Disease cohorts and their visits
#
# The similarity paper asks which of three diseases a patient will develop: diabetes, obesity or
# COPD. By its rules a patient needs three visits with the disease's codes within a year, and must
# have only one of the diseases. The visits before the first such code are the input.

# %% tags=["hide-input"]
show_cohort(inputs.disease_cohort, pk.disease_cohorts, {})

# %% [markdown]
# As in the paper, we then drop the codes that fewer than five patients or more than 90% of them
# have, and keep at most 150 visits. An *event* is one code at one visit.

# %% tags=["hide-input"]
visits = None
if reason := inputs.get_unmet_requirement("visits"):
    run.show_note(f"This data gives no visit sequences to learn from. {reason}")
else:
    labels = inputs.disease_cohort.labels
    visits = inputs.visits.recode(inputs.visits.frequent_codes()).last(150)
    cohort_summary = cohorts.summarize_cohorts(visits, labels)
    # A total beside its mean would reveal the exact count that the mask has rounded.
    hidden_columns = ["events"] if mask.active else []
    captions = [
        "The cohorts in this run (the similarity paper's Table 1).",
        "The paper's own Table 1, with its misprint of COPD's events a patient corrected.",
    ]
    masked_summary = cohort_summary.assign(patients=cohort_summary["patients"].map(mask.count))
    for table, caption in zip(
        [masked_summary, cohorts.PAPER_TABLE_1.sort_index()], captions, strict=True
    ):
        table = table.drop(columns=hidden_columns)
        integer_columns = table.select_dtypes("integer").map("{:,}".format)
        run.table(table.assign(**integer_columns).reset_index(), caption, decimals=1, unmasked=True)

# %% tags=["hide-input"]
if visits is not None:
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.2), width_ratios=[3, 2])
    cohorts.plot_history_lengths(visits, labels, mask, left)
    cohorts.plot_code_frequencies(visits, mask, right)
    run.figure(
        figure,
        "What Table 1's means hide: how long histories are, and how many patients have each code."
        + " Groups of 1 to 10 patients are not drawn." * mask.active,
    )

# %% [markdown]
# ## How close is the simulation to the papers?
#
# The quick profile simulates a quarter of the system. At full size, the papers' own rules give the
# figures below. Its difficulty was set once, with logistic regression alone and never with either
# paper's method, and then frozen.

# %% tags=["hide-input"]
calibration = run.read_stored_results("benchmarks/calibration").query("seed == 0 and cohort.isna()")
size_rows, score_rows = calibration.dropna(subset="paper"), calibration.dropna(subset="low")
run.table(
    pd.DataFrame(
        [
            (row.measure, f"{row.value:,.0f}", f"{row.paper:,.0f} in the paper")
            for row in size_rows.itertuples()
        ]
        + [
            (row.measure, f"{row.value:.3f}", f"{row.low} to {row.high}")
            for row in score_rows.itertuples()
        ],
        columns=["measure", "full-size simulation", "aim"],
    ),
    "Stored results of benchmarks/calibration.py.",
    unmasked=True,
)

# %% [markdown]
# ## What the data cannot show
#
# The simulation's sizes match because they were made to. Its phenotypes follow Limestone's model,
# and its ordered signs span three visits, which fit within a convolution filter. It suits both
# methods, so success on it does not show that they work on people. Real records have the opposite
# flaw: nobody knows their truth, and a first code marks when a disease was written down, which may
# be long after it began.

# %% tags=["hide-cell"]
run.check("the AUC in the right window", auc.loc[0, "mean"], expected=0.709, within=0.005)
run.check("the AUC a day late", auc.loc[1, "mean"], expected=0.753, within=0.005)
run.check("the default design on chance", random_auc["the default"], expected=0.5, within=0.03)
run.check("the paper's design on chance", random_auc["the paper's"], expected=0.644, within=0.01)
if tensor is not None and visits is not None:
    run.check("the number of cases and controls", len(tensor), expected=8_088, within=0)
    run.check("the number of orders", tensor.matrix.sum(), expected=154_718, within=0)
    run.check("the size of the disease cohorts", len(visits), expected=2_344, within=0)
    run.check("the number of events", len(visits.codes), expected=118_908, within=0)

result_rows = [
    ("simulation", "heart failure", f"AUC, window {days} days late", value)
    for days, value in auc["mean"].items()
]
result_rows += [
    ("simulation", f"{design} design", measure, value)
    for (measure, design), value in designs.stack().items()
]
if visits is not None:
    means = cohort_summary.filter(like="a patient").round(1).stack()
    result_rows += [(None, cohort, measure, value) for (cohort, measure), value in means.items()]
run.save(pd.DataFrame(result_rows, columns=["source", "cohort", "measure", "value"]))

for name, cohort in [
    ("case_control", inputs.case_control),
    ("disease_cohorts", inputs.disease_cohort),
]:
    if cohort is not None:
        table = pd.DataFrame({"label": cohort.labels, "index_date": cohort.index_dates})
        table["matched_set"] = cohort.matched_sets
        run.save_private_table(name, table.rename_axis("patient_id").reset_index())
