"""Train the transformer and the items' vectors with a sampled softmax."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, row_ids, slices
from nextpick.neural.devices import device, to_array, to_tensor, using_device
from nextpick.neural.modules import Dense, sparse_embedding, stored_weights, unit_length
from nextpick.neural.optimisers import Optimisers
from nextpick.neural.retrieval import ItemInputs, renumber
from nextpick.neural.sampling import gumbel_top_k, inclusion_chance
from nextpick.neural.sequence.examples import Batch, SequenceWindows
from nextpick.neural.sequence.modules import Block
from nextpick.neural.sequence.serving import block_prefix
from nextpick.neural.sequence.settings import SequenceNetwork
from nextpick.neural.sequence.steps import distances
from nextpick.neural.settings import ID_DROPOUT

_DRAW_POWER = 0.5  # negatives are drawn in proportion to their events to this power
_LAST_RATE_FACTOR = 0.1
_CATEGORY_SHARE = 0.5  # of an id's learning rate
_EMBEDDED_AT_ONCE = 65_536


class SequenceModel(nn.Module):
    """The items' embedding and the blocks that the `settings` name, from `inputs` by item code and `random` weights."""

    def __init__(self, inputs: ItemInputs, settings: SequenceNetwork, random: np.random.Generator) -> None:
        super().__init__()
        assert inputs.ids is not None
        self.ids = sparse_embedding(inputs.ids)
        self.category_codes = [codes for codes, _ in inputs.categories]
        self.categories = nn.ModuleList(sparse_embedding(vectors) for _, vectors in inputs.categories)
        self.register_buffer("content", torch.from_numpy(inputs.content))
        self.from_content = Dense(inputs.content.shape[1], settings.width, random, gain=0.3)
        self.blocks = nn.ModuleList(Block(settings.width, random) for _ in range(settings.layers))

    def embed(self, items: Array, has_id: Array | None = None) -> Tensor:
        """Unit vectors for some distinct `items`. Those that the mask `has_id` leaves out rely on their content."""
        index = to_tensor(items).long()
        vectors = self.ids(index)
        if has_id is not None:
            vectors = vectors * to_tensor(has_id[:, None])
        if self.from_content.in_features:
            vectors = vectors + self.from_content(self.get_buffer("content")[index])
        for codes, table in zip(self.category_codes, self.categories, strict=True):
            vectors = vectors + table(to_tensor(codes[items]))
        return unit_length(vectors)


class Trainer:
    """Trains a new `SequenceModel` on a `snapshot` a batch at a time. Its other arguments are the model's."""

    def __init__(
        self, snapshot: Snapshot, inputs: ItemInputs, settings: SequenceNetwork, random: np.random.Generator
    ) -> None:
        self.settings = settings
        self.random = random
        self.noise = torch.Generator(device()).manual_seed(settings.seed)
        counts = snapshot.item_totals()
        self.n_items = len(counts)
        self.seen = np.flatnonzero(counts)  # so that no draw owes anything to items yet to come
        self.draw_weights = counts[self.seen] ** _DRAW_POWER
        self.model = SequenceModel(inputs, settings, random).to(device())
        self.hidden_ids = 0.0
        if settings.content and (inputs.content.shape[1] or inputs.categories):
            self.hidden_ids = ID_DROPOUT
        tables = {self.model.ids: settings.id_learning_rate}
        tables |= dict.fromkeys(self.model.categories, _CATEGORY_SHARE * settings.id_learning_rate)
        layers = [*self.model.blocks.parameters(), *self.model.from_content.parameters()]
        self.optimisers = Optimisers(layers, settings.learning_rate, tables)

    def step(self, batch: Batch, rate_factor: float) -> None:
        """Learn from a `batch`, with the layers' learning rate times a `rate_factor`."""
        self.optimisers.scale_rates(rate_factor)
        self.optimisers.step(self._loss(batch))

    def _loss(self, batch: Batch) -> Tensor:
        drawn, rates = gumbel_top_k(self.draw_weights, self.settings.negatives, self.random)
        negatives = self.seen[drawn]
        used = np.concatenate([batch.items, batch.targets.values])
        items, position = renumber(self.n_items, negatives, used)
        vectors = self.model.embed(items, self.random.random(len(items)) >= self.hidden_ids)
        queries = self.settings.scale * self._predictions(batch, position, vectors)

        stands_for = -np.log(inclusion_chance(rates[drawn]), dtype=np.float32)
        others = torch.addmm(to_tensor(stands_for), queries, vectors[: len(negatives)].T).logsumexp(dim=1)
        step = to_tensor(row_ids(batch.targets.offsets)).long()
        targets = vectors.index_select(0, to_tensor(position[batch.targets.values]).long())
        true = (queries.index_select(0, step) * targets).sum(dim=1)
        return functional.softplus(others.index_select(0, step) - true).sum() / self.settings.batch

    def _predictions(self, batch: Batch, position: Array, vectors: Tensor) -> Tensor:
        """[real steps, width]"""
        windows = batch.windows
        events = vectors.index_select(0, to_tensor(position[batch.items]).long())
        kept = torch.rand(events.shape, generator=self.noise, device=device()) >= self.settings.dropout
        events = events * (kept * to_tensor(windows.events.scores[:, None] / np.float32(1 - self.settings.dropout)))
        cells = np.flatnonzero(windows.filled)
        cell_of_event = to_tensor(cells[row_ids(windows.events.offsets)])
        steps = events.new_zeros(windows.filled.size, self.settings.width).index_add(0, cell_of_event, events)
        steps = steps.unflatten(0, windows.filled.shape)
        for block in self.model.blocks:
            steps = block(steps, to_tensor(windows.marks), to_tensor(distances(steps.shape[1])))
        return steps.flatten(0, 1).index_select(0, to_tensor(cells))


@using_device()
def train(snapshot: Snapshot, inputs: ItemInputs, settings: SequenceNetwork) -> dict[str, Array]:
    """The blocks' weights by name, and `vectors` by item code. Empty if no step of the `snapshot` follows another.

    `inputs` are what the items start with, by code, and the `settings` are the network's.
    """
    examples = SequenceWindows(snapshot, settings)
    if not len(examples):
        return {}
    random = np.random.default_rng(settings.seed)
    trainer = Trainer(snapshot, inputs, settings, random)
    epochs = [examples.epoch(random, in_order=epoch == settings.epochs - 1) for epoch in range(settings.epochs)]
    batches = [batch for epoch in epochs for batch in epoch]
    for numbers, factor in zip(batches, np.linspace(1, _LAST_RATE_FACTOR, len(batches)).tolist(), strict=True):
        trainer.step(examples.batch(numbers), factor)

    state = {"vectors": np.zeros((snapshot.n_items, settings.width), np.float32)}
    known = np.sort(snapshot.best_sellers)
    with torch.no_grad():
        for part in slices(len(known), _EMBEDDED_AT_ONCE):
            state["vectors"][known[part]] = to_array(trainer.model.embed(known[part]))
    for layer, block in enumerate(trainer.model.blocks):
        state |= stored_weights(block, block_prefix(layer))
    return state
