"""The `network` ranker, and its scorer."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from nextpick.data.queries import Candidates
from nextpick.kernels.arrays import Array, offsets_of, slices
from nextpick.rankers.base import Job, Json, Scorer
from nextpick.rankers.composite import Shifted
from nextpick.rankers.learner import Learner, TrainingRows, item_levels
from nextpick.rankers.network.descent import Batches, Descent
from nextpick.rankers.network.perceptron import Perceptron
from nextpick.rankers.network.scaling import Scaling, packed, unpacked
from nextpick.runtime.executor import map_shards, single_threaded_blas
from nextpick.runtime.stored_files import read_array

_SCALING_ROWS = 20_000
_PACKED_AT_ONCE = 2048  # rows
_IMPORTANCE_ROWS = 2000
_REFIT_SHARE = 1 / 3  # of the epochs and of the learning rate


@dataclass
class Network(Scorer):
    """A fitted network.

    Attributes:
        names: The features, in the order of its inputs.
        scaling: Turns those into the inputs.
        perceptron: Turns the inputs into log-odds.
        shares: Each feature's share of the contributions to some training rows.
    """

    kind = "network"

    names: tuple[str, ...]
    scaling: Scaling
    perceptron: Perceptron
    shares: list[float]

    @property
    def probabilities(self) -> bool:
        """Always, however listwise its loss was."""
        return True

    @property
    def features(self) -> frozenset[str]:
        """Those that it was trained on."""
        return frozenset(self.names)

    def score(self, candidates: Candidates) -> Array:
        """The mean of the members' log-odds."""
        return self.perceptron.predict(candidates.features, candidates.positions(self.names), self._scaling_table)

    def importance(self) -> dict[str, float]:
        """The `shares` by name."""
        return dict(zip(self.names, self.shares, strict=True))

    def contributions(self, candidates: Candidates) -> dict[str, Array]:
        """Against a candidate whose features are all at their means."""
        inputs = self.scaling.apply(candidates.features, candidates.positions(self.names))
        return dict(zip(self.names, self.perceptron.attribute(inputs).T, strict=True))

    def write(self, stem: Path) -> Json:
        """The scaling and the weights are NumPy files."""
        np.save(f"{stem}-scaling.npy", self._scaling_table)
        np.save(f"{stem}-weights.npy", self.perceptron.weights)
        return {"names": self.names, "widths": self.perceptron.widths, "shares": self.shares}

    @classmethod
    def read(cls, stem: Path, details: Json) -> "Network":
        """The arrays are in the files, and the rest is in the details."""
        scaling = Scaling(*read_array(Path(f"{stem}-scaling.npy")))
        perceptron = Perceptron(tuple(details["widths"]), read_array(Path(f"{stem}-weights.npy")))
        return cls(tuple(details["names"]), scaling, perceptron, details["shares"])

    @cached_property
    def _scaling_table(self) -> Array:
        return np.array(self.scaling)


class NetworkRanker(Learner):
    """A few dense layers. It needs no extra, and trains in less time than trees do."""

    kind: str = "network"
    copies = 0.9  # its inputs have 16 bits

    widths: tuple[PositiveInt, ...] = Field(default=(64, 32), min_length=1, description="Those of the hidden layers.")
    members: PositiveInt = Field(default=2, description="Networks that are trained side by side, and averaged.")
    epochs: PositiveInt = Field(default=2, description="Passes over the queries; more if there are few.")
    learning_rate: PositiveFloat = Field(default=0.01, le=1, description="The rate at its peak.")
    weight_decay: NonNegativeFloat = Field(default=0.2, description="Weights shrink by this times the rate.")
    listwise: float = Field(
        default=0.7, ge=0, lt=1, description="The share of the loss that compares a query's candidates with each other."
    )

    def fit(self, job: Job) -> Scorer:
        """Train from random weights."""
        return self._fit(job, None)

    def refit(self, job: Job) -> Scorer:
        """Go on from the earlier fit, for a short while and in small steps."""
        previous = job.previous.inner if isinstance(job.previous, Shifted) else job.previous
        if not isinstance(previous, Network):
            return self.fit(job)
        gentle = {
            "epochs": max(1, round(_REFIT_SHARE * self.epochs)),
            "learning_rate": _REFIT_SHARE * self.learning_rate,
        }
        return self.model_copy(update=gentle)._fit(job, previous)

    def _fit(self, job: Job, start: Network | None) -> Scorer:
        names = self._usable_features(job) if start is None else start.names
        train = self._training_rows(job, job.train, names)
        if train is None or not names:
            return self._prior(job)
        if start is None:
            scaling = Scaling.fit(job.examples.features_at(_spaced(train.rows, _SCALING_ROWS), names))
            start = Network(
                names, scaling, Perceptron.random((len(names), *self.widths, 1), self.members, job.seed), []
            )
        if job.usable is None:
            return self._learn(start, train, job.seed)
        levels = item_levels(train)
        return Shifted(self._learn(start, train.shifted(levels), job.seed), levels)

    def _learn(self, start: Network, train: TrainingRows, seed: int) -> Network:
        by_row = (train.label, train.sampling, train.offset, train.weight)
        training = Batches(
            offsets_of(train.group_sizes), _packed_inputs(train, start.scaling), *np.array(by_row, np.float32)
        )
        descent = Descent(self.epochs, self.learning_rate, self.weight_decay, self.listwise)
        widths = start.perceptron.widths

        def train_member(member: int) -> Array:
            return descent.run(start.perceptron.weights[member], widths, training, seed + member)

        with single_threaded_blas():
            perceptron = Perceptron(widths, np.array(list(map_shards(train_member, range(self.members)))))
            sizes = np.abs(
                perceptron.attribute(unpacked(training.inputs, _spaced(np.arange(len(train.rows)), _IMPORTANCE_ROWS)))
            ).sum(axis=0)
        return replace(start, perceptron=perceptron, shares=(sizes / (sizes.sum() or 1)).tolist())


def _packed_inputs(train: TrainingRows, scaling: Scaling) -> Array:
    inputs = np.empty((len(train.rows), len(train.names)), np.int16)
    positions = train.examples.positions(train.names)

    def fill(block: slice) -> None:
        """Most rows are trained on, so scaling a whole block is quicker than gathering from it."""
        first, end = np.searchsorted(train.rows, [block.start, block.stop])
        if first < end:
            scaled = scaling.apply(np.array(train.examples.features[:, block]), positions)
            inputs[first:end] = packed(scaled)[train.rows[first:end] - block.start]

    list(map_shards(fill, slices(len(train.examples), _PACKED_AT_ONCE)))
    return inputs


def _spaced(rows: Array, most: int) -> Array:
    """At `most` so many of the `rows`, from all over."""
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(np.int64)]
