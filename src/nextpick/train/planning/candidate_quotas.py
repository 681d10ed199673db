"""Share a query's candidates among the sources, by the hits that each one adds."""

from dataclasses import dataclass

import numpy as np

from nextpick.kernels.arrays import Array, uniform
from nextpick.rankers import Examples

DEEPEST = 2  # times a part's own `take`, which is how far the probe looks
_LEVELS = (0.25, 0.5, 0.75, 1, 1.5, DEEPEST)
_CLEAR = 1.0  # standard errors

Takes = dict[str, int]  # by part


@dataclass(frozen=True)
class Proposers:
    """Who would propose each row of a probe.

    Attributes:
        certain: A mask of the rows that are candidates whatever the takes are.
        places: By part, each row's best place in its sources, or infinity.
        stood_for: How many candidates each row stands for.
        worth: A true row's chance of reaching the list once it is a candidate, and 0 for the others.
    """

    certain: Array
    places: dict[str, Array]
    stood_for: Array
    worth: Array

    def pool(self, takes: Takes) -> Array:
        """A mask of the rows that are candidates with these `takes`."""
        return np.logical_or.reduce([self.certain, *(self.places[name] < take for name, take in takes.items())])


def worth_of_rows(examples: Examples, scores: Array, stood_for: Array, k: int) -> Array:
    """`Proposers.worth` for lists of `k`, from a model's `scores` of the `examples` and what each row `stood_for`."""
    order = np.lexsort((-scores, examples.query))
    before = np.cumsum(stood_for[order]) - stood_for[order]
    place = np.empty(len(order))
    place[order] = before - before[examples.offsets[:-1]][examples.query]
    return examples.label * examples.query_weight[examples.query] / (1 + (place / k) ** 2)


def shared(proposers: Proposers, usual: Takes, examples: Examples) -> Takes:
    """Takes that give as many candidates as the `usual` ones, and more hits among the `examples`, if there are any.

    They are chosen on half of the users, and must be clearly better on the other half.
    """
    choosing = (uniform(examples.user) < 0.5)[examples.query]
    takes = _greedy(proposers, usual, proposers.worth * choosing)
    change = proposers.worth * ~choosing * (proposers.pool(takes).astype(np.int8) - proposers.pool(usual))
    gains = np.bincount(examples.query, change)
    return takes if gains.sum() > _CLEAR * np.sqrt(gains @ gains) else usual


def _greedy(proposers: Proposers, usual: Takes, worth: Array) -> Takes:
    """Start each part low, and keep raising the one whose next candidates are worth the most."""
    budget = proposers.stood_for @ proposers.pool(usual)
    levels = {name: [max(1, round(level * take)) for level in _LEVELS] for name, take in usual.items()}
    takes = {name: of_part[0] for name, of_part in levels.items()}
    while True:
        pool = proposers.pool(takes)
        room = budget - proposers.stood_for @ pool
        raises = []
        for name, of_part in levels.items():
            for take in (level for level in of_part if level > takes[name]):
                added = ~pool & (proposers.places[name] < take)
                size = proposers.stood_for @ added
                if 0 < size <= room:
                    raises.append((worth @ added / size, name, take))
        if not raises:
            return takes
        _, name, take = max(raises)
        takes[name] = take
