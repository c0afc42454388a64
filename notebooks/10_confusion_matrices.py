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
#     needs: visits
#     paper:
#       n_repeats: 10
#     stored_results:
#     - benchmarks/tuning
# ---

# %% [markdown]
# # Predicting disease from similar patients
#
# A measure of similarity has no ground truth. So {cite:t}`suo2018` evaluate it by what it predicts:
# find a new patient's five nearest training patients, and let them vote on which disease comes
# next. Their networks beat every older method by a wide margin.
#
# **Is that margin there when the older methods are tuned equally, and does any of them beat a plain
# classifier?** This chapter rebuilds the paper's Tables 2 and 3, and adds the rows that would
# answer that.

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
n_repeats = 5
n_neighbors = 5

# %% tags=["hide-cell"]
import json
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import phenokin as pk
from phenokin.report import similarity as report
from phenokin.report import similarity_scores
from phenokin.report.masking import Mask
from phenokin.report.verdicts.similarity import PREDICTION_COMPARISONS, measure_claims
from phenokin.runs.chapter import Chapter
from phenokin.runs.verdicts import Evidence, show_verdicts
from phenokin.similarity import baselines, metrics
from phenokin.similarity.baselines.code_pairs import BoostedTrees, CodePairRegression
from phenokin.similarity.published import CLASSES, TABLE_2, TABLE_3
from phenokin.similarity.splits import paper_split

run = Chapter("confusion_matrices", globals())
warnings.filterwarnings("ignore", "SCML kept no basis")  # the page says so in a note

# %% [markdown]
# ## A vote among neighbours
#
# Take five patients as counts of two codes, and a new patient with one of each. A naive
# implementation sorts them by distance and takes the votes of the first three.

# %% tags=["nbval-check-output"]
counts = np.array([[1, 1], [2, 1], [1, 2], [0, 1], [1, 0]])
disease = np.array(["copd", "copd", "obesity", "obesity", "obesity"])
distance = np.linalg.norm(counts - [1, 1], axis=1)

for rows in ([0, 1, 2, 3, 4], [4, 3, 2, 1, 0]):
    nearest = np.argsort(distance[rows], kind="stable")[:3]
    print(disease[rows][nearest])

# %% [markdown]
# The same patients, listed backwards, give another diagnosis. Four of them tie for two votes, and
# the order of the rows chose among them. Counts are small whole numbers, so on real records such
# ties are common. The remedy is to divide the remaining votes equally among the tied patients.

# %% tags=["nbval-check-output"]
k = 3
kth_distance = np.sort(distance)[k - 1]
is_nearer, is_tied = distance < kth_distance, distance == kth_distance
votes = is_nearer + is_tied * (k - is_nearer.sum()) / is_tied.sum()
expected_probabilities = [votes[disease == name].sum() / k for name in ("copd", "obesity")]

patients = [[["cough"]] * coughs + [["fatigue"]] * fatigues for coughs, fatigues in counts]
model = baselines.Euclidean(n_neighbors=k).fit(patients, disease)
print(
    np.round(expected_probabilities, 3), model.predict_proba([[["cough", "fatigue"]]])[0].round(3)
)

# %% [markdown]
# The library agrees, and the two classes tie. A tie goes to the class whose voters are nearer.
# Every method below votes this way, so none gains or loses by the order of the rows.
#
# ## Which accuracy?
#
# The paper prints formulas for its scores, and it prints the confusion matrices too. So its Table 2
# can be worked out from its Table 3. Here is the Euclidean row.

# %% tags=["nbval-check-output"]
C = TABLE_3["Euclidean"].to_numpy()
correct, actual, predicted = C.diagonal(), C.sum(axis=1), C.sum(axis=0)
precision, recall = (correct / predicted).mean(), (correct / actual).mean()
scores_by_formula = {
    "Table 2": TABLE_2.loc["Euclidean", ["accuracy", "F1"]],
    "printed formulas": (
        1 - (actual + predicted - 2 * correct).mean() / C.sum(),
        2 * precision * recall / (precision + recall),
    ),
    "usual formulas": (correct.sum() / C.sum(), (2 * correct / (actual + predicted)).mean()),
    "library": metrics.prediction_scores(C)[["accuracy", "F1"]],
}
for formula, (accuracy, f1) in scores_by_formula.items():
    print(f"{formula:17} accuracy {accuracy:.4f}  F1 {f1:.4f}")

# %% [markdown]
# The printed formulas do not give the printed table. Their accuracy scores each class against the
# rest, which credits a wrong answer for every class that it rightly left out. What the authors
# computed is the usual pair: the share of patients predicted rightly, and the mean of each class's
# F1. We lead with those, and show the others once.
#
# ## The methods
#
# The paper's baselines see a patient as counts of codes, with no order. Four of them learn a matrix
# $L$ from the labels, and measure $\lVert L(x_i - x_j)\rVert$:
#
# - **LMNN** {cite:p}`weinberger2009` pulls a patient's nearest neighbours of the same class closer,
#   and pushes other classes a margin beyond them.
# - **ITML** {cite:p}`davis2007` stays as close to the Euclidean metric as it can, under upper
#   bounds on distances within a class and lower bounds on those between classes.
# - **GMML** {cite:p}`zadeh2016` balances the two kinds of pair in closed form.
# - **SCML** {cite:p}`shi2014` weights a few directions that separate the classes locally.
#
# Each method was tuned once, on validation patients from another run of the simulation, and its
# best settings became its defaults. Nothing is tuned on this chapter's data. LMNN and SCML learn
# from a sample where there are over 10,000 training patients. The
# [manual](../book/baselines.md) has the details.

# %% tags=["hide-input"]
trials = run.read_stored_results("benchmarks/tuning")
best_settings = trials[trials["kept"]].set_index("method")["settings"].map(json.loads)
formatted_settings = best_settings.map(
    lambda settings: ", ".join(f"{name}={value}" for name, value in settings.items())
)
run.table(
    pd.DataFrame({"settings tried": trials["method"].value_counts(), "kept": formatted_settings}),
    "The effort spent on each method. Euclidean and cosine have only the weighting to choose.",
)

# %% [markdown]
# Beating those baselines does not show that a network is needed, since none of them can see order.
# So we add three plain classifiers, which use no neighbours. **Regression on codes** is logistic
# regression on counts. **Regression on code pairs** also counts each code that is followed by
# another at the next visit. **Boosted trees** read the codes and pairs that are most associated
# with the training labels.
#
# Three more rows are controls. The **majority class** is what ignoring the record scores. The
# **network on shuffled visits** keeps every code and loses only their order. And **cosine**, which
# the paper takes on raw counts, runs again with its tuned weighting. Tuned Euclidean distance needs
# no row: on vectors of length one it ranks neighbours as cosine does.
#
# The last joins the two papers. **Phenotype space** fits [Limestone](02_phenotypes.ipynb) to the
# training patients, and compares their expected counts of each phenotype. Like the plain distances,
# it never sees a label. It reads {glue:text}`phenotype_space_input`.

# %%
visits, labels = run.inputs.visits, run.inputs.disease_cohort.labels
matched_sets = run.inputs.disease_cohort.matched_sets
orders = run.inputs.disease_tensor


def build_methods(seed):
    """Return each method's estimator and input data."""
    return {
        "Euclidean": (baselines.Euclidean(), visits),
        "Cosine": (baselines.Cosine(), visits),
        "PCA": (baselines.PCA(random_state=seed), visits),
        "GMML": (baselines.GMML(random_state=seed), visits),
        "ITML": (baselines.ITML(random_state=seed), visits),
        "LMNN": (baselines.LMNN(random_state=seed), visits),
        "SCML": (baselines.SCML(random_state=seed), visits),
        "CNN triplet": (pk.TripletCNN(random_state=seed), visits),
        "CNN softmax": (pk.SoftmaxCNN(random_state=seed), visits),
        "CNN triplet, shuffled": (pk.TripletCNN(random_state=seed), visits.shuffled(seed)),
        "Cosine, tuned": (baselines.Cosine(**best_settings["Cosine"]), visits),
        "Phenotype space": (pk.PhenotypeSpace(random_state=seed), orders or visits),
        "Regression on codes": (baselines.LogisticRegression(), visits),
        "Regression on code pairs": (CodePairRegression(), visits),
        "Boosted trees": (BoostedTrees(random_state=seed), visits),
        "Majority class": (baselines.MajorityClass(), visits),
    }


# %% [markdown]
# Each repeat draws a new split, 0.75 / 0.10 / 0.15 within each class, and a new start. The networks
# choose their epoch on the validation patients, and the trees their number of rounds. Everyone is
# scored on the test patients.
#
# F1 depends on where a method draws the line between classes, so we add the **macro AUC**: how well
# it ranks each class against the rest. Five votes are a coarse ranking, so for that score a method
# takes 5, 50 or 200 neighbours, whichever is best on the validation patients.

# %%
confusions, score_tables = {}, {}
for repeat in range(n_repeats):
    train, validation, test = paper_split(labels, seed + repeat, matched_sets)
    for method, (estimator, X) in build_methods(seed + repeat).items():
        validation_data = (X[validation], labels.iloc[validation])
        model = run.fit(estimator, X[train], labels.iloc[train], validation=validation_data)
        if getattr(model, "stayed_euclidean_", False):
            run.show_note(f"In split {repeat + 1}, {method} kept no direction and is plain PCA.")
        if hasattr(model, "kneighbors"):
            model.set_params(n_neighbors=n_neighbors)
        predicted = model.predict(X[test])
        probabilities = similarity_scores.predict_probabilities(model, X[test], validation_data)
        confusions[method, repeat] = metrics.confusion_matrix(labels.iloc[test], predicted)
        score_tables[method, repeat] = similarity_scores.score_predictions(
            labels.iloc[test], predicted, probabilities, run.mask, seed + repeat
        )
scores = similarity_scores.concatenate_scores(score_tables)

# %% tags=["hide-cell"]
table = report.summarize_scores(scores, run.mask)
f1 = scores[scores["measure"] == "F1"].groupby("method")["estimate"].mean()
run.glue(
    source=run.inputs.description,
    n_train=run.mask.count(len(train)),
    n_test=run.mask.count(len(test)),
    n_classes=labels.nunique(),
    n_neighbors=n_neighbors,
    best_method=f1.idxmax(),
    best_f1=table.loc[f1.idxmax(), "F1"],
    euclidean_f1=f1["Euclidean"],
    learner_f1=f1[["LMNN", "ITML", "GMML", "SCML"]].max(),
    triplet_f1=f1["CNN triplet"],
    softmax_f1=f1["CNN softmax"],
    phenotype_space_f1=f1["Phenotype space"],
    phenotype_space_input="their drug orders"
    if orders
    else "their diagnoses, as too few have drug orders",
    majority_accuracy=table.loc["Majority class", "accuracy"],
)

# %% [markdown]
# ## Table 2
#
# This edition runs on {glue:text}`source`: {glue:text}`n_classes` classes, {glue:text}`n_train`
# training and {glue:text}`n_test` test patients, with {glue:text}`n_neighbors` voting.

# %% tags=["hide-input"]
figure, axes = plt.subplots(figsize=(7, 5))
report.plot_scores(scores, "F1", TABLE_2["F1"], run.mask, axes)
axes.set(xlabel="Macro F1 on test patients")
run.figure(figure, "The F1 column of Table 2. The data differ, so compare orders, not levels.")

run.table(
    table[["accuracy", "F1", "AUC"]].join(TABLE_2["F1"].rename("paper's F1")),
    f"Disease prediction (the paper's Table 2): means and 95% intervals over {n_repeats} splits. "
    "F1 and AUC are means over classes.",
    unmasked=["paper's F1"],
    anchor="prediction-table",
)
run.table(
    table[["recall", "precision", "printed accuracy", "printed F1"]],
    "Table 2's other columns, and its accuracy and F1 by the paper's printed formulas.",
    folded=True,
)
if run.mask.active:
    run.show_note(
        "Scores come from matrices whose cells of 1 to 10 patients are estimates, which moves "
        f"about five patients of a class, and are rounded to the nearest {run.mask.score_step:g}."
    )

# %% [markdown]
# In the paper F1 rises from 0.53 for Euclidean distance to 0.71 for the best metric learner, 0.77
# for the triplet network and 0.84 for the softmax network. Here the four score
# {glue:text}`euclidean_f1:.2f`, {glue:text}`learner_f1:.2f`, {glue:text}`triplet_f1:.2f` and
# {glue:text}`softmax_f1:.2f`. The highest mean is in the row "{glue:text}`best_method`":
# {glue:text}`best_f1`. Read the accuracy column against the majority class's
# {glue:text}`majority_accuracy`: when one class is large, a method can look accurate and have
# learnt nothing.
#
# Phenotype space scores {glue:text}`phenotype_space_f1:.2f`. It groups patients by what they are
# treated for now, which need not tell what comes next. In the simulation it hardly can: the early
# signs bring no orders.
#
# ## Which leads are real?
#
# All methods share each split, so the fair test of a claim is the difference within a split, with
# [an interval](06_auc.ipynb#intervals-for-a-mean-over-splits) that allows for the splits' overlap.
#
# A lead can also come from the score itself. Macro F1 rewards a method that spreads its answers
# over the classes, even at random. So the **null** scores the same predictions against the test
# patients' labels in a random order. A lead that survives this is
# [uninformative](../book/claims.md#how-a-claim-is-judged). This null fits nothing again; the
# [triplet chapter](08_triplet_loss.ipynb) also trains a network on permuted labels.

# %% tags=["hide-input"]
verdicts = show_verdicts(
    run,
    Evidence(*measure_claims(scores, PREDICTION_COMPARISONS)),
    f"Differences within each split: means and 95% intervals over {n_repeats} splits. The best of "
    "several methods is the one with the highest mean.",
    anchor="prediction-verdicts",
)

# %% [markdown]
# **The paper's comparisons.** The claim that a learnt metric beats Euclidean distance
# {glue:text}`f1_learner_verdict`. That the triplet network beats every learnt metric
# {glue:text}`f1_triplet_verdict`, and that softmax is the better loss
# {glue:text}`f1_softmax_verdict`.
#
# **The paper's explanation.** Whatever the network keeps on shuffled visits, it did not get from
# their order. The claim that order helps it {glue:text}`f1_order_verdict`.
#
# **The plain classifiers.** We give the networks the benefit of the better of the two. The claim
# that it beats regression on codes {glue:text}`f1_codes_verdict`. Against regression on code pairs,
# which sees order too, the claim {glue:text}`f1_pairs_verdict`, with a difference in F1 of
# {glue:text}`f1_pairs_figure`. Against boosted trees it {glue:text}`f1_trees_verdict`. A classifier
# gives no distance between patients, so these rows test prediction alone.

# %% [markdown]
# ## Table 3
#
# A score says how often a method is wrong, and a confusion matrix says how. Each row is a true
# class, shaded by its patients' predicted classes, so a perfect method has a dark diagonal. A dark
# *column* is a method that gives most patients one answer. The paper's Euclidean, PCA and ITML
# matrices all have one, at obesity.

# %% tags=["hide-input"]
# Where the classes are the paper's, list them in its order.
index_by_class = {name.lower(): index for index, name in enumerate(CLASSES)}
class_order = sorted(
    confusions[method, 0].index,
    key=lambda name: index_by_class.get(str(name).lower(), len(index_by_class)),
)
panel_size = max(2.5, 0.25 * len(class_order))
for methods in np.reshape(list(TABLE_3), (3, 3)).tolist():
    figure, grid = plt.subplots(2, 3, figsize=(3 * panel_size, 2 * panel_size))
    for method, (run_axes, paper_axes) in zip(methods, grid.T, strict=True):
        report.plot_confusion_matrix(
            confusions[method, 0].loc[class_order, class_order], run.mask, run_axes
        )
        report.plot_confusion_matrix(TABLE_3[method], Mask(active=False), paper_axes)
        run_axes.set(title=f"{method}: this run", xlabel="")
        paper_axes.set_title(f"{method}: the paper")
    for axes in grid[:, 1:].flat:
        axes.set(ylabel="", yticks=[])
    run.figure(
        figure,
        f"{', '.join(methods)}: the first split's test patients above the paper's Table 3, as "
        "percentages of each true class.",
    )
if run.mask.active:
    run.show_note(
        "Grey cells hold too few patients to show. A range is what the masked counts allow."
    )

# %% [markdown]
# Under each matrix the paper prints a row that it calls the true positive rate. Its numbers are
# each column's precision. The true positive rate is the diagonal above.
#
# ## What this cannot show
#
# - The paper's claims data is not public, so no run can confirm or refute its figures.
# - The simulation plants a signal in the order of visits. There, a network that wins shows that it
#   can find such a signal, not that real records hold one. The
#   [representation chapter](07_representation.ipynb) turns that signal off. Its strength is a
#   choice, so a score that lands near the paper's confirms nothing.
# - Every patient here goes on to exactly one of the diseases. Telling them apart is not screening:
#   nobody healthy is in the test.
# - The planted patterns lie in consecutive visits, which suits code pairs as well as filters. The
#   [chapter on real visits](19_real_visits.ipynb) judges the same claims where nothing is planted.
# - An interval describes other samples of this population, not another health system.

# %% tags=["hide-cell"]
for method, expected, within in [
    ("Euclidean", 0.335, 0.01),
    ("GMML", 0.482, 0.02),
    ("ITML", 0.630, 0.03),
    ("LMNN", 0.718, 0.04),
    ("SCML", 0.652, 0.04),
    ("CNN triplet", 0.824, 0.06),
    ("CNN softmax", 0.860, 0.05),
    ("CNN triplet, shuffled", 0.585, 0.1),
    ("Phenotype space", 0.347, 0.05),
    ("Regression on codes", 0.726, 0.01),
    ("Regression on code pairs", 0.874, 0.01),
    ("Boosted trees", 0.901, 0.02),
]:
    run.check(f"{method}'s F1", f1[method], expected=expected, within=within)
run.check("the test patients' share", len(test) / len(labels), expected=0.15, within=0.002)
run.save(similarity_scores.convert_to_results(scores, run.mask))
