from itertools import product

import numpy as np
import pytest
from logs import rows_of, scored_of

from nextpick.data.pool import Pool
from nextpick.decide.calibration import fit_stack, log_shares, sigmoid
from nextpick.decide.expected_f1 import best_sets, choose
from nextpick.kernels.arrays import NOTHING, Ragged


def every_choice(p, nothing):
    """{(the chosen items, whether NOTHING is chosen): expected F1}, over every subset and every outcome."""
    sets = np.array(list(product([0, 1], repeat=len(p))), int)
    chances, sizes = np.where(sets, p, 1 - p).prod(axis=1), sets.sum(axis=1)
    values = {}
    for chosen, extra in product(sets, [0, 1]):
        size = chosen.sum() + extra
        value = chances @ (2 * (sets @ chosen) / np.maximum(size + sizes, 1)) + extra * 2 * nothing / (size + 1)
        values[tuple(np.flatnonzero(chosen).tolist()), bool(extra)] = value
    return values


@pytest.mark.parametrize(
    ("p", "chosen", "value"),
    [
        ([0.9, 0.3], [0], 0.81),
        ([0.3, 0.2], [0, NOTHING], 0.563333),
        ([0.5, 0.4, 0.3], [0, 1, 2], 0.512),
        ([], [NOTHING], 1),
        ([0, 0], [NOTHING], 1),
        ([1, 1, 0], [0, 1], 1),
    ],
)
def test_known_answers(p, chosen, value):
    ranked, nothing = scored_of([dict(enumerate(p))]), np.array([np.prod(1.0 - np.array(p))])
    assert best_sets(ranked, nothing).items.tolist() == chosen
    assert choose(ranked.offsets, ranked.scores, nothing)[2] == pytest.approx([value], abs=1e-6)


@pytest.mark.parametrize("own_model", [False, True])
def test_no_set_beats_the_chosen_one(own_model):
    rng = np.random.default_rng(0)
    lists = [np.sort(rng.random(rng.integers(7)) ** rng.choice([1, 3]))[::-1] for _ in range(60)]
    nothing = rng.random(60) if own_model else np.array([np.prod(1 - p) for p in lists])
    ranked = scored_of([dict(enumerate(p)) for p in lists])
    reported = choose(ranked.offsets, ranked.scores, nothing)[2]
    for p, empty, found, value in zip(lists, nothing, rows_of(best_sets(ranked, nothing)), reported, strict=True):
        values = every_choice(p, empty)
        choice = tuple(item for item in found if item != NOTHING), NOTHING in found
        assert [values[choice], value] == pytest.approx([max(values.values())] * 2, abs=1e-6)
        assert list(found.values()) == pytest.approx([*p[: len(choice[0])], *[empty] * choice[1]])


def test_sigmoid_and_log_shares_do_not_overflow():
    with np.errstate(over="raise"):
        assert sigmoid(np.array([-1e9, 0, np.log(3), 1e9])) == pytest.approx([0, 0.5, 0.75, 1])
        shares = log_shares(Pool(Ragged.of([[0, 1], [], [0], []])), np.array([1000, 1000 + np.log(3), -1000]))
    assert np.exp(shares) == pytest.approx([0.25, 0.75, 1])


@pytest.mark.parametrize(("weights", "shift"), [([2.0], 0), ([0.3], 0), ([0.6, 1.0], 0), ([1.0], 30), ([1.0], -30)])
def test_a_stack_recovers_planted_weights(weights, shift):
    rng = np.random.default_rng(1)
    scores = rng.normal(size=(len(weights), 30_000))
    truth = sigmoid(np.array(weights) @ scores - 2)
    found, bias = fit_stack(list(scores + shift), rng.random(30_000) < truth)
    assert found == pytest.approx(weights, abs=0.08)
    assert np.abs(sigmoid(np.array(found) @ (scores + shift) + bias) - truth).mean() < 0.01


@pytest.mark.parametrize("cut", [-9, 0, 9])
def test_a_stack_never_reverses_a_ranker_even_on_contrary_or_constant_labels(cut):
    scores = np.random.default_rng(2).normal(size=500)
    weights, bias = fit_stack([scores], scores < cut)
    assert weights[0] > 0
    assert sigmoid(weights[0] * scores + bias).mean() == pytest.approx((scores < cut).mean(), abs=0.01)
