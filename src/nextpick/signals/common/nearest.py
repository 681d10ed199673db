"""What the neural signals share: a search for the items nearest to a query's vector, and a score beside its rivals."""

from collections.abc import Callable

from nextpick.data.queries import Candidates, Queries
from nextpick.kernels.arrays import Array, Ragged, slices
from nextpick.kernels.sparse import Scored
from nextpick.kernels.vectors import same_for_all
from nextpick.neural.serving import all_cosines
from nextpick.signals.base import FeatureGroup

_SEARCH_ROWS = 64
_SPARE = 2  # times `take` are kept, so that filters still leave enough


def nearest(queries: Queries, vectors: Array, pool: Array, targets: Array, take: int) -> Scored:
    """The items of a `pool` nearest to the `vectors` of the `queries`: `take` for each, and some to spare.

    `targets` has the pool's vectors in columns. The scores are cosines.
    """
    if not len(pool) or not len(queries):
        return Scored.unscored(Ragged.empty(len(queries)))
    depth = _SPARE * take + queries.owned.lengths  # a task may block all of the user's past items
    parts = []
    for rows in slices(len(vectors), _SEARCH_ROWS):
        cosines = all_cosines(vectors[rows], targets)
        scored = Scored(*same_for_all(pool, len(cosines)), cosines.ravel())
        parts.append(scored.top(depth[rows]))
    if len(parts) == 1:  # joining shows in a request's time
        return parts[0]
    return Scored.concat(parts)


def with_gap_and_rank(name: str, score: Callable[[Queries, Candidates], Array]) -> FeatureGroup:
    """A `score` as a feature with this `name`, with its gap to the best of the pool and its rank there."""

    def compute(queries: Queries, candidates: Candidates) -> list[Array]:
        scores = score(queries, candidates)
        best = candidates.pool.maxima(scores)
        return [scores, scores - best[candidates.query], candidates.pool.ranks(scores)]

    return FeatureGroup((name, f"{name}.gap", f"{name}.rank"), compute)
