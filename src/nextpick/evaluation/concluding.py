"""From the windows' tallies to the findings that a backtest and a comparison of files share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from nextpick.evaluation import breakdowns
from nextpick.evaluation.comparing import compare, segments, verdict
from nextpick.evaluation.findings import Findings
from nextpick.evaluation.tallies import CANDIDATES, CEILING, COUNTED, TRUTH, Sums, Tally, add
from nextpick.model.summary import BASELINES, LABELS, SERVED

_RESERVED = (SERVED, *LABELS, CANDIDATES, CEILING, COUNTED, TRUTH)


def concluded(
    tallies: list[Tally], weights: Mapping[str, float], metric: str, horizon: str, notes: list[str]
) -> Findings | None:
    """None if the metric counts no query.

    Args:
        tallies: Earliest first.
        weights: By target.
        metric: Its name.
        horizon: When an item had to be taken, in words.
        notes: What the reader should know.
    """
    overall = compare("Overall", tallies, weights) if tallies else None
    if overall is None:
        return None
    folds = [comparison for window in tallies if (comparison := compare(window.name, [window], weights))]
    methods = tallies[0].methods
    rival = max(methods[1:], key=overall.scores.__getitem__)
    outcome, sentences = verdict(overall, folds, rival, metric)
    if rival in BASELINES and (contestants := [method for method in methods[1:] if method not in BASELINES]):
        sentences += " " + verdict(overall, folds, max(contestants, key=overall.scores.__getitem__), metric)[1]
    sums = summed(tallies)
    knows_history = tallies[0].history is not None
    return Findings(
        metric=metric,
        horizon=horizon if len(weights) == 1 else f"{horizon}, by the event {max(weights, key=weights.__getitem__)!r}",
        verdict=sentences,
        outcome=outcome,
        best_alternative=rival,
        takings={method: breakdowns.takings(sums, method) for method in (*methods, TRUTH)},
        overall=overall,
        folds=folds,
        segments=segments(tallies, weights),
        list_recall=breakdowns.recall(sums, methods[0]),
        kinds=breakdowns.kinds(sums, methods) if knows_history else [],
        reach={method: breakdowns.reach(tallies, method) for method in (*methods, TRUTH)} if knows_history else {},
        notes=notes,
        caveats=[],
    )


def summed(tallies: list[Tally]) -> Sums:
    """The sums of all `tallies`."""
    sums: Sums = {}
    for window in tallies:
        add(sums, window.sums)
    return sums


def by_method_name(given: Any, noun: str, taken: Iterable[str] = ()) -> dict[str, Any]:
    """One or several `given` sources, each under a name that is not `taken`.

    That is its key in a dict, or its file's name, or else the `noun` with a number.
    """
    used = {*_RESERVED, *taken}
    named = {}
    for name, source in given.items() if isinstance(given, Mapping) else _with_names(given, noun):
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
