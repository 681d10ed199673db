"""Each loss and layer against its formula."""

import math

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from nextpick.neural import modules  # noqa: E402
from nextpick.neural.losses import first_scale, ranking_loss, supervised_contrastive  # noqa: E402
from nextpick.neural.sampling import gumbel_top_k  # noqa: E402

POSITIVES = {0: [1, 4], 2: [3]}  # query 1 has none


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def units(rows, seed):
    return torch.nn.functional.normalize(torch.from_numpy(normal(rows, 5, seed=seed))).requires_grad_()


def pairs(table):
    return tuple(torch.tensor([(row, column) for row, columns in table.items() for column in columns]).T)


@torch.no_grad()
def test_cross_layer_follows_its_formula():
    layer = modules.CrossLayer(8, np.random.default_rng(0))
    layer.up.bias += torch.from_numpy(normal(8, seed=2))
    weights = modules.stored_weights(layer)
    first = normal(6, 8)
    previous = normal(6, 8, seed=1)
    crossed = previous @ weights["down.weight"] @ weights["up.weight"] + weights["up.bias"]
    found = layer(torch.from_numpy(first), torch.from_numpy(previous))
    np.testing.assert_allclose(found, first * crossed + previous, atol=1e-5)


@torch.no_grad()
def test_history_weights_halve_with_each_unit_and_never_pass_one():
    tower = modules.QueryTower(5, np.random.default_rng(0))
    tower.prior.zero_()
    tower.edge = torch.nn.Identity()
    exponents = torch.arange(-1.0, 4)[:, None]
    (query,) = tower(torch.eye(5), exponents, rows=torch.zeros(5).long(), lengths=torch.tensor([5]))
    np.testing.assert_allclose(query / query[0], [1, 1, 0.5, 0.25, 0.125])


def test_attention_is_a_softmax_over_the_history_and_a_blank():
    queries = normal(3, 2, 4)
    keys = normal(3, 5, 4, seed=1)
    values = normal(3, 5, 4, seed=2)
    padding = np.zeros((3, 5), np.float32)
    expected = []
    for row, length in enumerate([5, 0, 1]):
        padding[row, length:] = -np.inf
        weights = np.exp(queries[row] @ keys[row, :length].T / 2)
        expected.append(weights @ values[row, :length] / (1 + weights.sum(axis=1, keepdims=True)))
    found = modules.attend(*map(torch.from_numpy, (queries, keys, values, padding[:, None])))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_each_head_attends_with_its_own_part_of_the_width():
    parts = [torch.from_numpy(normal(3, length, 6, seed=seed)) for seed, length in enumerate([2, 5, 5])]
    alone = [modules.attend(*(part[:, :, at : at + 2] for part in parts), torch.zeros(3, 1, 5)) for at in (0, 2, 4)]
    np.testing.assert_allclose(modules.attend(*parts, torch.zeros(3, 3, 5)), torch.cat(alone, dim=2), atol=1e-5)


@pytest.mark.parametrize("weighted", [False, True])
def test_contrastive_loss_and_its_gradients_follow_the_formula(weighted):
    queries, items = units(3, 0), units(6, 1)
    weights, left_out = (torch.arange(1.0, 7), pairs({0: [2]})) if weighted else (torch.ones(6), None)
    terms = (7 * queries @ items.T).exp()
    counted = weights.repeat(3, 1)
    counted[0, 2] *= not weighted
    shares = terms / (terms * counted).sum(dim=1, keepdim=True)
    expected = sum(-shares[row, columns].log().mean() for row, columns in POSITIVES.items()) / len(POSITIVES)
    found, _ = supervised_contrastive(queries, items, pairs(POSITIVES), 7.0, weights, left_out)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, (queries, items)) for loss in (found, expected)))


@pytest.mark.parametrize("angle", [0.3, 1.2])
def test_adacos_scale_follows_the_formula(angle):
    angles = torch.tensor([angle, 1.0, 1.3, 2.0])
    items = torch.stack([angles.cos(), angles.sin()], dim=1)
    _, scale = supervised_contrastive(torch.tensor([[1.0, 0]]), items, pairs({0: [0]}), 5.0, torch.ones(4))
    others = sum(math.exp(5 * math.cos(other)) for other in (1.0, 1.3, 2.0))
    assert scale == pytest.approx(math.log(others) / math.cos(min(math.pi / 4, angle)), rel=1e-4)
    assert first_scale(4096) == pytest.approx(11.763, abs=1e-3)


def test_approx_ndcg_ignores_padding_and_lists_with_no_positive():
    scores = torch.tensor([[0.6, 0.8, 9.0], [0.1, 0.2, 0.3]])
    labels, weights = torch.tensor([[True, False, False], [False] * 3]), torch.tensor([[1.0, 1, 0], [1, 1, 1]])
    assert float(ranking_loss("approx-ndcg", scores, labels, weights)) == pytest.approx(-0.655107, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rank-difference", (1 + 4) / 2),
        ("squared-rank-difference", (1 + 16) / 2),
        ("approx-ndcg", -(1 / math.log2(3) + 1 / math.log2(7)) / (1 + 1 / math.log2(3))),
    ],
)
def test_ranking_losses_where_ranks_are_sharp(name, expected):
    """The third entry stands for three negatives, so the positives are 2nd and 6th."""
    labels, weights = torch.tensor([[False, True, False, True]]), torch.tensor([[1.0, 1, 3, 1]])
    assert float(ranking_loss(name, torch.tensor([[40.0, 30, 20, 10]]), labels, weights)) == pytest.approx(expected)


def test_gumbel_top_k_draws_in_proportion_without_replacement():
    weights = np.array([0.5, 0.3, 0.2, 0])
    drawn, rates = gumbel_top_k(np.tile(10 * weights, (20_000, 1)), 2, np.random.default_rng(0))
    second = [sum(first * weight / (1 - first) for first in weights if first != weight) for weight in weights]
    assert (drawn.sum(axis=1) == 2).all()
    np.testing.assert_allclose(drawn.mean(axis=0), weights + second, atol=0.01)
    np.testing.assert_allclose((drawn[:, :3] / -np.expm1(-rates[:, :3])).mean(axis=0), 1, atol=0.05)
    assert gumbel_top_k(weights, 9, np.random.default_rng(0))[0].tolist() == [True, True, True, False]
