"""Item-item tables from patterns, without ever writing pairs out."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import cast

import numpy as np

from nextpick.data.durations import in_units, milliseconds
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, offsets_of, scratch, slices
from nextpick.kernels.sparse import Scored
from nextpick.runtime.executor import distribute, one_task, thread_count
from nextpick.signals.common.large_tables import TableFiller
from nextpick.signals.covisit.pair_index import FOREVER, Index, build_index
from nextpick.signals.covisit.pair_walk import COSINE, MAX, NONE, SUM, TOP, VARIES, PatternTables, masses, walk
from nextpick.signals.covisit.patterns import EventSelection, Pattern

_SHARD_ENTRIES = 1_000_000
_NORMS = {"none": NONE, "max": MAX, "sum": SUM, "cosine": COSINE, "pair-cosine": COSINE}


def count_pairs(snapshot: Snapshot, patterns: Sequence[Pattern]) -> list[Scored]:
    """For each of the `patterns`, a table with a row for every item of the `snapshot`, best neighbour first."""
    tables = [TableFiller(snapshot.n_items, pattern.top) for pattern in patterns]
    fill_tables(snapshot, patterns, tables)
    return [cast(Scored, table.filled) for table in tables]


def fill_tables(snapshot: Snapshot, patterns: Sequence[Pattern], neighbours: Sequence[TableFiller]) -> None:
    """`count_pairs` for the `snapshot` and the `patterns`, into one of the `neighbours` each."""
    by_selection: dict[EventSelection, list[int]] = {}
    for number, pattern in enumerate(patterns):
        by_selection.setdefault(pattern.selection, []).append(number)
    for selection, numbers in by_selection.items():
        _count_group(snapshot, selection, [patterns[at] for at in numbers], [neighbours[at] for at in numbers])


def _count_group(
    snapshot: Snapshot, selection: EventSelection, patterns: Sequence[Pattern], neighbours: Sequence[TableFiller]
) -> None:
    index = build_index(snapshot, selection)
    tables = _pattern_tables(snapshot, patterns)
    damping = _damping(snapshot, index, patterns, tables)
    for pieces, _ in _walk_all(index, tables, damping, selection.once):
        for table, piece in zip(neighbours, pieces, strict=True):
            table.add(piece)


def _pattern_tables(snapshot: Snapshot, patterns: Sequence[Pattern]) -> PatternTables:
    schema = snapshot.schema
    log_seconds = 1.0
    if any(pattern.recency for pattern in patterns):
        log_seconds = max(1.0, max(float(part.age.max(initial=0)) for part in snapshot.parts()) * schema.unit / 1000)
    type_weights = np.array([pattern.type_table(schema) for pattern in patterns], np.float32)
    same_for_all_types = (type_weights == type_weights[..., :1]).all(axis=2)
    same_at_all_distances = np.array([[not pattern.inverse_distance] for pattern in patterns])
    even = (same_for_all_types & same_at_all_distances) | ~type_weights.any(axis=2)
    return PatternTables(
        type_weights=type_weights,
        even_weights=np.where(even, type_weights[..., 0], np.float32(VARIES)),
        distance_weights=np.array([pattern.distance_table() for pattern in patterns], np.float32),
        limits=np.array([_limits(pattern) for pattern in patterns], np.int64),
        anchor_terms=np.array([_anchor_terms(pattern, schema.unit, log_seconds) for pattern in patterns], np.float64),
    )


def _limits(pattern: Pattern) -> tuple[int, ...]:
    window = FOREVER
    if pattern.window:
        window = min(milliseconds(pattern.window) // 1000, FOREVER)
    return *pattern.steps_apart, window, _NORMS[pattern.normalize], pattern.top


def _anchor_terms(pattern: Pattern, unit: int, log_seconds: float) -> tuple[float, ...]:
    halvings_per_second = 0.0
    if pattern.half_life:
        halvings_per_second = 1000 / (in_units(pattern.half_life, unit) * unit)
    return 1 + pattern.recency, pattern.recency / log_seconds, halvings_per_second, pattern.inverse_root_length


def _damping(snapshot: Snapshot, index: Index, patterns: Sequence[Pattern], tables: PatternTables) -> Array:
    """[patterns, items]: one over the root of each item's weight, for the cosines."""
    by_events = [number for number, pattern in enumerate(patterns) if pattern.normalize == "cosine"]
    by_pairs = [number for number, pattern in enumerate(patterns) if pattern.normalize == "pair-cosine"]
    if not by_events and not by_pairs:
        return _no_damping(len(patterns))
    mass = np.ones((len(patterns), snapshot.n_items))
    for number in by_events:
        mass[number] = one_task(partial(_masses, index, tables, number))
    if by_pairs:
        unweighted = _pattern_tables(snapshot, [patterns[number].unweighted(snapshot.schema) for number in by_pairs])
        shards = _walk_all(index, unweighted, _no_damping(len(by_pairs)), patterns[0].once)
        pair_counts = np.concatenate([totals for _, totals in shards], axis=1)
        mass[by_pairs] = np.maximum(pair_counts, 1)
    return (np.where(mass > 0, mass, 1) ** -0.5).astype(np.float32)


def _masses(index: Index, tables: PatternTables, pattern: int) -> Array:
    return masses(index, tables, pattern)  # a kernel that was sent to a worker itself would be compiled anew


def _no_damping(patterns: int) -> Array:
    return np.ones((patterns, 0), np.float32)


def _walk_all(index: Index, tables: PatternTables, damping: Array, once: bool) -> Iterator[tuple[list[Scored], Array]]:
    """For each shard of items: each pattern's neighbours, and [patterns, items] of the totals before the cut."""
    n_items = len(index.offsets) - 1
    tops = tables.limits[:, TOP]

    def walk_shard(anchors: slice) -> tuple[list[Scored], Array]:
        dense = scratch(n_items * (1 + once)).view(np.float32)
        starts = offsets_of(tops * (anchors.stop - anchors.start))
        offsets, items, scores, totals = walk(index, tables, damping, once, anchors.start, anchors.stop, dense, starts)
        pieces = []
        for start, row_offsets in zip(starts[:-1], offsets, strict=True):
            filled = slice(start, start + row_offsets[-1])
            pieces.append(Scored(row_offsets, items[filled], scores[filled]))
        return pieces, totals

    shard_size = min(_SHARD_ENTRIES // int(tops.sum()), n_items // (16 * thread_count()))
    return distribute(walk_shard, slices(n_items, max(shard_size, 64)))
