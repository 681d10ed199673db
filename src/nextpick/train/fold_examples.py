"""Fit the signals for each fold, and collect its training examples."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from nextpick.model.pipeline import Pipeline
from nextpick.rankers import Examples
from nextpick.runtime import spill
from nextpick.runtime.executor import map_shards, single_threaded_blas
from nextpick.runtime.memory import in_gigabytes, memory_line, working_memory
from nextpick.runtime.progress import stage
from nextpick.signals import State
from nextpick.train.fit_setup import FitSetup
from nextpick.train.fitted_fold import FittedFold
from nextpick.train.sampling import Budget, ExamplesKey, Sampler

Shard = dict[ExamplesKey, Examples]
Shards = list[Shard]
_SMALLEST_BLOCK = 2**24  # bytes
_DISK_SHARE = 0.3  # of what is free, as examples lie there twice while they are joined, beside the signals' tables


class _Collected(NamedTuple):
    """Some examples, with how many queries were wanted for them and how many had room, and whether on disk."""

    shards: Shards
    wanted: int
    taken: int
    disk_is_limit: bool


def collect(setup: FitSetup) -> tuple[FittedFold, dict[ExamplesKey, Examples], list[str]]:
    """The `setup`'s latest fold with its fitted signals, the examples of all its folds, and a line on any cut."""
    latest_fold = None
    samples: list[_Collected] = []
    parts: dict[ExamplesKey, list[Examples]] = {}
    free_disk = spill.free_disk()
    with single_threaded_blas():  # around all threads, so that none that ends lifts it for the others
        fit_run = partial(_fit_run, setup, _DISK_SHARE * free_disk)
        for fitted_fold, collected in map_shards(fit_run, _runs(setup), setup.fits_at_once):
            latest_fold = fitted_fold
            samples += collected
    for sample in samples:
        for key, pieces in _by_key(sample.shards).items():
            parts.setdefault(key, []).extend(pieces)
    assert latest_fold is not None
    examples = {key: Examples.concat(pieces) for key, pieces in parts.items()}
    return latest_fold, examples, _lines_on_cut(samples, free_disk)


def _lines_on_cut(samples: list[_Collected], free_disk: int) -> list[str]:
    cut = [sample for sample in samples if sample.taken < sample.wanted]
    if not cut:
        return []
    wanted = sum(sample.wanted for sample in samples)
    taken = sum(sample.taken for sample in samples)
    step = f"trains on {taken:,} of {wanted:,} queries"
    if any(sample.disk_is_limit for sample in cut):
        return [f"Free disk of {in_gigabytes(free_disk)} for scratch files: {step}"]
    return [memory_line([step])]


def _by_key(shards: Shards) -> dict[ExamplesKey, list[Examples]]:
    """This empties the list, so that the result alone holds the examples and can let them go."""
    parts: dict[ExamplesKey, list[Examples]] = {}
    while shards:
        for key, examples in shards.pop(0).items():
            parts.setdefault(key, []).append(examples)
    return parts


def _in_blocks(shards: Iterable[Shard], most_loose: float) -> Shards:
    """Each time that they take `most_loose` bytes, the shards become one, which is large enough to go to disk."""
    blocks: Shards = []
    loose: Shards = []
    loose_bytes = 0
    for shard in shards:
        loose.append(shard)
        loose_bytes += sum(examples.features.nbytes for examples in shard.values())
        if loose_bytes > most_loose:
            blocks.append({key: Examples.concat(pieces) for key, pieces in _by_key(loose).items()})
            loose_bytes = 0
    return blocks + loose


def _fold_count(setup: FitSetup) -> int:
    """With no ranker to train, only the validation fold is needed."""
    return len(setup.folds) if setup.learns else 1


def _reused_signals(setup: FitSetup, fold: int) -> list[str]:
    """The signals that this fold takes over from the one before it in time."""
    return [name for name, signal in setup.recipe.signals.items() if fold % setup.stride(signal)]


def _runs(setup: FitSetup) -> list[list[int]]:
    """The folds' numbers from the earliest. One that reuses or resumes a signal is in the run of the one before."""
    resumes = any(signal.resumes for signal in setup.recipe.signals.values())
    runs: list[list[int]] = []
    for fold in reversed(range(_fold_count(setup))):
        if not runs or not (resumes or _reused_signals(setup, fold)):
            runs.append([])
        runs[-1].append(fold)
    return runs


def _sharing_signals(setup: FitSetup) -> list[list[int]]:
    """The replicates, in groups that share a fold's signals. The last group has the one that validates."""
    replicates = list(range(setup.recipe.training.seeds if setup.rankers else 1))
    return [[replicate] for replicate in reversed(replicates)] if setup.task.shows_cuts else [replicates]


def _fit_run(setup: FitSetup, disk: float, run: list[int]) -> tuple[FittedFold | None, list[_Collected]]:
    """The latest fold if it is in the run, and the run's examples. Those of all runs may take `disk` bytes there."""
    count = _fold_count(setup)
    fitted_fold: FittedFold | None = None
    samples = []
    for fold in run:
        with stage(f"Fold {count - fold} of {count}"):
            reused: dict[str, State] = {}
            checkpoints: dict[str, State] = {}  # never another replicate's, which has seen this one's labels
            if fitted_fold is not None:
                checkpoints = fitted_fold.pipeline.checkpoints
                reused = {name: fitted_fold.pipeline.states[name] for name in _reused_signals(setup, fold)}
            for replicates in _sharing_signals(setup):
                fitted_fold = None  # frees the last signals before the next are fitted
                fitted_fold = fit_fold(setup, fold, reused, replicates[0], checkpoints)
                for replicate in replicates if setup.rankers else ():
                    samples.append(_sample(setup, disk, fitted_fold, fold, replicate))
    if run[-1] != 0:
        return None, samples
    return fitted_fold, samples


def fit_fold(
    setup: FitSetup,
    number: int,
    reused: dict[str, State] | None = None,
    replicate: int = 0,
    checkpoints: dict[str, State] | None = None,
) -> FittedFold:
    """The `setup`'s fold with this `number`, and a `replicate`'s signals.

    Those with `reused` states are not fitted, and those with `checkpoints` go on from them.
    """
    fold = setup.folds[number]
    snapshot = setup.task.snapshot(setup.data, fold, setup.derived_seed(replicate))
    probed = {} if replicate else setup.fitted.pop(number, {})
    kept = probed | (reused or {})
    pipeline = Pipeline.fit(setup.recipe, setup.task, snapshot, kept, setup.size, checkpoints)
    return FittedFold(setup.data, pipeline, fold)


def _sample(setup: FitSetup, disk: float, fitted_fold: FittedFold, fold: int, replicate: int) -> _Collected:
    sampler = Sampler(setup.rankers, setup.metric, fold, replicate, setup.derived_seed(replicate, fold))
    cuts = setup.training_cuts(fold, replicate)
    samples = _fold_count(setup) * setup.recipe.training.seeds
    copies = max(ranker.copies for rankers in setup.rankers.values() for ranker in rankers)
    # A ranker reads all folds of one target and replicate. The other examples wait, on disk if need be.
    budget = Budget(
        for_each_target=working_memory(setup.size.held) / copies / _fold_count(setup),
        for_all_targets=(spill.memory_for_arrays() + disk) / samples,
    )
    affordable, disk_is_limit = sampler.within_budget(fitted_fold, cuts, budget)
    most_loose = max(spill.memory_for_arrays() / samples, _SMALLEST_BLOCK)
    blocks = _in_blocks(sampler.sample(fitted_fold, affordable), most_loose)
    return _Collected(blocks, len(cuts), len(affordable), disk_is_limit)
