import numpy as np
import pytest
from matplotlib.figure import Figure

from phenokin import TripletCNN
from phenokin.report.masking import Mask
from phenokin.report.networks import compute_code_vectors, plot_hubness
from phenokin.similarity.sequences import to_visit_sequences

UNMASKED, MASKED = Mask(active=False), Mask(active=True)
# Ten patients have "rare", three times each, and eleven have the other codes.
TRAIN = to_visit_sequences([[["cough", "fever", "wheeze"]]] * 11 + [[["rare"]] * 3] * 10)


@pytest.fixture(scope="module")
def network():
    """Return an untrained network with known embeddings of cough, fever, rare and wheeze."""
    network = TripletCNN(embedding_size=3, n_filters=1, max_epochs=0, random_state=0)
    network.fit(TRAIN, ["a"] * 11 + ["b"] * 10)
    network.weights_["embedding"] = np.array([[3.0, 0, -5], [0, 2, 0], [0, 0, 9], [1, 0.1, 0]])
    network.weights_["embedding_bias"] = np.array([0.5, 0, 0])
    return network


def test_code_vectors_are_increments_to_an_empty_visit_sorted_by_length(network):
    vectors = compute_code_vectors(network, TRAIN, UNMASKED).droplevel("name")
    assert vectors.index.tolist() == ["rare", "cough", "fever", "wheeze"]
    assert vectors.loc["cough"].tolist() == [3, 0, 0]


def test_code_vectors_omit_a_code_of_ten_patients_when_masked(network):
    vectors = compute_code_vectors(network, TRAIN, MASKED)
    assert vectors.index.tolist() == [(code, code) for code in ("cough", "fever", "wheeze")]


def test_hubness_plot_hides_the_first_ten_patients():
    neighbor_indices = np.array([0] * 21 + list(range(1, 20))).reshape(8, 5)
    exact, masked = (
        plot_hubness(neighbor_indices, "", mask, Figure().subplots()).lines[0].get_xydata()
        for mask in (UNMASKED, MASKED)
    )
    assert exact[[0, -1]].tolist() == [[1, 21 / 40], [20, 1]]
    assert masked[:, 0].tolist() == [15, 20]
