"""A pattern's table as a self-join, in Polars and in DuckDB. Each returns the sum of the table's scores.

The peers get a head start: their events are selected and numbered before the clock runs.
"""

from dataclasses import dataclass

import duckdb
import numpy as np
import polars as pl

from nextpick.data.durations import in_units, milliseconds
from nextpick.data.snapshot import Snapshot
from nextpick.signals.covisit.patterns import Pattern

PAIRS_PER_PIECE = 100_000_000  # larger joins go a share of the anchors at a time, to stay in memory


@dataclass(frozen=True)
class Join:
    pattern: Pattern
    anchors: pl.DataFrame  # visit, item, age, place, own (the anchor's weight), kind (its type's weight)
    neighbours: pl.DataFrame  # visit, other, other_age, other_place, other_kind
    masses: pl.DataFrame  # item, mass
    pieces: int

    @classmethod
    def of(cls, snapshot: Snapshot, pattern: Pattern) -> "Join":
        assert not pattern.once and not pattern.recency
        schema, events = snapshot.schema, _selected(snapshot, pattern)
        event, own = events["event"].to_numpy(), pl.lit(1.0)
        if pattern.half_life:
            own /= 2 ** (pl.col("age") * 1000.0 / (in_units(pattern.half_life, schema.unit) * schema.unit))
        if pattern.inverse_root_length:
            own /= pl.len().over("visit").sqrt()
        events = events.with_columns(own=own.cast(pl.Float32), kind=schema.weights(pattern.type_weights)[event])
        anchors = events.filter(schema.mask(pattern.anchors)[event]).drop("event")
        neighbours = events.filter(schema.mask(pattern.neighbours)[event])
        neighbours = neighbours.select("visit", other="item", other_age="age", other_place="place", other_kind="kind")
        pairs = int((np.bincount(events["visit"]) ** 2).sum())
        masses = events.group_by("item").agg(mass=pl.sum("own"))
        pieces = 1 if pattern.normalize == "pair-cosine" else pairs // PAIRS_PER_PIECE + 1  # it needs all rows' totals
        return cls(pattern, anchors, neighbours, masses, pieces)

    @property
    def condition(self) -> str:
        pattern, parts = self.pattern, ["item <> other"]
        if pattern.window:
            parts.append(f"abs(age - other_age) < {milliseconds(pattern.window) // 1000}")
        if pattern.distance is not None:
            parts.append(f"abs(place - other_place) <= {pattern.distance}")
        if pattern.direction != "both":
            parts.append("other_place > place" if pattern.direction == "forward" else "other_place < place")
        return " AND ".join(parts)

    @property
    def weight(self) -> str:
        pattern = self.pattern
        kinds = {"neighbour": "other_kind", "anchor": "kind", "weaker": "least(kind, other_kind)"}
        weight = "own" if pattern.half_life or pattern.inverse_root_length else "1.0"
        if pattern.type_weights:
            weight += f" * {kinds[pattern.weigh_type_of]}"
        return weight + (" / greatest(abs(place - other_place), 1)" if pattern.inverse_distance else "")


def _selected(snapshot: Snapshot, pattern: Pattern) -> pl.DataFrame:
    log, schema = snapshot.log, snapshot.schema
    columns = {"user": log.row, "item": log.item, "age": snapshot.now - log.time, "event": log.event, "step": log.step}
    events, opens = pl.DataFrame(columns), pl.col("user").diff().fill_null(1) != 0
    if pattern.recent:
        events = events.filter(pl.col("age") <= in_units(pattern.recent, schema.unit) * schema.unit)
    if pattern.visit_gap:
        opens |= -pl.col("age").diff().fill_null(0) > milliseconds(pattern.visit_gap)
    events = events.with_columns(visit=opens.cum_sum()).filter(schema.mask(pattern.events)[events["event"].to_numpy()])
    if pattern.distinct:
        events = events.unique(["visit", "item"], keep="last", maintain_order=True)
    events = events.filter(pl.int_range(pl.len(), 0, -1).over("visit") <= pattern.last)
    place = (pl.col("step").diff().fill_null(0) != 0).cum_sum().cast(pl.Int32)
    return events.select("visit", "item", "event", age=(pl.col("age") // 1000).cast(pl.Int32), place=place)


def with_polars(join: Join) -> float:
    pattern, weight = join.pattern, pl.col("weight")
    cosine, masses = pattern.normalize.endswith("cosine"), join.masses.lazy()
    total = 0.0
    for piece in range(join.pieces):
        anchors = join.anchors.lazy().filter(pl.col("item") % join.pieces == piece)
        pairs = anchors.join(join.neighbours.lazy(), on="visit").filter(pl.sql_expr(join.condition))
        pairs = pairs.with_columns(weight=pl.sql_expr(join.weight).cast(pl.Float32))
        if pattern.normalize == "pair-cosine":
            sums = pairs.group_by("item", "other").agg(weight.sum(), mass=pl.len()).collect(engine="streaming").lazy()
            masses, sums = sums.group_by("item").agg(pl.sum("mass")), sums.drop("mass")
        else:
            sums = pairs.group_by("item", "other").agg(weight.sum())
        if cosine:
            sums = sums.join(masses, on="item").join(masses, left_on="other", right_on="item")
            sums = sums.with_columns(weight / (pl.col("mass").cast(pl.Float64) * pl.col("mass_right")).sqrt())
        scale = {"max": weight.max(), "sum": weight.sum()}.get(pattern.normalize, 1)
        best = sums.group_by("item").agg(weight.top_k(pattern.top).sum() / scale)
        total += best.select(weight.cast(pl.Float64).sum()).collect(engine="streaming").item()
    return total


def with_duckdb(join: Join) -> float:
    pattern, database = join.pattern, duckdb.connect(config={"preserve_insertion_order": False})
    database.execute("SET enable_progress_bar = false")
    for name in ("anchors", "neighbours", "masses"):
        database.register(name, getattr(join, name).to_arrow())
    scores, counts, masses = "sums", "", ""
    if pattern.normalize == "pair-cosine":
        counts, masses = ", count(*) AS pairs", ", masses AS (SELECT item, sum(pairs) AS mass FROM sums GROUP BY item)"
    if pattern.normalize.endswith("cosine"):
        scores = """(SELECT sums.item, weight / sqrt(a.mass * b.mass) AS weight
            FROM sums JOIN masses a USING (item) JOIN masses b ON other = b.item)"""
    scale = {"max": "max(weight)", "sum": "sum(weight)"}.get(pattern.normalize, "1")
    query = f"""
        WITH sums AS (
            SELECT item, other, sum(({join.weight})::FLOAT) AS weight {counts}
            FROM anchors JOIN neighbours USING (visit)
            WHERE item % {join.pieces} = ? AND {join.condition} GROUP BY ALL) {masses}
        SELECT sum(best) FROM (SELECT list_sum(max(weight, {pattern.top})) / {scale} AS best
                               FROM {scores} GROUP BY item)
    """
    return sum(database.execute(query, [piece]).fetchall()[0][0] for piece in range(join.pieces))
