"""Whether two groups of users are those that `--holdout` draws. Only then is their difference the lists' doing."""

from collections.abc import Iterable

import polars as pl

from nextpick.data.ids import loose_keys
from nextpick.inference.holdout import lot

USUAL_SEEDS = range(10_000)
_TOO_UNLIKELY = 0.001  # the chance of groups whose sizes are so far from the share


def doubt_about_split(sent: pl.Series, held_out: pl.Series, seed: int | None) -> str | None:
    """Why the ids in `sent` and in `held_out` cannot be taken for a random split, or None if they can.

    Without the holdout's `seed`, the `USUAL_SEEDS` are tried.
    """
    from scipy.stats import binomtest

    seeds = USUAL_SEEDS if seed is None else [seed]
    share = _share_that_parts(loose_keys(sent).to_list(), loose_keys(held_out).to_list(), seeds)
    if share is None:
        tried = f"any seed below {len(seeds):,}" if seed is None else f"the seed {seed}"
        return (
            f"--holdout does not draw these groups with {tried}. "
            "If it drew them, give its --holdout-seed, and check that the files are not swapped."
        )
    everyone = len(sent) + len(held_out)
    if binomtest(len(held_out), everyone, share).pvalue < _TOO_UNLIKELY:
        return (
            f"--holdout drew {share:.0%} of the users, but {len(held_out) / everyone:.0%} of these are held out. "
            "One group seems to have lost users since. Filter both files alike, or neither."
        )
    return None


def _share_that_parts(sent: list[str], held_out: list[str], seeds: Iterable[int]) -> float | None:
    for seed in seeds:
        # A wrong seed fails within a few pairs, which spares the lots of everyone else.
        if not all(lot(low, seed) < lot(high, seed) for low, high in zip(held_out, sent, strict=False)):
            continue
        highest_held_out = max(lot(key, seed) for key in held_out)
        lowest_sent = min(lot(key, seed) for key in sent)
        if highest_held_out < lowest_sent:
            return (highest_held_out + lowest_sent) / 2
    return None
