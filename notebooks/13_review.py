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
#     needs: tensor
# ---

# %% [markdown]
# # Expert review and transfer
#
# {cite:t}`ho2014` had a cardiologist mark every entry of 100 phenotypes, and used the marks only in
# a table. Their paper proposes two extensions: refitting the model under the expert's marks, and
# transferring phenotypes to another hospital. Constraints on the factors provide both.
#
# **No expert has reviewed anything here.** The marks on this page are computed from the planted
# truth of the simulation, which is model-written and not clinically validated.

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
n_phenotypes = 50
threshold = 0.01

# %% tags=["hide-cell"]
import shutil
import warnings
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import matplotlib.pyplot as plt
import numpy as np
import openpyxl
import pandas as pd
import seaborn as sns

import phenokin as pk
from phenokin.phenotyping import compare
from phenokin.phenotyping.review import list_review_entries, verdict
from phenokin.report.phenotypes import select_reportable_entries
from phenokin.runs.chapter import Chapter

run = Chapter("review", globals())
temporary_directory = TemporaryDirectory()


def fit_limestone(tensor, rank=n_phenotypes, **settings):
    return run.fit(pk.Limestone(rank, random_state=seed, **settings), tensor)


# %% [markdown]
# ## The workbook
#
# `pk.write_review(model, "review.xlsx")` writes a row for each entry, with a drop-down list for
# its mark and a column for a label. The paper showed its expert every entry of 0.01 or more, which
# is more than a definition lists. The [manual](../book/review.md) gives the steps for your own
# data.

# %% tags=["hide-input"]
review_model = copy(fit_limestone(run.inputs.tensor))
review_model.phenotypes_ = list_review_entries(review_model, threshold)
run.table(
    select_reportable_entries(review_model, run.inputs.tensor, run.mask)
    .head(8)
    .assign(mark="", label=""),
    f"The first entries to mark, for {run.inputs.phenotype_group}.",
)

# %% [markdown]
# A name such as *Filler class 030* is one of the simulation's placeholder drug classes, with no
# clinical meaning.
#
# The paper's section 4.5 turns marks into a verdict. One *no* rejects the phenotype. Otherwise any
# *possible* mark makes the verdict *possible*, unless it is on just one medication.

# %% tags=["nbval-check-output"]
for marks in ["yes yes possible", "yes possible possible", "possible yes yes", "yes yes no"]:
    print(f"{marks:22}->", verdict(["diagnosis", "medication", "medication"], marks.split()))

# %% [markdown]
# ## Table 3, with the truth as reviewer
#
# From here on the page always uses the simulation. A simulated reviewer finds the planted phenotype
# nearest to each fitted one. It says *yes* to an entry which that one has. To any other it says
# *possible* if the entry is under 0.03, and *no* if not. It writes in the workbook, which is then
# read back.


# %%
def find_nearest_planted(model, truth):
    planted = compare.factors_of_table(truth, model.axes_)
    congruence = np.prod(
        [compare.cosines(factor, planted[mode]) for mode, factor in model.code_factors_.items()], 0
    )
    return truth["phenotype"].unique()[congruence.argmax(axis=1)], congruence.max(axis=1)


def simulate_review(model, truth):
    path = Path(mkdtemp(dir=temporary_directory.name)) / "review.xlsx"
    pk.write_review(model, path, threshold)
    names, _ = find_nearest_planted(model, truth)
    planted = set(zip(truth["phenotype"], truth["mode"], truth["code"], strict=True))
    workbook = openpyxl.load_workbook(path)
    rows = workbook["review"].iter_rows(min_row=2)
    for phenotype, _, _, mode, code, _, probability, mark, label, _ in rows:
        label.value = names[phenotype.value]
        is_planted = (label.value, mode.value, code.value) in planted
        mark.value = "yes" if is_planted else "possible" if probability.value < 0.03 else "no"
    workbook.save(path)
    return pk.read_review(model, path)


# %% tags=["hide-input"]
simulation, truth = run.simulation, run.simulation.truth["phenotypes"]
groups = {simulation.phenotype_group: simulation.tensor, "controls": simulation.control_tensor}
reviews = {
    f"{group}, {solver}": simulate_review(fit_limestone(tensor, solver=solver), truth)
    for solver in ("cp-apr", "search")
    for group, tensor in groups.items()
    if tensor is not None
}
table_3 = pk.count_verdicts(reviews).drop(columns="unfinished")
published_verdicts = pd.DataFrame(
    [[14, 14, 22], [3, 6, 41]], ["cases, paper", "controls, paper"], list(table_3)
)
run.table(
    pd.concat([table_3, published_verdicts]),
    "Table 3. Our marks come from the planted truth; the paper's are a cardiologist's.",
)

# %% [markdown]
# Our rows measure how cleanly a solver recovers what was planted. They can neither confirm nor
# contradict the paper's, which are about clinical meaning.
#
# ## Refitting under the review
#
# An EM step divides each order among the phenotypes, and sets each phenotype's probabilities to its
# share of each code. A review changes only the end of that step. Here are two phenotypes over three
# drugs: the first is approved, and the second has its first drug rejected.

# %% tags=["nbval-check-output"]
x = np.array([[6, 2, 0], [3, 4, 1], [1, 3, 4], [0, 6, 2]])  # patients x drugs
a, c = np.ones((4, 2)), np.array([[0.75, 0], [0.25, 0.5], [0, 0.5]])
for _ in range(500):
    ratio = x / (a @ c.T)
    a, shares = a * (ratio @ c), c * (ratio.T @ a)
    c[:, 1] = shares[:, 1] / shares[:, 1].sum()  # Column 0 is fixed, and a zero stays zero.

held = pd.DataFrame(
    [(0, "0", 0.75, "fixed"), (0, "1", 0.25, "fixed"), (1, "0", 0, "zero")],
    columns=["phenotype", "code", "probability", "rule"],
).assign(mode="drug")
toy = pk.CountTensor(x, axes={"drug": pd.Series(["a", "b", "c"], ["0", "1", "2"])})
toy_fit = pk.Limestone(2, held=held, tol=0, random_state=0).fit(toy)
print("By hand:", c[:, 1].round(2))
print(
    "Library:", toy_fit.code_factors_["drug"][:, toy_fit.summary_["source"] == 1].ravel().round(2)
)

# %% [markdown]
# Now refit under the review of CP-APR's phenotypes. Approved ones are *fixed*. Those with a
# rejected entry are *restricted*: it stays at zero, and their other entries may move. The rest are
# *free*, and are fitted from a new initialization.

# %%
tensor = simulation.tensor
initial_model = fit_limestone(tensor, solver="cp-apr")
review = reviews[f"{simulation.phenotype_group}, cp-apr"]
refitted_model = fit_limestone(tensor, held=review.held)

# %% tags=["hide-input"]
planted = compare.factors_of_table(truth, tensor.axes)
verdicts_by_round = pk.count_verdicts(
    {"before": review, "after": simulate_review(refitted_model, truth)}
)
verdicts_by_round = verdicts_by_round.drop(columns="unfinished").rename_axis("fit")
verdicts_by_round["planted phenotypes found"] = [
    compare.n_found(planted, model) for model in (initial_model, refitted_model)
]
run.table(
    verdicts_by_round, "The simulated reviewer's verdicts before and after one round of review."
)

sources = refitted_model.summary_["source"].dropna()
refitted_entries = pk.hold(refitted_model, sources.index).assign(
    phenotype=lambda entries: entries["phenotype"].map(sources)
)
compared_entries = review.held.merge(
    refitted_entries, "left", ["phenotype", "mode", "code"], suffixes=("", " now")
)
compared_entries = compared_entries.fillna({"probability now": 0})
changes = compared_entries["probability now"] - compared_entries["probability"]
fixed_change = changes[compared_entries["rule"] == "fixed"].abs().sum()
rejected = compared_entries.loc[compared_entries["rule"] == "zero", "probability now"]
run.glue_unmasked(fixed_change=fixed_change, n_rejected=len(rejected), rejected_sum=rejected.sum())

# %% [markdown]
# The approved entries moved by {glue:text}`fixed_change:g` in all, and the {glue:text}`n_rejected`
# rejected ones now sum to {glue:text}`rejected_sum:g`. Not every gain is due to the marks: the
# refit also changes the solver to the search, whose result without marks is in Table 3. The orders
# behind a rejected entry are still in the data, so another component must take them: the
# background, the unlisted tail, or a phenotype, which then needs its own review.
#
# ## A second site
#
# Two simulated sites have different patients, and each lacks some phenotypes that the other has.
# The first saves its model and sends the [masked file](../book/saving.md#sharing-a-limestone-model)
# alone. That file has no patient factor, no code or phenotype of under 11 patients, and only
# rounded counts. Loading it without the private file gives a warning, which is expected here. The
# second site holds the received phenotypes fixed, matched by code, and selects the number of
# additional ones by held-out likelihood.

# %%
FIRST_SITE_ONLY = ["Migraine", "Glaucoma"]
SECOND_SITE_ONLY = ["Gout", "Asthma", "Atrial fibrillation", "Osteoporosis"]
first_site = run.make_simulation(seed=1, without_phenotypes=SECOND_SITE_ONLY)
second_site = run.make_simulation(seed=2, without_phenotypes=FIRST_SITE_ONLY)
first_tensor, second_tensor = (
    site.control_tensor or site.tensor for site in (first_site, second_site)
)

saved_path = Path(temporary_directory.name) / "first.pkin"
pk.save(fit_limestone(first_tensor, "auto"), saved_path)
# The copy has no first.pkin.private beside it.
received_path = shutil.copy(saved_path, mkdtemp(dir=temporary_directory.name))
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "Loaded the masked model")
    received_model = pk.load(received_path)
assert received_model.is_masked_
second_model = fit_limestone(second_tensor, "auto", held=pk.hold(received_model))

# %% tags=["hide-input"]
summary = second_model.summary_.copy()
summary["nearest planted"], summary["likeness"] = (
    values[summary.index] for values in find_nearest_planted(second_model, truth)
)
added = summary[summary["held"] == "free"]
n_new_found = len(set(added.query("likeness > 0.9")["nearest planted"]) & set(SECOND_SITE_ONLY))
n_carried = (summary["held"] == "fixed").sum()
run.glue(n_carried=n_carried, n_free=len(added), n_new=len(SECOND_SITE_ONLY), n_found=n_new_found)
run.table(
    added[["label", "patients", "nearest planted", "likeness"]],
    "Every phenotype that the second site added.",
    shares={"patients": len(second_tensor)},
    decimals=2,
    unmasked=True,
)

first_site_counts = received_model.summary_["patients"].reindex(summary["source"]).fillna(0)
summary["first"] = 100 * first_site_counts.to_numpy() / len(first_tensor)
summary["second"] = 100 * summary["patients"] / len(second_tensor)
matched = summary.query("likeness > 0.9").drop_duplicates("nearest planted")
is_site_specific = matched["nearest planted"].isin(FIRST_SITE_ONLY + SECOND_SITE_ONLY)
plotted = pd.concat(
    [matched[~is_site_specific].head(4), matched[is_site_specific].sort_values("held")]
)
plotted["name"] = plotted["nearest planted"] + plotted["held"].map(
    {"fixed": " (carried)", "free": " (added)"}
)
figure, axes = plt.subplots(figsize=(7, 3.8))
sns.barplot(
    plotted.melt("name", ["first", "second"], "site"), x="value", y="name", hue="site", ax=axes
)
axes.set(xlabel="Patients who have it (%)", ylabel="Nearest planted phenotype")
run.figure(
    figure,
    "The heaviest phenotypes of both sites, then those planted at only one. The first site's "
    "shares come from the masked file's rounded counts.",
)

# %% [markdown]
# The second site received {glue:text}`n_carried` masked phenotypes, held them fixed, and added
# {glue:text}`n_free`. Among those are {glue:text}`n_found` of the {glue:text}`n_new` that were
# planted only there, so its reviewer has {glue:text}`n_free` phenotypes to read. A carried
# phenotype that no patient there has remains in the model with a small weight. An added one that
# matches no planted phenotype models background orders.
#
# These two sites share one way of coding and prescribing. Real ones do not, and a local variant of
# a carried phenotype will then show up as a new one.

# %% tags=["hide-cell"]
temporary_directory.cleanup()
run.check("the change in approved entries", fixed_change, expected=0, within=0)
run.check("what is left of rejected entries", rejected.sum(), expected=0, within=0)
n_approved = table_3.loc[f"{simulation.phenotype_group}, search", "yes"]
run.check("the search's approved phenotypes", n_approved, expected=37, within=5)
run.check("the new phenotypes found", n_new_found, expected=4, within=0)
run.check("the phenotypes that the second site added", len(added), expected=5, within=3)

verdicts = pd.concat([table_3, verdicts_by_round]).rename_axis("method").reset_index()
site_counts = {"carried": n_carried, "added": len(added), "new ones found": n_new_found}
site_results = pd.DataFrame(
    {"method": "second site", "measure": list(site_counts), "value": site_counts.values()}
)
results = pd.concat([verdicts.melt("method", var_name="measure").dropna(), site_results])
run.save(results.assign(source="simulation"))
