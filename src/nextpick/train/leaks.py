"""Undated attributes that were computed from the whole export, and so tell a fold its own future.

A true attribute, such as income, also tracks a whole log's totals better than a shorter log's, since they are less
noisy. But its error falls no faster than the log grows, while that of a copied total all but vanishes.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl

from nextpick.data.attributes import Attributes
from nextpick.data.dataset import Dataset
from nextpick.data.log import Log
from nextpick.errors import InputError
from nextpick.io.cells.times import parse_times
from nextpick.io.cells.values import BadValue
from nextpick.kernels.arrays import Array
from nextpick.tasks.folds import Fold

_FEWEST = 30  # users or items with both a value and a past
_MOST = 50_000  # of them are compared
_USER_PARTITIONS = 8
_LARGEST_ERROR = 0.5  # the share of an attribute's variance that the whole log may leave unexplained
_MARGIN = 0.5  # of the error that a true attribute would have at best
_STANDARD_ERRORS = 3
_DATE = r"\d[-/. ]\w+[-/. ]\d"
_LAST_TIME = "last time"
_COUNT = "number of events"

Side = Literal["user", "item"]
Figures = dict[str, Array]  # by user or item code


def without_leaks(data: Dataset, folds: list[Fold]) -> tuple[Dataset, list[str]]:
    """The dataset with no features from attributes that leak, and a note on each. Their columns stay, for filters.

    Args:
        data: The whole log.
        folds: Those that will be learnt from or judged on, latest first.
    """
    if not folds:
        return data, []
    of_users = _leaks(data, "user", data.user_attributes, folds)
    of_items = _leaks(data, "item", data.item_attributes, folds)
    if not of_users and not of_items:
        return data, []
    notes = [_note("user", name, figure) for name, figure in of_users.items()]
    notes += [_note("item", name, figure) for name, figure in of_items.items()]
    users = data.user_attributes.without_features(of_users)
    items = data.item_attributes.without_features(of_items)
    return replace(data, user_attributes=users, item_attributes=items), notes


def _note(side: Side, name: str, figure: str) -> str:
    return (
        f"Note: the {side} attribute {name!r} is left out of the features. It follows each {side}'s {figure} up to the "
        "log's end, so it would tell training the future. Filters can still use it."
    )


def _leaks(data: Dataset, side: Side, attributes: Attributes, folds: list[Fold]) -> dict[str, str]:
    """The attributes that leak, each with the figure that it follows."""
    names = _undated_features(attributes)
    if not names:
        return {}
    whole = _figures(data, side, data.log.offsets[1:])
    columns = _as_numbers(attributes, names, whole)
    leaks: dict[str, str] = {}
    for at in sorted({0, len(folds) // 2, len(folds) - 1}):
        past = _figures(data, side, folds[at].known)
        for name, values in columns.items():
            if name not in leaks and (figure := _followed_figure(values, whole, past)):
                leaks[name] = figure
    return leaks


def _undated_features(attributes: Attributes) -> list[str]:
    if attributes.dated:
        return []
    changing = attributes.changes.names if attributes.changes else []
    return [name for name in (*attributes.numeric, *attributes.vocabularies) if name not in changing]


def _as_numbers(attributes: Attributes, names: list[str], whole: Figures) -> dict[str, Array]:
    """Each feature as float64 by code. A category becomes a flag, which marks some of its values."""
    rows = _sampled(attributes.listed & (whole[_COUNT] > 0))
    if len(rows) < _FEWEST:
        return {}
    ranks = [_standard_ranks(figure[rows]) for figure in whole.values()]
    columns = {}
    for name in names:
        if name in attributes.numeric:
            columns[name] = attributes.table[name].cast(pl.Float64).to_numpy()
        elif name in attributes.table and (times := _as_times(attributes.table[name])) is not None:
            columns[name] = times.cast(pl.Float64).to_numpy()
        else:
            codes = attributes.categories[name][:-1] + 1  # a missing value is one like any
            columns[name] = np.where(attributes.listed, np.isin(codes, _best_split(codes[rows], ranks)), np.nan)
    return columns


def _best_split(codes: Array, ranks: list[Array]) -> Array:
    """The codes whose rows differ most from the others in one of the figures with these `ranks`, as a tree splits."""
    sizes = np.bincount(codes)
    splits = []
    for figure in ranks:
        sums = np.bincount(codes, figure)
        order = np.argsort(sums / np.maximum(sizes, 1))
        below = sizes[order].cumsum()
        correlations = -sums[order].cumsum() / np.sqrt(np.maximum(below * (len(codes) - below), 1))
        splits.append((correlations.max(), order[: correlations.argmax() + 1]))
    return max(splits, key=lambda split: split[0])[1]


def _sampled(is_usable: Array) -> Array:
    rows = np.flatnonzero(is_usable)
    return rows[:: len(rows) // _MOST + 1]


def _as_times(column: pl.Series) -> pl.Series | None:
    texts = column.cast(pl.String)
    if 2 * texts.str.contains(_DATE).sum() <= texts.count():
        return None
    try:
        return parse_times(texts)[0].to_physical()
    except (BadValue, InputError):
        return None


def _figures(data: Dataset, side: Side, ends: Array) -> Figures:
    """What an export may have computed from each user's events before their offset in `ends`."""
    partitions = data.log.partitions
    if side == "user":  # some of them are enough
        partitions = partitions[:: len(partitions) // _USER_PARTITIONS + 1]
    size = len(data.users if side == "user" else data.items)
    figures: Figures = {}
    for users in partitions:
        log = data.log.between(data.log.offsets[users], ends[users])
        place = users if side == "user" else slice(None)
        for name, figure in _figures_of_part(data, side, log).items():
            if name not in figures:
                figures[name] = np.zeros(size)
                figures[name][place] = figure
            elif side == "item" and name.startswith(_LAST_TIME):
                np.maximum(figures[name], figure, out=figures[name])
            else:
                figures[name][place] += figure
    return figures


def _figures_of_part(data: Dataset, side: Side, log: Log) -> Figures:
    """By the row in the `log`, or by item code."""
    codes = log.row if side == "user" else log.item
    size = log.rows if side == "user" else len(data.items)
    bought = data.schema.takes_returns[log.event]
    units = bought * np.nan_to_num(log.values.get("quantity", np.float32(1)), nan=1)
    weights = {_COUNT: None, "number of purchases": bought, "units": units}
    if side == "user":
        weights["number of orders"] = log.opens_step & bought
    if "price" in log.values:
        prices = np.nan_to_num(log.values["price"])
        weights["turnover"] = units * prices
        weights["sum of prices"] = bought * prices
    figures: Figures = {name: np.bincount(codes, weight, size) for name, weight in weights.items()}
    distinct = log.items(bought)
    if side == "user":
        figures["number of different items"] = distinct.lengths
    else:
        figures["number of buyers"] = np.bincount(distinct.values, minlength=size)
    figures[_LAST_TIME] = _latest(codes, log.time, size)
    if not data.schema.takes_returns.all():
        figures[f"{_LAST_TIME} of buying"] = _latest(codes[bought], log.time[bought], size)
    return figures


def _latest(codes: Array, times: Array, size: int) -> Array:
    latest = np.full(size, np.iinfo(np.int64).min)
    np.maximum.at(latest, codes, times)
    return latest


def _followed_figure(values: Array, whole: Figures, past: Figures) -> str | None:
    """The figure of the `whole` log that the `values` follow clearly better than any of the `past`, if there is one."""
    rows = _sampled(np.isfinite(values) & (past[_COUNT] > 0))
    if len(rows) < _FEWEST or np.ptp(values[rows]) == 0:
        return None
    ranks = _standard_ranks(values[rows])
    figure, errors = _closest(ranks, whole, rows)
    if errors.mean() > _LARGEST_ERROR:
        return None
    _, past_errors = _closest(ranks, past, rows)
    known_share = past[_COUNT][rows].sum() / whole[_COUNT][rows].sum()
    if errors.mean() >= _MARGIN * known_share * past_errors.mean():
        return None
    gains = np.sqrt(past_errors) - np.sqrt(errors)  # roots, so that a few large gains hide no others
    is_clear = gains.mean() > _STANDARD_ERRORS * gains.std() / np.sqrt(len(rows))
    return figure if is_clear else None


def _closest(ranks: Array, figures: Figures, rows: Array) -> tuple[str, Array]:
    """The figure that explains the `ranks` best, and each row's squared error."""
    errors = {}
    is_flag = len(np.unique(ranks)) == 2
    for name, figure in figures.items():
        guess = _standard_ranks(figure[rows])
        if is_flag or name.startswith(_LAST_TIME):
            guess = _in_steps_of(ranks, guess)
        slope = np.mean(ranks * guess)
        if is_flag and not name.startswith(_LAST_TIME):  # or a few lucky rows would lower the error of all others
            slope = np.sign(slope)
        errors[name] = (ranks - slope * guess) ** 2
    best = min(errors, key=lambda name: errors[name].mean())
    return best, errors[best]


def _in_steps_of(ranks: Array, figure: Array) -> Array:
    """The `figure`, made as coarse as the `ranks`, as a time that is given in months, or a flag "lapsed" or "VIP"."""
    direction = 1 if np.mean(ranks * figure) >= 0 else -1
    steps = np.sort(ranks)
    places = np.searchsorted(np.sort(direction * figure), direction * figure)
    return _standard_ranks(steps[places])


def _standard_ranks(values: Array) -> Array:
    """Ranks with a mean of 0 and a variance of 1, or zeros if all values are equal."""
    ranks = pl.Series(values).rank().to_numpy().astype(np.float64)
    return (ranks - ranks.mean()) / (ranks.std() or 1)
