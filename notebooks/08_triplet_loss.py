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
#       margin: [0.01, 0.1, 1.0, 10.0, 100.0]
# ---

# %% [markdown]
# # The triplet loss
#
# The [last chapter](07_representation.ipynb)'s network turns a patient into a vector. We want those
# who will develop the same disease to lie close together. The obvious loss, the distance between
# such patients, has a perfect and useless solution: put everyone on one point.
#
# {cite:t}`suo2018` borrow the triplet loss from face recognition {cite:p}`schroff2015`. **Does it
# prevent that collapse?**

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
learning_rate = 0.002
max_epochs = 30
patience = 5
margin = [0.1, 1.0, 10.0]

# %% tags=["hide-cell"]
from itertools import permutations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.decomposition import PCA

import phenokin as pk
from phenokin.report.networks import plot_training_history
from phenokin.report.similarity import plot_densities, score_confusion
from phenokin.runs.chapter import Chapter
from phenokin.runs.network_fitting import fit_on_paper_split, get_network_parameters
from phenokin.similarity.cnn import losses
from phenokin.similarity.cnn.sampling import BalancedSampler
from phenokin.similarity.metrics import confusion_matrix
from phenokin.similarity.neighbors import NeighborIndex
from phenokin.similarity.networks import CollapseError

run = Chapter("triplet_loss", globals())
g = margin[len(margin) // 2]
network = pk.TripletCNN(margin=g, **get_network_parameters(globals()))

# %% [markdown]
# ## The geometry of the margin
#
# A triplet is an **anchor** $a$, a **positive** $p$ of the same class and a **negative** $n$ of
# another. The negative should be farther from the anchor than the positive is, by a margin $g$ in
# squared distance (the paper's Eqs. 6 and 7):
#
# $$L = \frac{1}{|T|} \sum_{(a, p, n) \in T}
# \max\bigl(0,\; \lVert h_a - h_p \rVert^2 + g - \lVert h_a - h_n \rVert^2\bigr).$$


# %%
def compute_hinge_loss(a, p, n, g):
    return np.maximum(0, ((a - p) ** 2).sum(-1) + g - ((a - n) ** 2).sum(-1))


# %% tags=["hide-input"]
figure, axes = plt.subplots(figsize=(5.2, 3.9))
grid_points = np.stack(np.meshgrid(*[np.linspace(-2, 2, 201)] * 2), axis=-1)
grid_losses = compute_hinge_loss(np.zeros(2), np.array([1, 0]), grid_points, g=1)
contours = axes.contourf(
    *grid_points.T, grid_losses.T, np.linspace(1e-9, 2, 9), cmap="Oranges", alpha=0.7
)
axes.add_patch(plt.Circle((0, 0), 1, fill=False, linestyle="--", color="0.2"))
axes.plot([0, 1], [0, 0], "o", color="C0")
annotations = {"anchor": (0, 0.12), "positive": (1.05, 0.12), "too near": (0, -0.6)}
annotations |= {"within the margin": (0, -1.22), "far enough: no loss": (0, -1.75)}
for text, position in annotations.items():
    axes.text(*position, text, ha="center")
axes.set(aspect="equal", xlabel="First entry of h", ylabel="Second entry of h")
axes.grid(False)
figure.colorbar(contours, label="Loss of a negative placed here", format="{x:.2f}")
run.figure(figure, "The loss of one triplet (the paper's Fig. 3), with a margin of 1.")

# %% [markdown]
# Inside the dashed circle the negative is nearer than the positive. In the ring around it the order
# is right, but not by enough. Beyond the ring the triplet has zero loss and zero gradient.
#
# The paper does not say how it draws triplets. We take the same number of patients from each class,
# and use every triplet among them. The library gets that sum from one sort for each anchor, without
# listing them; here it is beside the plain sum.

# %% tags=["nbval-check-output"]
h = np.array([[0.0, 0], [1, 0], [0, 1], [1, 1], [3, 1]])
y = np.array([0, 0, 0, 1, 1])
triplets = [(a, p, n) for a, p, n in permutations(range(5), 3) if y[a] == y[p] != y[n]]
naive_loss = np.mean([compute_hinge_loss(h[a], h[p], h[n], g=1) for a, p, n in triplets])


def compute_batch_all_loss(h, y, g):
    different = y[:, None] != y
    same = ~different & ~np.eye(len(y), dtype=bool)
    return float(losses.compute_triplet_loss(-cdist(h, h, "sqeuclidean"), same, different, g))


library_loss = compute_batch_all_loss(h, y, g=1)
print(f"{len(triplets)} triplets: {naive_loss:.4f} by hand, {library_loss:.4f} by the library")

# %% [markdown]
# ## Training
#
# We split {glue:text}`source` 0.75 / 0.10 / 0.15, as the paper does. After each epoch the
# validation patients rank a sample of the training patients. The share of their triplets that are
# in the right order is an AUC, for which chance is 0.5, and the epoch with the highest is kept.

# %%
trained_network, split = fit_on_paper_split(run, network, run.inputs, seed)
untrained_network, _ = fit_on_paper_split(
    run, clone(network).set_params(max_epochs=0), run.inputs, seed
)
test = split.test


def compute_macro_f1(model, subset):
    """Return the exact macro F1 and its masked value."""
    confusion = confusion_matrix(subset.labels, model.predict(subset.visits))
    return score_confusion(confusion, run.mask).loc["F1"]


# %% tags=["hide-cell"]
def compute_2d_projection(vectors):
    """Return the first two principal components. Unlike PCA, this accepts one dimension."""
    centered = np.pad(vectors - vectors.mean(axis=0), [(0, 0), (0, 1)])
    return centered @ np.linalg.svd(centered, full_matrices=False).Vh[:2].T


toy_vectors = np.random.default_rng(0).normal(size=(30, 4))
assert np.allclose(abs(compute_2d_projection(toy_vectors)), abs(PCA(2).fit_transform(toy_vectors)))
assert not compute_2d_projection(toy_vectors[:, :1])[:, 1].any()

# %% tags=["hide-input"]
figure, (left, right) = plt.subplots(1, 2)
curves = {"training_loss": "Training, with dropout", "validation_loss": "Validation"}
plot_training_history(trained_network.history_, curves, "Triplet loss", left)
plot_training_history(trained_network.history_, {"validation_auc": ""}, "Validation AUC", right)
for axes in (left, right):
    axes.axvline(trained_network.best_epoch_, color="0.4", linestyle=":")
run.figure(figure, "Learning curves, which the paper does not show. The dotted epoch was kept.")

figure, panels = plt.subplots(1, 2)
for axes, model, title in zip(
    panels, [untrained_network, trained_network], ["Before training", "After"], strict=True
):
    projection = compute_2d_projection(model.transform(test.visits))
    plot_densities(projection, test.labels, run.mask, axes)
    axes.set(title=title, xlabel="First principal component", ylabel="Second principal component")
figure.legend(*panels[1].get_legend_handles_labels(), loc="outside right center", frameon=False)
run.figure(
    figure,
    "Test patients' vectors (compare the paper's Fig. 5). Contours hold 80% and 40% of a class.",
)
_, f1_before = compute_macro_f1(untrained_network, test)
exact_f1, f1_after = compute_macro_f1(trained_network, test)
best_epoch_scores = trained_network.history_.loc[trained_network.best_epoch_]
run.glue(
    source=run.inputs.description,
    best_epoch=trained_network.best_epoch_,
    auc=best_epoch_scores["validation_auc"],
    f1_before=f1_before,
    f1_after=f1_after,
)
run.glue_unmasked(margin=g)

# %% [markdown]
# Epoch {glue:text}`best_epoch` was kept, with an AUC of {glue:text}`auc:.2f`. Training took the
# macro F1 of a five-neighbour vote on the test patients from {glue:text}`f1_before:.2f` to
# {glue:text}`f1_after:.2f`. That is one split and one start; the
# [prediction chapter](10_confusion_matrices.ipynb#prediction-table) has the mean and its interval.
# The paper reports 0.77, on other data.
#
# As a negative control, we train once more with the training and validation labels permuted. A
# score above chance would then mean that the test labels reach the model by some other route.

# %%
rng = np.random.default_rng(seed)
permuted_train, permuted_validation = (
    (subset.visits, rng.permutation(subset.labels)) for subset in (split.train, split.validation)
)
try:
    null_network = run.fit(network, *permuted_train, validation=permuted_validation)
    _, null_f1 = compute_macro_f1(null_network, test)
    chance_f1 = 1 / len(null_network.classes_)
    run.show_note(f"On permuted labels macro F1 is {null_f1:.2f}. Chance is about {chance_f1:.2f}.")
except CollapseError:
    null_f1 = 0
    run.show_note("On permuted labels the network collapsed, and predicts nothing.")

# %% [markdown]
# ## Does the margin matter?
#
# It looks like the setting to tune. But the vectors are not normalised: doubling the filters'
# weights doubles every vector, and a margin of $4g$ then requires exactly what $g$ did. So the
# network can meet any margin by scaling its vectors. We try several, and measure the **spread**:
# the median squared distance between patients of different classes.

# %%
rows, exact_f1s = {}, {}
for value in margin:
    try:
        model, _ = fit_on_paper_split(
            run, clone(network).set_params(margin=value), run.inputs, seed
        )
    except CollapseError as error:
        rows[value] = {"spread": error.history["spread"].iloc[-1]}
        continue
    epoch_scores = model.history_.loc[model.best_epoch_]
    exact_f1s[value], f1 = compute_macro_f1(model, split.validation)
    rows[value] = {
        "spread": epoch_scores["spread"],
        "validation AUC": epoch_scores["validation_auc"],
        "validation F1": f1,
    }
by_margin = pd.DataFrame(rows).T.rename_axis("margin")

# %% tags=["hide-input"]
run.table(by_margin, "One fit a margin. A row without scores collapsed.", unmasked=["spread"])
run.glue(worst_f1=by_margin["validation F1"].min(), best_f1=by_margin["validation F1"].max())

# %% [markdown]
# Among the fits that did not collapse, F1 runs from {glue:text}`worst_f1:.3f` to
# {glue:text}`best_f1:.3f`. Each is a single fit, so that range includes the noise of training. The
# margin, which the paper does not give, sets the unit of length, and reaches the predictions only
# through training. A large margin needs more steps to reach that scale. A small one is dominated by
# dropout noise; the network reduces that noise by shrinking its vectors, and the L2 penalty can
# then drive them to zero.
#
# ## How collapse looks
#
# With everyone on one point, every triplet costs exactly $g$. That is no longer a perfect score,
# but it beats any embedding whose loss is *above* $g$. Batch-hard mining often produces such a
# loss: it gives each anchor only its farthest positive and its nearest negative.


# %%
def compute_batch_hard_loss(h, y, g):
    squared_distances, same = cdist(h, h, "sqeuclidean"), y[:, None] == y
    farthest = np.where(same, squared_distances, 0).max(1)
    nearest = np.where(same, np.inf, squared_distances).min(1)
    return np.maximum(0, farthest + g - nearest).mean()


# %% [markdown]
# Take the trained network's vectors for a batch of validation patients, and shrink them towards one
# point. Which loss rises?

# %%
y = split.validation.labels.to_numpy()
batch = BalancedSampler(y, np.random.default_rng(seed)).sample_batch(128)
h, y = trained_network.transform(split.validation.visits[batch]), y[batch]
scales = np.linspace(0, 1, 21)
losses_by_scale = pd.DataFrame(
    {
        "All triplets": [compute_batch_all_loss(scale * h, y, g) for scale in scales],
        "Hardest triplets": [compute_batch_hard_loss(scale * h, y, g) for scale in scales],
    },
    index=scales,
)

# %% tags=["hide-input"]
figure, panels = plt.subplots(1, 2, figsize=(7, 2.8))
for axes, name in zip(panels, losses_by_scale, strict=True):
    axes.plot(losses_by_scale[name])
    axes.axhline(g, color="0.4", linestyle=":")
    axes.set(title=name, xlabel="Size (0 is collapsed, 1 as trained)", ylabel="Loss")
run.figure(figure, "The same embedding at smaller sizes. The dotted line is the margin.")
run.glue(
    batch_all_loss=losses_by_scale["All triplets"].iloc[-1],
    batch_hard_loss=losses_by_scale["Hardest triplets"].iloc[-1],
)

# %% [markdown]
# Collapse costs {glue:text}`margin:g`. As trained, all triplets cost
# {glue:text}`batch_all_loss:.2f` and the hardest ones {glue:text}`batch_hard_loss:.2f`. Wherever
# classes overlap, the farthest positive lies beyond the nearest negative, and the quickest way to
# lower that loss is to shrink. This is why we use all triplets.
#
# A penalty that is far too heavy can still cause a collapse. Here we set one on purpose.

# %%
overregularized_network = clone(network).set_params(l2=100.0, max_epochs=6, patience=None)
try:
    history = fit_on_paper_split(run, overregularized_network, run.inputs, seed)[0].history_
    run.show_note("An early epoch had not yet collapsed, and the library kept that one.")
except CollapseError as error:
    history = error.history
    run.show_note(f"The library refused: {error}")

# %% tags=["hide-input"]
figure, (left, right) = plt.subplots(1, 2, figsize=(7, 2.8))
plot_training_history(history, {"validation_loss": ""}, "Validation loss", left)
left.set_ylim(bottom=0)
left.set_ylim(top=1.3 * left.get_ylim()[1])
log_spread = np.log10(history[["spread"]].clip(lower=1e-20))
plot_training_history(log_spread, {"spread": ""}, "Spread, as a power of ten", right)
run.figure(figure, "A collapse: the loss rests at the margin while the distances vanish.")

# %% [markdown]
# Nothing in the loss looks alarming, and a vote among identical neighbours goes to the largest
# class, which on unbalanced data is a respectable accuracy. Only the spread reveals the collapse.
# The library never keeps an epoch whose spread is under 2% of the untrained network's.
#
# The fitted network, and each patient's five nearest in the whole cohort, go to the `private`
# directory.

# %% tags=["hide-cell"]
run.check("the validation AUC", best_epoch_scores["validation_auc"], expected=0.87, within=0.04)
run.check("the test F1", f1_after, expected=0.8, within=0.1)
run.check("the untrained F1", f1_before, expected=0.40, within=0.1)
run.check("the F1 on permuted labels", null_f1, expected=0.25, within=0.25)
run.check("the spread of a collapse", history["spread"].iloc[-1], expected=0, within=1e-5)
results = by_margin.reset_index().melt("margin", var_name="measure").dropna(ignore_index=True)
results["masked_value"] = run.mask.round_scores(results["value"])
results.loc[results["measure"] == "spread", "masked_value"] = results["value"].round(3)
results.loc[results["measure"] == "validation F1", "value"] = results["margin"].map(exact_f1s)
results.loc[len(results)] = [g, "test F1", exact_f1, f1_after]
run.save(results)

patient_ids, vectors = run.inputs.visits.patient_ids, trained_network.transform(run.inputs.visits)
index = NeighborIndex(vectors, "euclidean", patient_ids.argsort().argsort())
neighbor_squared_distances, neighbor_indices = index.find_nearest_excluding_self(
    vectors, trained_network.n_neighbors
)
query_indices, ranks = np.indices(neighbor_indices.shape).reshape(2, -1)
neighbor_columns = {
    "patient_id": patient_ids[query_indices],
    "rank": ranks + 1,
    "neighbour_id": patient_ids[neighbor_indices.ravel()],
}
run.save_private_table(
    "neighbours",
    pd.DataFrame(neighbor_columns).assign(distance=np.sqrt(neighbor_squared_distances.ravel())),
)
run.save_private_model("triplet", trained_network)
