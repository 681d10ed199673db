"""From the windows' tallies to the findings that a backtest and a comparison of files share."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from nextpick.evaluation import breakdowns
from nextpick.evaluation.comparing import compare, segments, verdict
from nextpick.evaluation.findings import Findings
from nextpick.evaluation.tallies import CANDIDATES, CEILING, COUNTED, TRUTH, Sums, Tally, add
from nextpick.model.summary import LABELS, SERVED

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
    )


def summed(tallies: list[Tally]) -> Sums:
    """The sums of all `tallies`."""
    sums: Sums = {}
    for window in tallies:
        add(sums, window.sums)
    return sums


def one_or_several(given: Any) -> list[Any]:
    """What a caller has `given`, alone or in a sequence, as a list."""
    return list(given) if isinstance(given, Sequence) and not isinstance(given, str | bytes) else [given]


def by_method_name(given: Any, noun: str, taken: Iterable[str] = ()) -> dict[str, Any]:
    """Each `given` source under a name that is not `taken`: its file's, or else the `noun` with a number."""
    sources = one_or_several(given)
    paths = [
        PurePath(source) if isinstance(source, str | PurePath) else PurePath(f"{noun} {number}")
        for number, source in enumerate(sources, 1)
    ]
    used = {*_RESERVED, *taken}
    named = {}
    for path, source in zip(paths, sources, strict=True):
        is_ambiguous = any(other.name == path.name and other != path for other in paths)
        name = f"{path.parent.name}/{path.name}" if is_ambiguous else path.name
        while name in used:
            name += " (again)"
        used.add(name)
        named[name] = source
    return named
