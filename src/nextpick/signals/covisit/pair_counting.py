"""Item-item tables from patterns, without ever writing pairs out."""

from collections.abc import Sequence

import numpy as np

from nextpick.data.durations import in_units, milliseconds
from nextpick.data.views import Snapshot
from nextpick.kernels.arrays import Array, offsets_of, scratch, slices
from nextpick.kernels.sparse import Scored
from nextpick.runtime.executor import distribute, thread_count
from nextpick.signals.covisit.pair_index import FOREVER, Index, build_index
from nextpick.signals.covisit.pair_walk import COSINE, MAX, NONE, SUM, TOP, VARIES, Lanes, masses, walk
from nextpick.signals.covisit.patterns import Pattern, Selection

_SHARD_ENTRIES = 4_000_000
_NORMS = {"none": NONE, "max": MAX, "sum": SUM, "cosine": COSINE, "pair-cosine": COSINE}


def count_pairs(snapshot: Snapshot, patterns: Sequence[Pattern]) -> list[Scored]:
    """One table per pattern, with a row for every item, best neighbour first."""
    groups: dict[Selection, list[int]] = {}
    for at, pattern in enumerate(patterns):
        groups.setdefault(pattern.selection, []).append(at)
    tables: dict[int, Scored] = {}
    for selection, members in groups.items():
        index, group = build_index(snapshot, selection), [patterns[at] for at in members]
        lanes = _lanes(snapshot, group)
        pieces = _walk_all(index, lanes, _damping(snapshot, index, group, lanes), selection.once)[0]
        del index  # before the pieces are copied, and the next is built
        tables.update(zip(members, map(Scored.concat, pieces), strict=True))
        del pieces
    return [tables[at] for at in range(len(patterns))]


def _lanes(snapshot: Snapshot, patterns: Sequence[Pattern]) -> Lanes:
    schema = snapshot.schema
    span = 1.0
    if any(pattern.recency for pattern in patterns):
        span = max(1.0, float(snapshot.age.max(initial=0)) * schema.unit / 1000)
    types = np.array([pattern.type_table(schema) for pattern in patterns], np.float32)
    even = (types == types[..., :1]).all(axis=2) & np.array([[not p.inverse_distance] for p in patterns])
    flat = np.where(even | ~types.any(axis=2), types[..., 0], np.float32(VARIES))
    limits, anchor = [], []
    for p in patterns:
        window = min(milliseconds(p.window) // 1000, FOREVER) if p.window else FOREVER
        decay = 1000 / (in_units(p.half_life, schema.unit) * schema.unit) if p.half_life else 0.0
        limits.append((*p.steps_apart, window, _NORMS[p.normalize], p.top))
        anchor.append((1 + p.recency, p.recency / span, decay, p.inverse_root_length))
    distances = np.array([pattern.distance_table() for pattern in patterns], np.float32)
    return Lanes(types, flat, distances, np.array(limits, np.int64), np.array(anchor, np.float64))


def _damping(snapshot: Snapshot, index: Index, patterns: Sequence[Pattern], lanes: Lanes) -> Array:
    """[patterns, items]: one over the root of each item's weight, for the cosines."""
    if not any(pattern.normalize.endswith("cosine") for pattern in patterns):
        return np.ones((len(patterns), 0), np.float32)
    mass = np.ones((len(patterns), snapshot.n_items))
    for at in (at for at, pattern in enumerate(patterns) if pattern.normalize == "cosine"):
        mass[at] = masses(index, lanes.anchor, at)
    if by_pairs := [at for at, pattern in enumerate(patterns) if pattern.normalize == "pair-cosine"]:
        plain = _lanes(snapshot, [patterns[at].unweighted(snapshot.schema) for at in by_pairs])
        totals = _walk_all(index, plain, np.ones((len(by_pairs), 0), np.float32), patterns[0].once)[1]
        mass[by_pairs] = np.maximum(totals, 1)
    return (np.where(mass > 0, mass, 1) ** -0.5).astype(np.float32)


def _walk_all(index: Index, lanes: Lanes, damping: Array, once: bool) -> tuple[list[tuple[Scored, ...]], Array]:
    """Each table in pieces, and [patterns, items] of each row's total before the cut."""
    n_items, tops = len(index.offsets) - 1, lanes.limits[:, TOP]

    def rows_of(anchors: slice) -> tuple[list[Scored], Array]:
        dense = scratch(n_items * (1 + once)).view(np.float32)
        starts = offsets_of(tops * (anchors.stop - anchors.start))
        offsets, items, scores, totals = walk(index, lanes, damping, once, anchors.start, anchors.stop, dense, starts)
        filled = [slice(start, start + ends[-1]) for start, ends in zip(starts, offsets, strict=False)]
        return [Scored(ends, items[own], scores[own]) for ends, own in zip(offsets, filled, strict=True)], totals

    size = min(_SHARD_ENTRIES // int(tops.sum()), n_items // (16 * thread_count()))
    tables, totals = zip(*distribute(rows_of, slices(n_items, max(size, 64))), strict=True)
    return list(zip(*tables, strict=True)), np.concatenate(totals, axis=1)
