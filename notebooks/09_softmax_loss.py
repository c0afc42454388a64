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
# ---

# %% [markdown]
# # The softmax loss
#
# The second model of {cite:t}`suo2018` keeps [the same network](07_representation.ipynb), and asks
# of each pair of patients one question: will they develop the same disease? The probability of a
# yes is their similarity. It is the paper's best model, with an accuracy of 0.84 against the
# [triplet loss](08_triplet_loss.ipynb)'s 0.77.
#
# So we might use it to show a doctor the patients most like the one in front of them. **Whom would
# it show?**

# %% tags=["parameters", "hide-cell"]
data = "synthetic"
study = None
profile = "quick"
seed = 0
n_patients = None
out = "_build"
embedding_size = 64
filter_widths = [3, 4, 5]
n_filters = 64
batch_size = 128
learning_rate = 0.005
max_epochs = 30
patience = 5
n_neighbors = 5

# %% tags=["hide-cell"]
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

import phenokin as pk
from phenokin.report import networks as report
from phenokin.report.similarity import score_confusion
from phenokin.runs.chapter import Chapter
from phenokin.runs.network_fitting import fit_on_paper_split, get_network_parameters
from phenokin.similarity.metrics import confusion_matrix, retrieval_scores
from phenokin.similarity.neighbors import NeighborIndex

run = Chapter("softmax_loss", globals())
settings = get_network_parameters(globals()) | {"n_neighbors": n_neighbors}

# %% [markdown]
# ## The bilinear score
#
# Two vectors give a score $S$ and a joint vector $H$ (the paper's Eq. 3). A softmax layer with two
# outputs reads both, which comes to a logistic function $\sigma$ of a weighted sum:
#
# $$S = h_i^\top M h_j, \quad M = L^\top L, \qquad H = W_h h_i + W_h h_j, \qquad
# \hat y = \sigma(a S + w^\top H + b).$$
#
# Training minimises the cross-entropy between $\hat y$ and whether the pair shares a class (Eq. 4).
#
# The paper writes $M = L^\top L$ to make the score symmetric, but it does more than that. It makes
# $S = (L h_i) \cdot (L h_j)$ a plain inner product in a smaller space. So $h^\top M h = \lVert L h
# \rVert^2$ is never negative, which is to say that $M$ is **positive semi-definite**, and
#
# $$S_{ii} + S_{jj} - 2 S_{ij} = \lVert L h_i - L h_j \rVert^2 \ge 0.$$
#
# Whatever $L$ is, two patients score at least as well with themselves, taken together, as with each
# other. We try that on random vectors, with each sign of $a$.

# %% tags=["nbval-check-output"]
rng = np.random.default_rng(0)
h, L, W_h, w = rng.random((6, 4)), rng.normal(size=(2, 4)), rng.normal(size=(4, 4)), rng.random(4)
S = h @ L.T @ L @ h.T
H = (h @ W_h.T)[:, None] + h @ W_h.T
pairs = np.triu_indices(6, 1)

for a in (1, -1):
    log_odds = a * S + H @ w
    self_advantage = log_odds.diagonal()[:, None] + log_odds.diagonal() - 2 * log_odds
    print(f"a = {a:+}: like beats unlike in {(self_advantage[pairs] > 0).sum()} of 15 pairs")

# %% [markdown]
# The sign matters. A softmax layer starts with random weights, so $a$ starts negative half the
# time, and then no $L$, $W_h$ or $w$ can score the pairs within each of two classes above the pairs
# between them. Training can shrink $L$ to nothing before $a$ changes sign. The library fixes
# $a = 1$, which loses nothing, since $L$ can take any scale.
#
# ## What H can and cannot add
#
# $H$ has a whole matrix of weights, but no non-linearity follows it. With $u = W_h^\top w$,
#
# $$w^\top H = u^\top h_i + u^\top h_j.$$

# %% tags=["nbval-check-output"]
patient_terms = h @ W_h.T @ w
print(
    "H is one number for each patient:", np.allclose(H @ w, patient_terms[:, None] + patient_terms)
)

# %% [markdown]
# So $H$ has no interaction between the two patients. It only raises or lowers all of one patient's
# scores: it is a **popularity** term. Among one query's candidates, $u^\top h_i$ is a constant, and
# $u^\top h_j$ is the same for every query.
#
# It does have one use. Vectors are never negative, so they all point roughly one way, and inner
# products should be taken from their centre $c$. Expanding $(h_i - c)^\top M (h_j - c)$ gives $S$
# and terms of just this form. The library learns $u$ directly, on vectors that are already centred
# and scaled.
#
# ## Training
#
# We train on {glue:text}`source`, and compute the probability by hand for pairs of test patients.

# %%
network, split = fit_on_paper_split(run, pk.SoftmaxCNN(**settings), run.inputs, seed)
train, test, weights = split.train, split.test, network.weights_


def compute_score_terms(vectors):
    """Return each patient's projection L h and popularity u'h."""
    h = (vectors - weights["centre"]) / weights["scale"]
    return h @ weights["matching"].T, h @ weights["popularity"]


z, popularity = compute_score_terms(network.transform(test.visits))
y_hat = expit((z * z[::-1]).sum(axis=1) + popularity + popularity[::-1] + weights["pair_bias"])

# %% tags=["nbval-check-output"]
distance = network.pair_distances(test.visits, test.visits[::-1])
print("The library's distance is one minus it:", np.allclose(distance, 1 - y_hat, atol=1e-4))

# %% tags=["hide-input"]
figure, (left, middle, right) = plt.subplots(1, 3, figsize=(8, 2.9))
curves = {"training_loss": "Training", "validation_loss": "Validation"}
report.plot_training_history(network.history_, curves, "Cross-entropy", left)
curves = {"validation_auc": "AUC of pairs", "validation_f1": "F1 of the vote"}
history = network.history_[list(curves)].apply(run.mask.round_scores)
report.plot_training_history(history, curves, "Validation score", middle)
for axes in (left, middle):
    axes.axvline(network.best_epoch_, color="0.4", linestyle=":")
eigenvalues = np.linalg.svdvals(weights["matching"]) ** 2
shares = eigenvalues / eigenvalues.sum()
right.bar([str(index + 1) for index in range(len(shares[:10]))], shares[:10])
right.set(xlabel="Eigenvalue of M", ylabel="Share of their sum")
run.figure(figure, "Training the model of the paper's Fig. 2. The dotted epoch was kept.")
n_classes = len(network.classes_)
leading_share = shares[: n_classes - 1].sum()
run.glue(
    source=run.inputs.description,
    n_classes=n_classes,
    n_axes=n_classes - 1,
    leading_share=leading_share,
)

# %% [markdown]
# The loss depends only on class, and the centres of {glue:text}`n_classes` classes span at most
# {glue:text}`n_axes` dimensions. That many eigenvalues hold {glue:text}`leading_share:.0%` of $M$.
# The higher that share, the less $L h$ keeps about a patient besides their likely class.
#
# ## Who are the neighbours?
#
# A distance is smallest for the patient who is most like you. An inner product is largest for the
# one who lies *farthest out* in your direction. Three patients on a line show the difference.

# %% tags=["nbval-check-output"]
points = np.array([1.0, 2.0, 9.0])
print("nearest by distance:     ", points[np.abs(points[:, None] - points).argmin(axis=1)])
print("nearest by inner product:", points[(points[:, None] * points).argmax(axis=1)])

# %% [markdown]
# By inner product, the extreme patient ranks first for every query, even above the query itself.
# Now we list each test patient's neighbours under the softmax score, and under the triplet
# network's distance. To see how much of the outcome is owed to the popularity term, we also rank by
# $S$ alone.

# %%
triplet_estimator = pk.TripletCNN(n_neighbors=n_neighbors, random_state=seed)
triplet_network, _ = fit_on_paper_split(run, triplet_estimator, run.inputs, seed)
k = min(n_neighbors, len(train.labels))
z_train, _ = compute_score_terms(network.vectors_)
inner_product_index = NeighborIndex(z_train, "inner", tie_ranks=np.arange(len(z_train)))
neighbors_by_method = {
    "CNN softmax": network.kneighbors(test.visits, k, return_distance=False),
    "CNN softmax, S alone": inner_product_index.find_nearest(z, k)[1],
    "CNN triplet": triplet_network.kneighbors(test.visits, k, return_distance=False),
}
scores = pd.DataFrame(
    {
        method: retrieval_scores(test.labels, train.labels, neighbor_indices)
        for method, neighbor_indices in neighbors_by_method.items()
    }
).T
exact_f1s = {}
for method, model in {"CNN softmax": network, "CNN triplet": triplet_network}.items():
    confusion = confusion_matrix(test.labels, model.predict(test.visits))
    exact_f1s[method], scores.loc[method, "F1"] = score_confusion(confusion, run.mask).loc["F1"]

# %% tags=["hide-input"]
caption = "Precision at k is the share of neighbours who are in the patient's own class."
run.table(scores.rename_axis("ranking"), caption, counts=["distinct neighbours"], decimals=2)

figure, axes = plt.subplots()
for method, neighbor_indices in neighbors_by_method.items():
    report.plot_hubness(neighbor_indices, method, run.mask, axes)
axes.legend(loc="lower right")
run.figure(figure, "How few patients fill the neighbour lists. The paper does not look at this.")

norms, softmax_neighbors = np.linalg.norm(z_train, axis=1), neighbors_by_method["CNN softmax"]
distinct_counts = scores["distinct neighbours"]
run.glue(
    n_test=run.mask.count(len(test.labels)),
    n_distinct_softmax=run.mask.count(distinct_counts["CNN softmax"]),
    n_distinct_bilinear=run.mask.count(distinct_counts["CNN softmax, S alone"]),
    n_distinct_triplet=run.mask.count(distinct_counts["CNN triplet"]),
    norm_ratio=norms[softmax_neighbors].mean() / norms.mean(),
    softmax_f1=scores.loc["CNN softmax", "F1"],
    triplet_f1=scores.loc["CNN triplet", "F1"],
)

# %% [markdown]
# The lists of the {glue:text}`n_test` test patients hold {glue:text}`n_distinct_triplet` different
# people under the triplet distance, and {glue:text}`n_distinct_softmax` under the softmax score.
# Without the popularity term they hold {glue:text}`n_distinct_bilinear`, so removing it does not
# solve the problem. On average a listed patient lies {glue:text}`norm_ratio:.1f` times as far from
# the centre as a training patient does: the score ranks the most extreme patients of a class first
# for every query that resembles that class.
#
# That need not hurt a vote. Macro F1 is {glue:text}`softmax_f1:.2f` here, and
# {glue:text}`triplet_f1:.2f` for the triplet network. One split cannot rank them; the
# [next chapter](10_confusion_matrices.ipynb#prediction-verdicts) judges that over several. But the
# paper's scores measure only the vote. To *show* someone similar patients, use the triplet network,
# and remember that it too was trained only on class labels.

# %% tags=["hide-cell"]
run.check("the test F1", scores.loc["CNN softmax", "F1"], expected=0.84, within=0.06)
run.check("the leading eigenvalues' share", leading_share, expected=0.85, within=0.15)
run.check("the softmax head's neighbours", distinct_counts["CNN softmax"], expected=40, within=35)
run.check("the triplet head's neighbours", distinct_counts["CNN triplet"], expected=700, within=200)
results = scores[["precision at k", "F1"]].rename_axis("method").reset_index()
results = results.melt("method", var_name="measure").dropna()
results["masked_value"] = run.mask.round_scores(results["value"])
results.loc[results["measure"] == "F1", "value"] = results["method"].map(exact_f1s)
run.save(results)
run.save_private_model("softmax", network)
