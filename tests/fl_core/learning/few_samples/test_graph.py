import numpy as np
import pytest
import torch
from sklearn.neighbors import kneighbors_graph

from fl_core.learning.few_samples import graph


def test_guesses_spread_as_on_the_dense_normalised_graph(monkeypatch):
    monkeypatch.setattr(graph, "_PAIRS_AT_ONCE", 100)
    rng = np.random.default_rng(0)
    features, guesses = rng.normal(3, 1, (30, 6)), rng.dirichlet(np.ones(4), 30)
    edges = kneighbors_graph(features - features.mean(axis=0), 3, mode="distance", metric="cosine")
    edges.data = (1 - edges.data) ** 3
    weights = (edges + edges.T).toarray()
    weights /= np.sqrt(np.outer(weights.sum(axis=1), weights.sum(axis=1)))
    wanted = guesses
    for _ in range(5):
        wanted = 0.7 * weights @ wanted + 0.3 * guesses
    found = graph.Graph.of(torch.from_numpy(features), 3).spread(torch.from_numpy(guesses), 0.7)
    np.testing.assert_allclose(found, wanted / wanted.sum(axis=1, keepdims=True), rtol=1e-6)


@pytest.mark.parametrize("count", [2, 5])
def test_images_that_are_all_alike_and_fewer_than_the_neighbours_keep_their_guesses(count):
    guesses = torch.tensor([[0.2, 0.8]] * count)
    torch.testing.assert_close(graph.Graph.of(torch.ones(count, 3), 10).spread(guesses, 0.7), guesses)


def test_a_lean_towards_one_class_is_evened_out_but_a_class_that_is_plainly_absent_is_not_invented():
    leaning = torch.tensor([[0.8, 0.2]] * 5 + [[0.6, 0.4]] * 5)
    assert graph.evened_out(leaning).argmax(dim=1).tolist() == [0] * 5 + [1] * 5
    absent = torch.tensor([[0.999, 0.001]] * 10)
    assert graph.evened_out(absent).argmax(dim=1).tolist() == [0] * 10


def test_a_site_that_seems_to_hold_half_of_the_classes_counts_for_a_sixty_fourth():
    assert (float(graph.evenness(torch.eye(4))), float(graph.evenness(torch.eye(4)[:2]))) == pytest.approx(
        (1, 1 / 64), rel=1e-4
    )
