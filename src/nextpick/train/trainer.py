"""The order of work in a fit."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np

from nextpick.arrays import Array, uniform
from nextpick.data.dataset import Dataset
from nextpick.data.views import Snapshot
from nextpick.executor import single_threaded_blas
from nextpick.head import MODEL, Head
from nextpick.metrics import Metric
from nextpick.model import Model
from nextpick.pipeline import Pipeline
from nextpick.progress import stage
from nextpick.rankers import Examples, Job, Ranker, Scorer
from nextpick.rankers.composite import Average
from nextpick.recipes import Recipe
from nextpick.summary import Summary
from nextpick.tasks.base import ANY, Cuts, Fold, Task
from nextpick.train.exams import CONTEXT_SHARE, Exam
from nextpick.train.sampling import draw_examples
from nextpick.train.validation import Verdict, answer, judge

MIN_ANSWERED = 20  # with fewer training queries that have a true candidate, a ranker would learn noise
_COLD_SHARE = 0.1
_HELD_OUT_USERS = 0.3  # of the only fold, where the log is too short for two


def train(data: Dataset, task: Task, recipe: Recipe, seed: int) -> Model:
    """`task` is bound to `data`."""
    recipe.check()
    heads, summary = _Trainer(data, task, recipe, seed).fit_heads()
    now = task.now(data)
    with stage("Fitting signals on the whole log"):
        return Model(data, Pipeline.fit(recipe, task, Snapshot.of(data, now)), heads, now, summary)


@dataclass(frozen=True)
class _Trainer:
    data: Dataset
    task: Task
    recipe: Recipe
    seed: int

    @property
    def metric(self) -> Metric:
        return Metric.parse(self.task.metric or self.task.default_metric, self.task.k)

    @property
    def sets(self) -> bool:
        return self.metric.name == "f1"

    def fit_heads(self) -> tuple[dict[str, Head], Summary]:
        heads = dict.fromkeys(self.task.targets, Head(sets=self.sets))
        folds = self.task.folds(self.data, self.recipe.training.folds + 1)
        folds = [fold for fold in folds if len(self._cuts(fold, 0))]
        if not folds:
            note = (
                "The log is too small to hold anything out, so the lists are recency-weighted repeats and best sellers."
            )
            return heads, Summary(metric=str(self.metric), notes=[note])
        rankers = {target: own for target in heads if (own := self._rankers_of(target))}
        latest, examples = self._collect(folds, rankers)
        jobs = {target: self._jobs(examples.pop(target), rankers[target], len(folds)) for target in rankers}
        for target in jobs:
            if jobs[target]:
                with stage(f"Training the ranker{_for(target)}"):
                    scorers = [ranker.fit(job) for ranker, job in jobs[target]]
                heads[target] = Head(scorers, by_rank=self.recipe.training.blend == "rank", sets=self.sets)
        cuts = self._cuts(folds[0], 0)
        if len(folds) == 1 and any(jobs.values()):
            cuts = cuts[self._held_out(cuts.user)]
        cuts = cuts.sample(self.recipe.training.validation_queries, self.seed)
        with stage("Validating"):
            verdicts = self._judge(latest, cuts, heads)
        del latest
        for target, verdict in verdicts.items():
            heads[target] = self._refitted(verdict.head, target, jobs.pop(target, []))
        return heads, self._summary(folds, len(cuts), verdicts)

    def _rankers_of(self, target: str) -> list[Ranker]:
        by_frequency = [name for name in (*self.data.schema.events, ANY) if name in self.task.targets]
        role = "commonest" if target == by_frequency[0] else "rarest" if target == by_frequency[-1] else "other"
        return [r for r in self.recipe.rankers.values() if r.targets is None or {target, role} & set(r.targets)]

    def _cuts(self, fold: Fold, drawing: int) -> Cuts:
        return self.task.cuts(self.data, fold, self.recipe.training.cuts, self._seed(drawing))

    def _training_cuts(self, fold: Fold, drawing: int, most: int, seed: int) -> Cuts:
        """Queries with no history all look alike, so they get only a small share."""
        cuts = self._cuts(fold, drawing)
        cold = cuts.seen == self.data.log.offsets[cuts.user]
        room = max(MIN_ANSWERED, _COLD_SHARE * np.count_nonzero(~cold))
        return cuts[~cold | (uniform(seed, cuts.user) * np.count_nonzero(cold) < room)].sample(most, seed)

    def _seed(self, *keys: int) -> int:
        return int(uniform(self.seed, *keys)[0] * 2**30)

    def _held_out(self, user: Array) -> Array:
        return uniform(self._seed(), user) < _HELD_OUT_USERS

    def _collect(self, folds: list[Fold], rankers: dict[str, list[Ranker]]) -> tuple[Exam, dict[str, Examples]]:
        """The latest fold comes last, because it alone is kept."""
        training = self.recipe.training
        parts: dict[str, list[Examples]] = {target: [] for target in rankers}
        for at in reversed(range(len(folds) if rankers else 1)):
            with stage(f"Fold {len(folds) - at} of {len(folds)}"):
                exam = None  # frees the last fold's signals before the next are fitted
                exam = self._exam(folds[at])
                for drawing in range(training.seeds if rankers else 0):
                    seed = self._seed(drawing, at)
                    cuts = self._training_cuts(folds[at], drawing, max(1, training.queries // len(folds)), seed)
                    for shard in draw_examples(exam, cuts, rankers, self.sets, at, drawing, seed):
                        for target, examples in shard.items():
                            parts[target].append(examples)
        assert exam is not None
        return exam, {target: Examples.concat(own) for target, own in parts.items()}

    def _exam(self, fold: Fold) -> Exam:
        return Exam(self.data, Pipeline.fit(self.recipe, self.task, Snapshot.of(self.data, fold.now, fold.known)), fold)

    def _jobs(self, examples: Examples, rankers: list[Ranker], folds: int) -> list[tuple[Ranker, Job]]:
        """Empty if there is too little to learn from."""
        later = (examples.fold == 0 if folds > 1 else self._held_out(examples.user))[examples.query]
        answered = len(np.unique(examples.query[examples.label & ~later & (examples.seed == 0)[examples.query]]))
        if answered < MIN_ANSWERED or not examples.label[later].any():
            return []
        jobs = []
        for drawing in range(self.recipe.training.seeds):
            rows = (examples.seed == drawing)[examples.query]
            for at, ranker in enumerate(rankers):
                jobs.append((ranker, Job(examples, rows & ~later, rows & later, self._seed(drawing, at), self.sets)))
        return jobs

    def _judge(self, exam: Exam, cuts: Cuts, heads: dict[str, Head]) -> dict[str, Verdict]:
        """Targets with no true item in the fold have no verdict, and get the rules."""
        answers = answer(exam, cuts, heads)
        for target in [target for target, own in answers.items() if not len(own.truth.values)]:
            heads[target] = Head(sets=self.sets)
            del answers[target]
        with single_threaded_blas():
            return {target: judge(heads[target], own, self.metric) for target, own in answers.items()}

    def _refitted(self, head: Head, target: str, jobs: list[tuple[Ranker, Job]]) -> Head:
        if MODEL not in head.mix or not self.recipe.training.refit:
            return head
        scorers: list[Scorer] = []
        with stage(f"Training again with the latest fold{_for(target)}"):
            for (ranker, job), earlier in zip(jobs, head.scorers, strict=True):
                assert job.valid is not None
                everything = replace(job, train=job.train | job.valid, valid=None, seed=job.seed + 1, like=earlier)
                scorers.append(Average([earlier, ranker.fit(everything)]))
        return replace(head, scorers=scorers)

    def _summary(self, folds: list[Fold], queries: int, verdicts: dict[str, Verdict]) -> Summary:
        schema, notes = self.data.schema, []
        for target in self.task.targets:
            note = (
                verdicts[target].note if target in verdicts else "nothing held out to judge by, so the rules are used"
            )
            if note:
                notes.append(f"Note{_for(target)}: {note}.")
        if context := self.task.known_context(schema):
            notes.append(
                f"Note: {CONTEXT_SHARE:.0%} of these queries knew the next basket's {', '.join(context)} (see --for)."
            )
        if schema.calendar:
            held_out = f"from {datetime(1970, 1, 1) + timedelta(milliseconds=folds[0].now):%Y-%m-%d %H:%M}"
        else:
            held_out = "each user's last steps (with no calendar, time is held out per user only)"
        return Summary(
            metric=str(self.metric),
            held_out=held_out.removesuffix(" 00:00"),
            queries=queries,
            weights=self.task.targets,
            scores={target: verdict.scores for target, verdict in verdicts.items()},
            recall={target: verdict.recall for target, verdict in verdicts.items()},
            notes=notes,
        )


def _for(target: str) -> str:
    return "" if target == ANY else f" for {target}"
