"""From the windows' sums to the results that a backtest and a comparison of files share."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from nextpick.evaluation import breakdowns
from nextpick.evaluation.accumulators import CANDIDATES, CEILING, COUNTED, HITS, TRUTH, Accumulator, Sums, add
from nextpick.evaluation.money import PriceCounts, known_amounts, money_caveats, unknown_items
from nextpick.evaluation.money_verdicts import against_the_verdict
from nextpick.evaluation.paired_comparison import compare, segments, verdict
from nextpick.evaluation.results import Results, Scope
from nextpick.model.summary import BASELINES, LABELS, SERVED

_RESERVED = (SERVED, *LABELS, CANDIDATES, CEILING, COUNTED, TRUTH)


def concluded(windows: list[Accumulator], scope: Scope, metric: str, notes: list[str]) -> Results | None:
    """None if the metric counts no query.

    Args:
        windows: Earliest first.
        scope: What they count.
        metric: Its name.
        notes: What the reader should know.
    """
    weights = scope.weights
    overall = compare("Overall", windows, weights) if windows else None
    if overall is None:
        return None
    by_window = (compare(window.name, [window], weights) for window in windows)
    folds = list(filter(None, by_window))
    methods = windows[0].methods
    rival = max(methods[1:], key=overall.scores.__getitem__)
    measure = metric if len(overall.targets) == 1 else f"the weighted {metric}"
    outcome, sentences = verdict(overall, folds, rival, measure)
    contestants = [method for method in methods[1:] if method not in BASELINES]
    if rival in BASELINES and contestants:
        best_contestant = max(contestants, key=overall.scores.__getitem__)
        sentences += " " + verdict(overall, folds, best_contestant, measure)[1]
    price_counts: PriceCounts = sum((window.price_counts for window in windows), Counter())
    amounts = known_amounts(price_counts)
    if objections := against_the_verdict(windows, amounts, [rival, *contestants], outcome):
        sentences = " ".join([sentences, *objections])
        outcome = "mixed" if outcome in ("better", "worse") else outcome
    sums = summed(windows)
    knows_history = windows[0].history is not None
    return Results(
        metric=metric,
        horizon=scope.horizon if scope.event is None else f"{scope.horizon}, by the event {scope.event!r}",
        scope=scope,
        verdict=sentences,
        outcome=outcome,
        best_alternative=rival,
        takings=breakdowns.takings(windows, amounts),
        takings_lists=sum(int(np.count_nonzero(window.takings[HITS][TRUTH])) for window in windows),
        unknown=unknown_items(price_counts),
        overall=overall,
        folds=folds,
        segments=segments(windows, weights),
        list_recall=breakdowns.recall(sums, methods[0]),
        kinds=breakdowns.kinds(sums, methods) if knows_history else [],
        reach={method: breakdowns.reach(windows, method) for method in (*methods, TRUTH)} if knows_history else {},
        notes=notes,
        caveats=money_caveats(price_counts),
    )


def summed(windows: list[Accumulator]) -> Sums:
    """The sums of all `windows`."""
    sums: Sums = {}
    for window in windows:
        add(sums, window.sums)
    return sums


def by_method_name(given: Any, noun: str, taken: Iterable[str] = ()) -> dict[str, Any]:
    """One or several `given` sources, each under a name that is not `taken`.

    That is its key in a dict, or its file's name, or else the `noun` with a number.
    """
    used = {*_RESERVED, *taken}
    named = {}
    pairs = given.items() if isinstance(given, Mapping) else _with_names(given, noun)
    for name, source in pairs:
        unique = str(name)
        while unique in used:
            unique += " (again)"
        used.add(unique)
        named[unique] = source
    return named


def _with_names(given: Any, noun: str) -> Iterator[tuple[str, Any]]:
    sources = given if isinstance(given, Sequence) and not isinstance(given, str | bytes) else [given]
    paths = [
        PurePath(source) if isinstance(source, str | PurePath) else PurePath(f"{noun} {number}")
        for number, source in enumerate(sources, 1)
    ]
    for path, source in zip(paths, sources, strict=True):
        is_ambiguous = any(other.name == path.name and other != path for other in paths)
        yield f"{path.parent.name}/{path.name}" if is_ambiguous else path.name, source
