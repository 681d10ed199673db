"""The shipped ONNX graphs compute what the modules do. If not, run `make graphs`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from nextpick.neural.histories import EDGE_FEATURES  # noqa: E402
from nextpick.neural.modules import AttentionRanker, QueryTower, Similarity, stored_weights  # noqa: E402
from nextpick.neural.sequence.modules import Block  # noqa: E402
from nextpick.neural.sequence.steps import MARKS, distances  # noqa: E402
from nextpick.neural.serving import GRAPHS, RANKER_PREFIX, graph  # noqa: E402
from nextpick.signals.towers import Towers  # noqa: E402


@pytest.fixture
def random():
    return np.random.default_rng(0)


def normal(random, *shape):
    return random.standard_normal(shape, np.float32)


@torch.no_grad()
def assert_graph_is(name, module, random, inputs, prefix=""):
    for parameter in module.parameters():  # biases start as zeros
        parameter += 0.1 * torch.from_numpy(normal(random, *parameter.shape))
    expected = module(**{key: torch.from_numpy(array) for key, array in inputs.items()})
    found = graph(name).run(stored_weights(module, prefix), **inputs)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=Towers.tolerance, equal_nan=False)


@pytest.mark.parametrize("width", [2, 64])
@pytest.mark.parametrize("lengths", [[], [0], [1], [3, 0, 200, 1]])
def test_the_query_graph_is_the_query_tower(random, width, lengths):
    lengths = np.array(lengths, np.int64)
    inputs = {
        "item_vectors": normal(random, lengths.sum(), width),
        "edges": normal(random, lengths.sum(), EDGE_FEATURES),
        "rows": np.arange(len(lengths)).repeat(lengths),
        "lengths": lengths,
    }
    assert_graph_is("query", QueryTower(width, random), random, inputs)


@pytest.mark.parametrize(("queries", "width", "items"), [(1, 2, 1), (3, 7, 1100)])
def test_the_similarity_graph_is_its_module(random, queries, width, items):
    inputs = {"queries": normal(random, queries, width), "items": normal(random, width, items)}
    assert_graph_is("similarity", Similarity(), random, inputs)


@pytest.mark.parametrize(
    ("item_width", "width", "heads", "features"), [(2, 1, 1, 16), (64, 16, 1, 26), (64, 48, 4, 26)]
)
@pytest.mark.parametrize(("lists", "candidates", "entries"), [(1, 1, 0), (1, 9, 0), (1, 300, 32), (3, 5, 4)])
def test_the_ranker_graph_is_the_ranker(random, item_width, width, heads, features, lists, candidates, entries):
    inputs = {
        "candidates": normal(random, lists, candidates, item_width),
        "features": normal(random, lists, candidates, features),
        "history": normal(random, lists, entries, item_width + EDGE_FEATURES),
        "padding": np.zeros((lists, heads, entries), np.float32),
    }
    inputs["padding"][1:, :, 2:] = -np.inf
    assert_graph_is("ranker", AttentionRanker(item_width, width, features, random), random, inputs, RANKER_PREFIX)


@pytest.mark.parametrize("width", [2, 64])
@pytest.mark.parametrize(("windows", "length"), [(1, 1), (1, 2), (3, 20)])
def test_the_block_graph_is_the_block_also_with_padding(random, width, windows, length):
    inputs = {
        "steps": normal(random, windows, length, width),
        "marks": normal(random, windows, length, MARKS),
        "distances": distances(length),
    }
    inputs["steps"][1:, 5:] = 0
    assert_graph_is("block", Block(width, random), random, inputs)


def test_threads_share_a_graph_between_models(random):
    def run(width):
        random = np.random.default_rng(width)
        return graph("query").run(
            stored_weights(QueryTower(width, random)),
            item_vectors=normal(random, 500, width),
            edges=normal(random, 500, EDGE_FEATURES),
            rows=np.arange(5).repeat(100),
            lengths=np.full(5, 100),
        )

    widths = range(2, 100)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(run, widths)), list(map(run, widths)))


def test_no_graph_holds_a_path_of_the_machine_that_exported_it():
    assert [path.name for path in GRAPHS.iterdir() if b".py" in path.read_bytes()] == []
