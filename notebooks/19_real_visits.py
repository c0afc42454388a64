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
#       n_repeats: 10
# ---

# %% [markdown]
# # Similarity on real visits
#
# The simulation was built to suit the networks, so it cannot expose their weaknesses. Which of the
# findings of {cite:t}`suo2018` hold on real visits? This chapter tries them on the Medical
# Expenditure Panel Survey (MEPS), whatever data the rest of the book runs on.
#
# MEPS is a public survey of people in the United States, by the Agency for Healthcare Research and
# Quality (AHRQ). Only aggregates appear here, and the conclusions are ours, not the agency's. The
# [manual](../book/public-data.md) says how to get it and run this chapter.

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
n_repeats = 4

# %% tags=["hide-cell"]
import warnings

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.base import clone
from sklearn.cluster import KMeans

import phenokin as pk
from phenokin.report import similarity as report
from phenokin.report import similarity_scores
from phenokin.report.masking import Mask
from phenokin.report.verdicts import similarity as claims
from phenokin.runs.chapter import Chapter
from phenokin.runs.verdicts import Evidence, show_verdicts
from phenokin.similarity import baselines
from phenokin.similarity.baselines.code_pairs import BoostedTrees, CodePairRegression
from phenokin.similarity.published import TABLE_2
from phenokin.similarity.splits import paper_split

run = Chapter("real_visits", globals())
meps = run.load_public_inputs("meps-visits", study="meps")
warnings.filterwarnings("ignore", "SCML kept no basis")  # the page says so in a note
# The study lists ICD-9 and ICD-10 codes, and each source of MEPS visits has only one of them.
warnings.filterwarnings("ignore", "No code in the records matches")
unmasked = Mask(active=False)  # Anyone can recompute a public survey's scores.

# %% [markdown]
# ## The cohort and the methods
#
# MEPS follows each household for at most two years, and links visits to three-character codes. That
# is too short for the paper's rule of three qualifying visits, so
# {download}`our study <../book/studies/meps.yml>` asks for one, after at least three others. The
# cohort has {glue:text}`diabetes` people who develop diabetes, {glue:text}`copd` COPD and
# {glue:text}`obesity` obesity, with {glue:text}`mean_visits:.0f` earlier visits on average. The
# paper's patients have over twenty.
#
# The methods, scores and nulls are those of the [prediction](10_confusion_matrices.ipynb) and
# [clustering](11_clustering.ipynb) chapters. Their defaults were tuned on the simulation, so here
# each method chooses one setting again, on the validation patients: a network its epoch, the trees
# their rounds, a regression its penalty, a linear map its dimension, and cosine its weighting.

# %%
visits, disease = meps.visits, meps.disease_cohort.labels


def list_candidates(estimator, name, values):
    return [clone(estimator).set_params(**{name: value}) for value in values]


def build_methods(seed):
    """Return each method's candidate estimators."""
    penalties, weightings = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0), ("raw", "binary", "log")
    linear_maps = baselines.PCA, baselines.GMML, baselines.ITML, baselines.LMNN, baselines.SCML
    return {
        "Euclidean": [baselines.Euclidean()],
        "Cosine": [baselines.Cosine()],
        **{
            kind.__name__: list_candidates(kind(random_state=seed), "n_components", (25, 100))
            for kind in linear_maps
        },
        "CNN triplet": [pk.TripletCNN(random_state=seed)],
        "CNN softmax": [pk.SoftmaxCNN(random_state=seed)],
        "CNN triplet, shuffled": [pk.TripletCNN(random_state=seed)],
        "Cosine, tuned": list_candidates(baselines.Cosine(), "weighting", weightings),
        "Regression on codes": list_candidates(baselines.LogisticRegression(), "C", penalties),
        "Regression on code pairs": list_candidates(CodePairRegression(), "C", penalties),
        "Boosted trees": [BoostedTrees(random_state=seed)],
        "Majority class": [baselines.MajorityClass()],
    }


def fit_best_candidate(candidates, train, validation):
    """Return the fitted candidate with the highest macro AUC on the validation patients."""

    def compute_auc(model):
        probabilities = similarity_scores.predict_probabilities(model, validation[0], validation)
        return similarity_scores.compute_macro_auc(validation[1], probabilities)

    models = [run.fit(candidate, *train, validation=validation) for candidate in candidates]
    return max(models, key=compute_auc) if len(models) > 1 else models[0]


# %%
CLUSTERED = ["Euclidean", "GMML", "ITML", "LMNN", "CNN triplet", "Regression on code pairs"]
prediction_tables, clustering_tables = {}, {}
for repeat in range(n_repeats):
    split_seed = seed + repeat
    split_indices = paper_split(disease, split_seed, meps.disease_cohort.matched_sets)
    for method, candidates in build_methods(split_seed).items():
        X = visits.shuffled(split_seed) if method.endswith("shuffled") else visits
        train, validation, (X_test, y_test) = ((X[i], disease.iloc[i]) for i in split_indices)
        model = fit_best_candidate(candidates, train, validation)
        if getattr(model, "stayed_euclidean_", False):
            run.show_note(f"In split {repeat + 1}, {method} kept no direction and is plain PCA.")
        probabilities = similarity_scores.predict_probabilities(model, X_test, validation)
        prediction_tables[method, repeat] = similarity_scores.score_predictions(
            y_test, model.predict(X_test), probabilities, unmasked, split_seed
        )
        if method in CLUSTERED:
            vectors = getattr(model, "transform", model.predict_proba)(X_test)
            k_means = KMeans(disease.nunique(), n_init=10, random_state=split_seed)
            clustering_tables[method, repeat] = similarity_scores.score_clusters(
                y_test, k_means.fit_predict(vectors), unmasked, split_seed
            )
predictions = similarity_scores.concatenate_scores(prediction_tables)
clusterings = similarity_scores.concatenate_scores(clustering_tables)

# %% [markdown]
# ## Which disease comes next?

# %% tags=["hide-input"]
INTERVALS = f"means and 95% intervals over {n_repeats} splits. Data: AHRQ, MEPS."
figure, axes = plt.subplots(figsize=(7, 4.8))
report.plot_scores(predictions, "F1", TABLE_2["F1"], unmasked, axes)
axes.set(xlabel="Macro F1 on test patients")
run.figure(figure, f"The F1 column of the paper's Table 2: {INTERVALS}")
run.table(
    report.summarize_scores(predictions, unmasked)[["accuracy", "F1", "AUC"]],
    f"Disease prediction (the paper's Table 2): {INTERVALS}",
    anchor="prediction-table",
)

means = predictions.pivot_table("value", "method", "measure")
most_accurate = means["accuracy"].drop("Majority class").idxmax()
run.glue(
    **{name: run.mask.count(size) for name, size in disease.value_counts().items()},
    mean_visits=visits.n_visits.mean(),
    majority_accuracy=means.loc["Majority class", "accuracy"],
    most_accurate=most_accurate,
    best_accuracy=means.loc[most_accurate, "accuracy"],
    triplet_f1=means.loc["CNN triplet", "F1"],
    softmax_f1=means.loc["CNN softmax", "F1"],
    euclidean_f1=means.loc["Euclidean", "F1"],
)

# %% [markdown]
# Always answering with the largest class has an accuracy of {glue:text}`majority_accuracy:.2f`, and
# the most accurate method ({glue:text}`most_accurate`) {glue:text}`best_accuracy:.2f`. In the
# paper, F1 climbs from 0.53 for Euclidean distance to 0.77 for the triplet network and 0.84 for the
# softmax one. Here the three score {glue:text}`euclidean_f1:.2f`, {glue:text}`triplet_f1:.2f` and
# {glue:text}`softmax_f1:.2f`.
#
# Classes are far from equal here. A vote favours the large one, while the classifiers and the
# softmax network weight them equally, and trade accuracy for recall. The AUC does not depend on
# that choice, so it is the fairest comparison between the two kinds.

# %% tags=["hide-input"]
verdicts = show_verdicts(
    run,
    Evidence(*claims.measure_claims(predictions, claims.PREDICTION_COMPARISONS)),
    f"Differences within each split: {INTERVALS}",
    anchor="prediction-verdicts",
    dataset="MEPS visits",
)

# %% [markdown]
# On these visits, the claim that a learnt metric beats Euclidean distance
# {glue:text}`f1_learner_verdict`. That the triplet network beats every learnt metric
# {glue:text}`f1_triplet_verdict`, and that softmax is the better loss
# {glue:text}`f1_softmax_verdict`. The claim that the order of visits helps
# {glue:text}`f1_order_verdict`. The claim that a network beats the plain classifiers
# {glue:text}`auc_classifier_verdict`, with a difference in AUC of
# {glue:text}`auc_classifier_figure`. An unclear claim may be true by a margin that this cohort is
# too small to show, and the interval bounds that margin.
#
# ## Do the clusters match the diseases?

# %% tags=["hide-input"]
run.table(
    report.summarize_scores(clusterings, unmasked),
    f"k-means on the test patients (the paper's Table 4): {INTERVALS}",
    anchor="clustering-table",
)
verdicts = show_verdicts(
    run,
    Evidence(*claims.measure_claims(clusterings, claims.CLUSTERING_COMPARISONS)),
    f"Differences within each split: {INTERVALS}",
    anchor="clustering-verdicts",
    dataset="MEPS visits",
)
run.glue(triplet_nmi=clusterings.pivot_table("value", "method", "measure")["NMI"]["CNN triplet"])

# %% [markdown]
# The network's NMI is {glue:text}`triplet_nmi:.2f`, against 0.36 in the paper. By that score, the
# claim that its clusters beat those of the paper's baselines {glue:text}`nmi_triplet_verdict`.
#
# ## What this cannot show
#
# A finding that fails here is not refuted, for this is not the paper's kind of data.
#
# - In MEPS, households report the conditions, and a first code is often not the onset. Many visits
#   have no day of the month, which obscures the order that the networks could use. The cohort is
#   much smaller than the paper's, and its codes are coarser.
# - We do not use the survey's sampling weights, so no share here describes the United States.
# - Every method here learns from this cohort alone. The [patient index](18_patient_index.ipynb)
#   learns from everyone's records, and needs no labels.

# %% tags=["hide-cell"]
run.check("a constant's AUC", means.loc["Majority class", "AUC"], expected=0.5, within=1e-9)
if meps.records.layout != "MEPS":  # The download has other years than the stored run.
    for method, measure, expected, within in [
        ("Regression on codes", "AUC", 0.637, 0.015),
        ("Regression on code pairs", "AUC", 0.637, 0.015),
        ("CNN triplet", "AUC", 0.64, 0.04),
    ]:
        value = means.loc[method, measure]
        run.check(f"{method}: {measure}", value, expected=expected, within=within)
results = similarity_scores.convert_to_results(pd.concat([predictions, clusterings]), unmasked)
run.save(results.assign(source="meps-visits"))
