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
# ---

# %% [markdown]
# # Clustering patients
#
# A vote among five neighbours only needs the closest patients to be alike. Clustering requires
# more: each disease must fill a region of its own. {cite:t}`suo2018` test that by hiding the test
# patients' labels, running k-means on their vectors, and comparing the clusters with the diseases.
#
# Their plain Euclidean distance gets a Rand index of 0.47 and their triplet network 0.74.
# **But what would random clusters score?**

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
n_repeats = 5
n_clusters = None

# %% tags=["hide-cell"]
import warnings
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

import phenokin as pk
from phenokin.report import similarity as report
from phenokin.report import similarity_scores
from phenokin.report.verdicts.similarity import CLUSTERING_COMPARISONS, measure_claims
from phenokin.runs.chapter import Chapter
from phenokin.runs.verdicts import Evidence, format_verb_phrase, show_verdicts
from phenokin.similarity import baselines, metrics
from phenokin.similarity.baselines.code_pairs import CodePairRegression
from phenokin.similarity.published import TABLE_3, TABLE_4
from phenokin.similarity.splits import paper_split

run = Chapter("clustering", globals())
warnings.filterwarnings("ignore", "SCML kept no basis")  # the page says so in a note

# %% [markdown]
# ## Three scores
#
# The **Rand index** is the share of pairs of patients on which clusters and classes agree: together
# in both, or apart in both. **Purity** is the share of patients in their cluster's largest class.
# **NMI** is the information that the two share, over the mean of their entropies:
#
# $$\mathrm{NMI} = \frac{H(\text{class}) + H(\text{cluster}) - H(\text{class}, \text{cluster})}
# {\tfrac12\,[H(\text{class}) + H(\text{cluster})]}.$$
#
# Here they are for six patients, one of whom is in the wrong cluster.

# %% tags=["nbval-check-output"]
truth, cluster = np.array([0, 0, 1, 1, 2, 2]), np.array([0, 0, 1, 2, 2, 2])


def compute_entropy(values):
    p = np.unique_counts(values).counts / len(values)
    return -(p * np.log(p)).sum()


pairs = combinations(range(6), 2)
rand = np.mean([(truth[i] == truth[j]) == (cluster[i] == cluster[j]) for i, j in pairs])
purity = sum(np.bincount(truth[cluster == c]).max() for c in range(3)) / 6
entropy_sum = compute_entropy(truth) + compute_entropy(cluster)
nmi = (entropy_sum - compute_entropy(3 * truth + cluster)) / (entropy_sum / 2)

library_scores = metrics.clustering_scores(truth, cluster)[["Rand", "purity", "NMI"]]
print(np.round([rand, purity, nmi], 3), library_scores.to_numpy().round(3))

# %% [markdown]
# The library agrees. Now take the paper's own test set, whose class sizes its Table 3 gives, and
# assign the patients to three clusters in rotation, ignoring their records.

# %% tags=["nbval-check-output"]
truth = np.repeat([0, 1, 2], TABLE_3["Euclidean"].sum(axis=1))
chance_scores = metrics.clustering_scores(truth, np.arange(len(truth)) % 3)
print(f"Rand {chance_scores['Rand']:.3f}, adjusted Rand {chance_scores['adjusted Rand']:z.2f}")
print(
    "Rows of Table 4 with a lower Rand index:",
    *TABLE_4.index[TABLE_4["Rand"] < chance_scores["Rand"]],
)

# %% [markdown]
# Uninformative clusters beat three of the paper's five methods. Most pairs are in different classes
# and in different clusters, and the Rand index counts each as a success. It also depends on the
# clusters' sizes: one large cluster lowers it, however good the rest are. The **adjusted Rand
# index** subtracts what chance gives clusters of those sizes, so that zero means nothing found and
# one means a perfect match. We report it beside the paper's scores, with a row for chance.
#
# ## Table 4
#
# The paper clusters the five methods that give a patient coordinates. It excludes SCML, but the
# global form used here is a linear map like LMNN's, so we add it, and PCA too. We also add
# [phenotype space](../book/explain.md), which needs no labels: Limestone on the training patients'
# orders or, where there are too few, on their diagnoses. The simple rival is regression on code
# pairs, with its class probabilities as a patient's coordinates. These are the same fits and splits
# as in the [prediction chapter](10_confusion_matrices.ipynb).

# %%
visits, labels = run.inputs.visits, run.inputs.disease_cohort.labels
matched_sets = run.inputs.disease_cohort.matched_sets
orders = run.inputs.disease_tensor


def build_methods(seed):
    """Return each method's estimator and input data."""
    return {
        "Euclidean": (baselines.Euclidean(), visits),
        "GMML": (baselines.GMML(random_state=seed), visits),
        "LMNN": (baselines.LMNN(random_state=seed), visits),
        "ITML": (baselines.ITML(random_state=seed), visits),
        "CNN triplet": (pk.TripletCNN(random_state=seed), visits),
        "PCA": (baselines.PCA(random_state=seed), visits),
        "SCML": (baselines.SCML(random_state=seed), visits),
        "Phenotype space": (pk.PhenotypeSpace(random_state=seed), orders or visits),
        "Regression on code pairs": (CodePairRegression(), visits),
    }


# %% [markdown]
# Each method learns from the training patients. k-means then sees the test patients' vectors alone.

# %%
first_split_vectors, score_tables = {}, {}
for repeat in range(n_repeats):
    train, validation, test = paper_split(labels, seed + repeat, matched_sets)
    k = min(n_clusters or labels.nunique(), len(test))
    clusters = {}
    for method, (estimator, X) in build_methods(seed + repeat).items():
        validation_data = (X[validation], labels.iloc[validation])
        model = run.fit(estimator, X[train], labels.iloc[train], validation=validation_data)
        if getattr(model, "stayed_euclidean_", False):
            run.show_note(f"In split {repeat + 1}, {method} kept no direction and is plain PCA.")
        vectors = getattr(model, "transform", model.predict_proba)(X[test])
        clusters[method] = KMeans(k, n_init=10, random_state=seed + repeat).fit_predict(vectors)
        first_split_vectors.setdefault(method, (vectors, labels.iloc[test]))
    clusters["Random clusters"] = np.random.default_rng(seed + repeat).integers(k, size=len(test))
    for method, assignments in clusters.items():
        score_tables[method, repeat] = similarity_scores.score_clusters(
            labels.iloc[test], assignments, run.mask, seed + repeat
        )
scores = similarity_scores.concatenate_scores(score_tables)

# %% tags=["hide-input"]
figure, axes = plt.subplots(figsize=(7, 3.6))
report.plot_scores(scores, "NMI", TABLE_4["NMI"], run.mask, axes)
axes.set(xlabel="NMI of clusters and classes")
run.figure(figure, "The NMI column of Table 4. The data differ, so compare orders, not levels.")

table = report.summarize_scores(scores, run.mask)
run.table(
    table,
    f"k-means with {k} clusters (the paper's Table 4): means and 95% intervals over {n_repeats} "
    "splits.",
    anchor="clustering-table",
)
run.table(TABLE_4, "The paper's Table 4, on its own data.", unmasked=True, folded=True)
if run.mask.active:
    run.show_note(f"This data's scores are rounded to the nearest {run.mask.score_step:g}.")
if scores["estimate"].isna().any():
    run.show_note("Scores are hidden where purity sets from 1 to 10 patients apart from the rest.")

means = scores.pivot_table("estimate", "method", "measure", dropna=False)
best_learner = means.loc[["LMNN", "ITML", "GMML", "SCML"], "NMI"].fillna(0).idxmax()
run.glue(
    source=run.inputs.description,
    n_test=run.mask.count(len(test)),
    best_learner=best_learner,
    learner_nmi=table.loc[best_learner, "NMI"],
    euclidean_nmi=table.loc["Euclidean", "NMI"],
    triplet_nmi=table.loc["CNN triplet", "NMI"],
    phenotype_space_nmi=table.loc["Phenotype space", "NMI"],
    random_rand=table.loc["Random clusters", "Rand"],
    random_purity=table.loc["Random clusters", "purity"],
)

# %% [markdown]
# In the paper NMI is 0.06 for Euclidean distance, 0.11 for the best metric learner and 0.36 for the
# triplet network. On the {glue:text}`n_test` test patients of {glue:text}`source`, it is
# {glue:text}`euclidean_nmi` for Euclidean distance, {glue:text}`learner_nmi` for the best metric
# learner ({glue:text}`best_learner`) and {glue:text}`triplet_nmi` for the network. Phenotype space,
# which never saw a label, has an NMI of {glue:text}`phenotype_space_nmi`: its clusters follow what
# patients are treated for now.
#
# Random clusters get a Rand index of {glue:text}`random_rand` and a purity of
# {glue:text}`random_purity`. Purity can never fall below the largest class's share, so with
# unbalanced classes it is high for every method.
#
# ## Which leads are real?
#
# A method whose clusters are of even size can lead on the Rand index without having found anything.
# So each claim is also judged on a **null**: the same clusters, scored against the test patients'
# labels in a random order. A lead that survives this is
# [uninformative](../book/claims.md#how-a-claim-is-judged).

# %% tags=["hide-input"]
verdicts = show_verdicts(
    run,
    Evidence(*measure_claims(scores, CLUSTERING_COMPARISONS)),
    f"Differences within each split: means and 95% intervals over {n_repeats} splits.",
    anchor="clustering-verdicts",
    glue_prefix=None,
)
# A claim whose scores are hidden has no verdict.
phrases = dict.fromkeys(CLUSTERING_COMPARISONS, "cannot be judged")
phrases |= {verdict.claim_key: format_verb_phrase(verdict) for verdict in verdicts}
run.glue_unmasked(**{f"{key}_verdict": phrase for key, phrase in phrases.items()})

# %% [markdown]
# The claim that the network's clusters beat those of the paper's baselines
# {glue:text}`nmi_triplet_verdict` by NMI. By the Rand index it {glue:text}`rand_triplet_verdict`,
# and by the adjusted index it {glue:text}`adjusted_rand_triplet_verdict`. The claim that they beat
# the clusters of regression on code pairs {glue:text}`nmi_pairs_verdict`.
#
# ## Figure 5
#
# The paper draws the test patients in four of these spaces, and does not say how it projected them
# to two dimensions. We take each space's two principal components. They are the directions of
# greatest variance, which also influence k-means most. Each class appears as a density, never as
# points.

# %% tags=["hide-input"]
figure, grid = plt.subplots(2, 2, figsize=(7, 6))
for method, axes in zip(["Euclidean", "LMNN", "ITML", "CNN triplet"], grid.flat, strict=True):
    vectors, classes = first_split_vectors[method]
    vectors = vectors.toarray() if sparse.issparse(vectors) else vectors
    pca = PCA(2, random_state=seed).fit(vectors)
    report.plot_densities(pca.transform(vectors), classes, run.mask, axes)
    first_share, second_share = pca.explained_variance_ratio_
    axes.set(
        title=method,
        xlabel=f"First component ({first_share:.0%} of variance)",
        ylabel=f"Second component ({second_share:.0%})",
    )
figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
run.figure(
    figure,
    "The first split's test patients in four spaces (the paper's Fig. 5). Contours enclose 80% and "
    "40% of each class's density.",
)
if run.mask.active:
    run.show_note("A contour around fewer than 11 patients is not drawn.")

# %% [markdown]
# Where the contours overlap, the directions of greatest variance reflect something other than the
# disease, such as how often a patient is seen, and k-means will split along those. Where they
# separate, k-means can find the classes. A space can therefore predict well and cluster badly: a
# vote of five neighbours needs only small regions of one class.
#
# ## What this cannot show
#
# - These clusters are not discoveries. Every space but Euclidean, PCA and the phenotypes' was
#   trained on the very labels that the clusters are scored against. For groups found without
#   labels, see [Limestone's phenotypes](02_phenotypes.ipynb).
# - k-means is told how many clusters to find, and it looks for spherical ones of similar size. A
#   small class can be well separated and still get no cluster.
# - Two components show part of a space. Classes that overlap in the figure may separate in a third.
# - The paper's data is not public, and a simulation shows a method working under its own
#   assumptions. Neither this run nor any other confirms the paper's figures.

# %% tags=["hide-cell"]
for method, expected, within in [
    ("Euclidean", 0.018, 0.04),
    ("LMNN", 0.337, 0.07),
    ("ITML", 0.240, 0.06),
    ("CNN triplet", 0.506, 0.12),
]:
    run.check(f"{method}'s NMI", means.loc[method, "NMI"], expected=expected, within=within)
run.check("chance's Rand index", means.loc["Random clusters", "Rand"], expected=0.556, within=0.01)
run.save(similarity_scores.convert_to_results(scores, run.mask))
