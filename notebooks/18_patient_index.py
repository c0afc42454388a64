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
#     - benchmarks/patient_index
#     - benchmarks/patient_index_speed
# ---

# %% [markdown]
# # Who is like this patient, and what happened to them?
#
# The networks of {cite:t}`suo2018` learn similarity from disease labels, and so from the few
# patients who have one. Yet every record already says what happened next. **Can we learn similarity
# from that alone, and do the neighbours then predict better than a model fitted to one outcome?**
#
# This chapter always uses the simulation, and stored results on a real survey. To look up your own
# patients, see the [manual](../book/patient-index.md): the answers are patient data.

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
max_epochs = 15
n_neighbors = 200

# %% tags=["hide-cell"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

import phenokin as pk
from phenokin.report.intervals import format_intervals
from phenokin.runs.chapter import Chapter
from phenokin.similarity.index.features import compute_features

run = Chapter("patient_index", globals())

# %% [markdown]
# ## Shared codes are not enough
#
# In this toy, thirst and blurred vision both come before diabetes, and a cough and a wheeze before
# asthma. Take four new patients with one symptom each. No two share a code, so by counts all are
# equally far apart.
#
# Instead, cut each record at a random day, and train a network to predict from the codes $x$ on one
# side which new codes are on the other. With $c$ for age, sex and the times between visits,
#
# $$z = \max(0,\; xW + cC + b), \qquad \text{logits} = zBO + b', \qquad
#   v = \frac{zP - \mu}{\lVert zP - \mu \rVert}.$$
#
# The projection $P$ takes the principal components of the logits. So two patients' vectors $v$ are
# close when the network expects the same of them.

# %% tags=["nbval-check-output"]
sequels = {
    "thirst": "diabetes",
    "blurred vision": "diabetes",
    "cough": "asthma",
    "wheeze": "asthma",
}
rows = [
    (f"p{number}", date, code)
    for number, symptom in enumerate(list(sequels) * 100)
    for date, code in [("2020-01-01", symptom), ("2020-06-01", sequels[symptom])]
]
toy = pd.DataFrame(rows, columns=["patient_id", "date", "code"])
toy_index = pk.PatientIndex(n_components=2, random_state=0).fit(pk.Records(toy))
queries = pk.Records(toy[:8:2].assign(patient_id=list(sequels)))

x, c = compute_features(toy_index.read_timelines(queries))
w = toy_index.weights_
z = np.maximum(0, x @ w["embedding"] + c @ w["context"] + w["embedding_bias"])
v = z @ w["projection"] - w["center"]
v /= np.linalg.norm(v, axis=1, keepdims=True)
print("The library agrees:", np.allclose(v, toy_index.transform(queries), atol=1e-5))
for symptom, order in zip(queries.patient_ids, cdist(v, v).argsort(axis=1), strict=True):
    print(f"Nearest to {symptom}: {queries.patient_ids[order[1]]}")

# %% [markdown]
# No label was needed. To get more from each record, the library also reads some backwards, and
# hides random codes of others. That last task needs no dates, so it serves undated records too.
#
# ## One patient
#
# We hold out a third of the simulated patients, and fit the index to the rest. Then we ask about
# the held-out patients as they were on 1 January 2011: does heart failure follow in three years?

# %%
records = run.simulation.records
is_held_out = np.random.default_rng(seed).random(records.n_patients) < 1 / 3
index = pk.PatientIndex(max_epochs=max_epochs, random_state=seed)
index.fit(records, exclude=records.patient_ids[is_held_out])

date = "2011-01-01"
question = {"outcome": "428", "horizon_days": 3 * 365, "neighbor_dates": date}
everyone = pk.cohort_at(records, date)
estimates = index.estimate_outcome(records, everyone, n_neighbors=n_neighbors, **question)

# %% [markdown]
# A neighbour's whole record would give the answer away: it holds the heart failure and its drugs.
# So each neighbour is compared by their events before the date. They must have been free of the
# outcome until then, and observed for the three years after.

# %% tags=["hide-input"]
left_out = pd.Series(estimates.attrs["left_out"], name="patients").rename_axis("left out")
run.table(
    left_out[left_out > 0].reset_index(),
    f"Of {len(index.patient_ids):,} indexed patients, those who cannot be neighbours.",
    unmasked=True,
)

# %% [markdown]
# Here is the held-out patient with the highest rate, and the five nearest of their neighbours.

# %%
patient = estimates["outcome_rate"][is_held_out].idxmax()
one_patient = pk.Cohort(everyone.labels[[patient]], everyone.index_dates[[patient]])
neighbors = index.find_neighbors(records, one_patient, n_neighbors=5, **question)
explanation = pk.why_alike(index, records, patient, neighbors, cohort=one_patient)

# %% tags=["hide-input"]
reasons = explanation.codes.query("whose == 'neighbour'").groupby("neighbour_id").head(3)
reasons = reasons.groupby("neighbour_id")["name"].agg("; ".join)
columns = {
    "rank": neighbors["rank"],
    "distance": neighbors["distance"],
    "heart failure followed": np.where(neighbors["neighbor_outcome"], "yes", "no"),
    "what in their record is most like the patient": neighbors["neighbor_id"].map(reasons),
}
run.table(pd.DataFrame(columns), "A simulated patient's neighbours.", decimals=2, unmasked=True)
rate_columns = ["outcome_rate", "rate_low", "rate_high", "overall_rate"]
run.glue_unmasked(k=n_neighbors, **estimates.loc[patient, rate_columns].astype(float))

# %% [markdown]
# Five neighbours are too few for a rate. Among the {glue:text}`k` nearest, heart failure
# followed in {glue:text}`outcome_rate:.0%` (95% interval {glue:text}`rate_low:.0%` to
# {glue:text}`rate_high:.0%`), against {glue:text}`overall_rate:.0%` overall. We chose this patient
# for that rate, so it proves nothing yet.
#
# ## Do the rates predict?
#
# We score every held-out patient who meets the neighbours' rules. A regression gets the network's
# own inputs and the labels, and is tuned by cross-validation. Permuted outcomes are the control.

# %%
dates = records.diagnoses.groupby("patient_id")["date"].agg(["min", "max"])
dates["onset"] = (
    records.diagnoses.query("code.str.startswith('428')").groupby("patient_id").date.min()
)
dates, last_date = dates.reindex(records.patient_ids), pd.Timestamp(date) + pd.Timedelta(days=1094)
is_eligible = (dates["min"] < date) & (dates["max"] >= last_date) & ~estimates["is_prevalent"]
train, test = (is_eligible & ~is_held_out).to_numpy(), (is_eligible & is_held_out).to_numpy()
y = (dates["onset"] <= last_date).to_numpy()
codes, context = compute_features(index.read_timelines(records, everyone))
X = sparse.hstack([codes, sparse.csr_array(context)], format="csr")
X.indices, X.indptr = sparse.safely_cast_index_arrays(X, np.int32)

regression = LogisticRegression(solver="newton-cg")
search = GridSearchCV(regression, {"alpha": [0.1, 0.3, 1, 3]}, scoring="roc_auc", cv=3)
scores = {
    "Index neighbours": estimates["outcome_rate"][test].to_numpy(),
    "Logistic regression": search.fit(X[train], y[train]).predict_proba(X[test])[:, 1],
}
vectors, rng = index.transform(records, everyone), np.random.default_rng(seed)
control = KNeighborsClassifier(n_neighbors).fit(vectors[train], rng.permutation(y[train]))
scores["Index, outcomes permuted"] = control.predict_proba(vectors[test])[:, 1]

# %% tags=["hide-input"]
aucs = pd.Series({name: roc_auc_score(y[test], values) for name, values in scores.items()})
resampled = [
    [roc_auc_score(y[test][rows], values[rows]) for values in scores.values()]
    for rows in rng.integers(test.sum(), size=(100, test.sum()))
]
low, high = np.quantile(resampled, [0.025, 0.975], axis=0)
intervals = pd.DataFrame({"mean": aucs, "low": low, "high": high})
run.table(
    format_intervals(intervals).to_frame("AUC"),
    "Heart failure in three years, in held-out simulated patients, with 95% bootstrap intervals.",
    unmasked=True,
)

calibration = pd.DataFrame({"rate": scores["Index neighbours"], "outcome": y[test]})
fifths = pd.qcut(calibration["rate"].rank(method="first"), 5, labels=False)
calibration["rate"] = calibration.groupby(fifths)["rate"].transform("mean")
figure, axes = plt.subplots(figsize=(4.5, 3.2))
axes.axline((0, 0), slope=1, color="0.6", linestyle="--")
line = {"errorbar": ("se", 1.96), "err_style": "bars", "marker": "o"}
sns.lineplot(calibration, x="rate", y="outcome", **line, ax=axes)
axes.set(xlim=0, ylim=0)
axes.set(xlabel="Rate among the neighbours", ylabel="Rate among the patients")
run.figure(figure, "Held-out patients in fifths of their neighbours' rate, with 95% intervals.")

# %% [markdown]
# On the dashed line, a neighbours' rate can be read as a risk. A rate is an average over patients
# who are only roughly alike, so expect it to understate the extremes.
#
# The simulation draws heart failure from a sum of effects, which suits a regression, and it has
# thousands of labelled patients for this one outcome. It cannot tell us how the index does where
# outcomes are many and each is rare.
#
# ## On real visits
#
# The [MEPS visits](../book/public-data.md) can. We take the people who were followed for a year and
# have three diagnoses before a cut-off day, and predict the 60 codes that most often first appear
# after it. Every method was tuned on validation patients, and then scored once on a held-out 30%.
# `python -m benchmarks.patient_index` repeats this.

# %% tags=["hide-input"]
stored = run.read_stored_results("benchmarks/patient_index")
stored["AUC"] = format_intervals(stored[["auc", "low", "high"]])
stored["lead"] = format_intervals(stored[["auc", "low", "high"]], "+.3f")
tables = dict(tuple(stored.groupby("table")))


def pivot_by_day(table, values):
    cells = table.pivot(index="method", columns="cut_off_day", values=values).fillna("not run")
    cells = cells.loc[table["method"].unique()].rename(columns="Day {:.0f}".format)
    return cells.rename_axis(index=None, columns=None)


run.table(
    pivot_by_day(tables["test"], "AUC"),
    "Mean AUC over 60 new diagnoses, by cut-off day, with 95% intervals over the test patients. "
    "The untrained index and the permuted outcomes are controls.",
    unmasked=True,
    anchor="meps-new-diagnoses",
)
run.table(
    pivot_by_day(tables["lead"], "lead").rename("Index, less the {}".format),
    "Paired differences. Each rival is the one that did best on the validation patients.",
    unmasked=True,
    anchor="meps-index-lead",
)
leads = tables["lead"].query("cut_off_day == 270").set_index("method")["lead"]
run.glue_unmasked(
    model_lead=leads["best regression or trees"],
    neighbor_lead=leads["best plain neighbours"],
    pooled_lead=leads["pooled regression"],
)

# %% [markdown]
# At day 270, the index's neighbours differ from the best model fitted to each outcome by
# {glue:text}`model_lead`, and from the best neighbours without learning by
# {glue:text}`neighbor_lead`. The index also trains on people with short records, whom those rivals
# cannot use. The *pooled* regression gets them too, cut in the same way, and the difference from it
# is {glue:text}`pooled_lead`. What it lacks is the hidden layer, through which hundreds of rare
# outcomes share what is learnt about each.

# %% tags=["hide-input"]
curves = tables["neighbour counts"]
curves = curves[curves["method"].str.endswith("neighbours")]
regressions = tables["test"].query("method == 'Logistic regression'").set_index("cut_off_day")
figure, panels = plt.subplots(1, 3, figsize=(9, 3.2), sharey=True)
for axes, (day, curve) in zip(panels, curves.groupby("cut_off_day"), strict=True):
    axes.axhline(regressions["auc"][day], color="0.4", linestyle="--", label="Logistic regression")
    sns.lineplot(curve, x="size", y="auc", hue="method", marker="o", ax=axes)
    axes.set(xscale="log", xlim=(35, 7_000))
    axes.set(title=f"Day {day:.0f}", xlabel="Neighbours", ylabel="Mean AUC")
    axes.get_legend().remove()
figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
run.figure(figure, "The test patients' mean AUC against the number of neighbours.")

# %% [markdown]
# Each outcome follows in a few patients of a hundred, so a rate needs hundreds or thousands
# of neighbours. With fifty, the regression is better. The twenty neighbours that a person can read
# are examples, and not an estimate.
#
# The vectors also serve as features. Here is the [three-disease task](19_real_visits.ipynb), in
# which the paper's triplet network can start from the index's code vectors. Each third of the
# cohort is scored with an index that saw none of its records.

# %% tags=["hide-input"]
differences = tables["disease lead"]
differences = differences.set_axis(
    differences["method"] + ", less " + differences["setting"].str.lower()
)
run.table(
    pd.concat([tables["diseases"].set_index("method")["AUC"], differences["lead"]]).to_frame("AUC"),
    "Diabetes, obesity or COPD on MEPS: macro AUC and paired differences, with 95% intervals.",
    unmasked=True,
    anchor="meps-index-diseases",
)
run.glue_unmasked(count_lead=differences["lead"].iloc[0], input_lead=differences["lead"].iloc[1])

# %% [markdown]
# Regression on the vectors differs from regression on code counts by {glue:text}`count_lead`. But
# against regression on the index's own inputs, which add recency and the time between visits, the
# difference is {glue:text}`input_lead`. On this task those inputs, and not the learning, explain
# most of the gain.
#
# ## What it costs
#
# A record holds a few of the hundreds of codes, so the network never builds a dense input or
# target. Comparing everyone with everyone grows with the square of the patients. For large cohorts,
# faiss therefore scans only the nearest clusters, as many as it takes for a sample of the queries
# to find 97% of their exact neighbours.

# %% tags=["hide-input"]
timings = run.read_stored_results("benchmarks/patient_index_speed")
run.table(
    pd.DataFrame(
        {
            "task": ("Fit: " + timings["method"]).fillna("Everyone's 20 neighbours"),
            "patients": timings["patients"].map("{:,}".format),
            "seconds": timings["seconds"].map("{:,.1f}".format),
            "CPU seconds": timings["cpu_seconds"].map("{:,.1f}".format),
            "recall": timings["recall"],
        }
    ),
    f"Times on MEPS ({timings.attrs['hardware']}). Plain Keras trains the same network on dense "
    "input; its time is extrapolated from six epochs. The million are the same people at several "
    "dates.",
    unmasked=True,
    anchor="index-speed",
)

# %% [markdown]
# ## What this cannot show
#
# - An AUC near 0.65 ranks patients weakly. These MEPS records have no age, sex or drugs, and cover
#   two years at most, so a first code is often an old disease.
# - The intervals are over test patients, for one fit of each method. They leave out the chance in
#   the training patients and in the control's one permutation, so the control's can miss 0.5.
# - A neighbours' rate describes similar records. It is not the effect of any treatment, and
#   patients who left before the horizon are not in it.

# %% tags=["hide-cell"]
run.check("the index's AUC", aucs["Index neighbours"], expected=0.75, within=0.04)
run.check("the control's AUC", aucs["Index, outcomes permuted"], expected=0.5, within=0.15)
results = aucs.rename_axis("method").reset_index(name="value")
run.save(results.assign(measure="AUC", source="simulation"))
