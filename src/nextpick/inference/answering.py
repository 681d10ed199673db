"""From a request to its lists, and from codes back to users' own ids."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from nextpick.data.views import Candidates, Queries
from nextpick.decide.item_filter import ItemFilter
from nextpick.inference.explain import explain
from nextpick.inference.request import Request
from nextpick.kernels.arrays import Ragged, positions_in_rows, row_ids
from nextpick.kernels.sparse import Scored
from nextpick.model.model import Model
from nextpick.model.pipeline import Wanted
from nextpick.runtime.executor import distribute
from nextpick.runtime.progress import track


class Recommendations(NamedTuple):
    """One target's lists.

    Attributes:
        scored: Each query's items, best first.
        reasons: One for each of those items, if they were asked for.
    """

    scored: Scored
    reasons: list[str] | None


@dataclass(frozen=True)
class Inference:
    """A request with how it is to be answered. Batch and HTTP both come through `lists`.

    Attributes:
        model: Answers it.
        request: Its users.
        k: The length of a list.
        item_filter: The rules that all lists keep to.
        excluded: The items that each of the request's rows must not get.
        explained: Whether to give reasons.
    """

    model: Model
    request: Request
    k: int
    item_filter: ItemFilter
    excluded: Ragged | None = None
    explained: bool = False

    def lists(self, rows: slice, targets: Iterable[str] | None = None) -> dict[str, Recommendations]:
        """The lists for some `rows` of the request, by target: for the `targets`, or for all."""
        model = self.model
        queries = self.request.queries(model, rows)
        candidates, proposed = self._trace(queries, rows, None if self.explained else model.features)
        lists = {}
        for target in targets or model.heads:
            head = model.heads[target]
            scored = head.recommend(candidates, self.k, self.item_filter)
            reasons = None
            if self.explained:
                reasons = explain(model, head, queries, candidates, scored, list(proposed), self.request.items)
            lists[target] = Recommendations(scored, reasons)
        return lists

    def frames(self) -> Iterator[pl.DataFrame]:
        """The lists, a shard at a time, so that they can stream to disk."""
        shards = self.request.shards(self.model)
        return track(distribute(self._frame, shards), "Recommending", len(shards))

    def feature_frames(self) -> Iterator[pl.DataFrame]:
        """The candidates with all their features, a shard at a time."""
        shards = self.request.shards(self.model)
        return track(distribute(self._feature_frame, shards), "Describing candidates", len(shards))

    def _trace(self, queries: Queries, rows: slice, wanted: Wanted) -> tuple[Candidates, dict[str, Scored]]:
        excluded = self.excluded and self.excluded.take(np.arange(rows.start, rows.stop))
        return self.model.pipeline.trace(queries, self.k, self.item_filter, excluded, wanted)

    def _frame(self, rows: slice) -> pl.DataFrame:
        lists = self.lists(rows)
        every = Scored.concat([own.scored for own in lists.values()])
        target, query = np.divmod(row_ids(every.offsets), max(rows.stop - rows.start, 1))
        columns = {
            "user": self.request.users.gather(query + rows.start),
            "item": self.request.items.decode(every.items),
            "rank": (positions_in_rows(every.offsets) + 1).astype(np.int32),
            "score": every.scores,
        }
        if len(lists) > 1:
            columns["event"] = pl.Series(list(lists)).gather(target)
        if self.explained:
            reasons = [reason for own in lists.values() for reason in own.reasons or ()]
            columns["reason"] = pl.Series(reasons, dtype=pl.String)
        frame = pl.DataFrame(columns)
        return frame if len(lists) == 1 else frame[np.argsort(query, kind="stable")]

    def _feature_frame(self, rows: slice) -> pl.DataFrame:
        candidates, _ = self._trace(self.request.queries(self.model, rows), rows, wanted=None)
        return pl.DataFrame(
            {
                "user": self.request.users.gather(candidates.query + rows.start),
                "item": self.request.items.decode(candidates.items),
                **dict(zip(candidates.names, candidates.features, strict=True)),
            }
        )
