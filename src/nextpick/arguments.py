"""Python's keyword arguments, for mypy. `python docs/options.py` writes this file from `options/`."""

from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any, Literal, TypedDict

from nextpick.io.files.sources import TableSource
from nextpick.io.id_lists import IdList
from nextpick.recipes import Recipe
from nextpick.runtime.plugins import PluginNames

RecipeSource = str | Path | Mapping[str, Any] | Recipe


class RecommenderArguments(TypedDict, total=False):
    """The options of `Recommender`."""

    k: int | None
    targets: Mapping[str, float] | str | None
    metric: str | None
    horizon: str | None
    period: str | None
    only: Literal["repeats", "new"] | None
    live: bool | None
    preset: Literal["fast", "balanced", "best"] | None
    recipe: RecipeSource | None
    time_budget: str | None
    seed: int | None
    query: str | None
    sheet: str | None
    header: str | Iterable[str] | None
    encoding: str | None
    decimal: Literal[".", ","] | None
    time_format: str | None
    user_col: str | None
    item_col: str | None
    time_col: str | None
    order_col: str | None
    event_col: str | None
    basket_col: str | None
    price_col: str | None
    quantity_col: str | None
    status_col: str | Iterable[str] | None
    rating_col: str | None
    visitor_col: str | None
    position_col: str | None
    name_col: str | None
    parent_col: str | None
    ignore_col: str | Iterable[str] | None
    features: str | Iterable[str] | None
    products: str | Iterable[str] | None
    events: Mapping[str, str] | str | None
    statuses: Mapping[str, str] | str | None
    liked_from: float | None
    guests: str | Iterable[str] | None
    customers: str | Iterable[str] | None
    user_case: Literal["keep", "lower"] | None
    since: str | date | None
    until: str | date | None
    all_dates: bool | None
    items_are: Literal["complete", "changes"] | None
    users_are: Literal["complete", "changes"] | None
    rename: Mapping[str, str] | str | None
    accept: str | Iterable[str] | None
    force: bool | None
    plugin: PluginNames | None
    memory: str | None


class EvaluateArguments(TypedDict, total=False):
    """The options of `Recommender.evaluate`."""

    margin: str | None
    folds: int | None
    cutoff: str | date | None
    against: TableSource | Mapping[str, TableSource] | None
    seeds: int | None
    audience: int | None
    audience_for: IdList | None
    split_by: str | Iterable[str] | None
    sample_ids: bool | None
    allow: IdList | None
    deny: IdList | None
    where: str | Iterable[str] | None
    max_per: Mapping[str, int] | str | None
    eligible: str | Iterable[str] | None
    match: Mapping[str, str] | str | None
    not_within: str | None
    exclude: TableSource | None
    mix: Mapping[str, int] | str | None
    boost: str | None
    explore: int | None
    pin: TableSource | Mapping[Any, int] | None


class UpdateArguments(TypedDict, total=False):
    """The options of `Recommender.update`."""

    query: str | None
    sheet: str | None
    header: str | Iterable[str] | None
    encoding: str | None
    decimal: Literal[".", ","] | None
    time_format: str | None
    user_col: str | None
    item_col: str | None
    time_col: str | None
    order_col: str | None
    event_col: str | None
    basket_col: str | None
    price_col: str | None
    quantity_col: str | None
    status_col: str | Iterable[str] | None
    rating_col: str | None
    visitor_col: str | None
    position_col: str | None
    name_col: str | None
    parent_col: str | None
    ignore_col: str | Iterable[str] | None
    features: str | Iterable[str] | None
    products: str | Iterable[str] | None
    event_meanings: Mapping[str, str] | str | None
    statuses: Mapping[str, str] | str | None
    liked_from: float | None
    guests: str | Iterable[str] | None
    customers: str | Iterable[str] | None
    user_case: Literal["keep", "lower"] | None
    since: str | date | None
    until: str | date | None
    all_dates: bool | None
    items_are: Literal["complete", "changes"] | None
    users_are: Literal["complete", "changes"] | None
    rename: Mapping[str, str] | str | None
    accept: str | Iterable[str] | None
    force: bool | None


class ListArguments(TypedDict, total=False):
    """The options of `Recommender.recommend`."""

    k: int | None
    cart: TableSource | None
    attributes: TableSource | None
    with_: str | Iterable[str] | None
    comes: bool | None
    explain: bool | None
    reason_codes: bool | None
    allow: IdList | None
    deny: IdList | None
    where: str | Iterable[str] | None
    max_per: Mapping[str, int] | str | None
    eligible: str | Iterable[str] | None
    match: Mapping[str, str] | str | None
    only: Literal["repeats", "new"] | None
    not_within: str | None
    exclude: TableSource | None
    mix: Mapping[str, int] | str | None
    boost: str | None
    explore: int | None
    pin: TableSource | Mapping[Any, int] | None
    who: str | Iterable[str] | None
    at: str | date | None
    holdout: float | None
    holdout_seed: int | None
    encoding: str | None
    time_format: str | None
    events: Mapping[str, str] | str | None
    statuses: Mapping[str, str] | str | None


class RankArguments(TypedDict, total=False):
    """The options of `Recommender.rank`."""

    cart: TableSource | None
    attributes: TableSource | None
    with_: str | Iterable[str] | None
    comes: bool | None
    allow: IdList | None
    deny: IdList | None
    where: str | Iterable[str] | None
    max_per: Mapping[str, int] | str | None
    eligible: str | Iterable[str] | None
    match: Mapping[str, str] | str | None
    only: Literal["repeats", "new"] | None
    not_within: str | None
    exclude: TableSource | None
    mix: Mapping[str, int] | str | None
    boost: str | None
    k: int | None
    at: str | date | None
    holdout: float | None
    holdout_seed: int | None
    encoding: str | None
    time_format: str | None
    events: Mapping[str, str] | str | None
    statuses: Mapping[str, str] | str | None


class AudienceArguments(TypedDict, total=False):
    """The options of `Recommender.audience`."""

    who: str | Iterable[str] | None
    where: str | Iterable[str] | None
    k: int | None
    event: str | None
    allow: IdList | None
    deny: IdList | None
    eligible: str | Iterable[str] | None
    match: Mapping[str, str] | str | None
    only: Literal["repeats", "new"] | None
    not_within: str | None
    exclude: TableSource | None
    at: str | date | None
    holdout: float | None
    holdout_seed: int | None
    offered: str | Iterable[str] | None
    encoding: str | None


class TrendingArguments(TypedDict, total=False):
    """The options of `Recommender.trending`."""

    k: int | None
    with_: str | Iterable[str] | None
    allow: IdList | None
    deny: IdList | None
    where: str | Iterable[str] | None
    max_per: Mapping[str, int] | str | None
    at: str | date | None
    encoding: str | None


class WhyArguments(TypedDict, total=False):
    """The options of `Recommender.why`."""

    k: int | None
    cart: TableSource | None
    attributes: TableSource | None
    event: str | None
    allow: IdList | None
    deny: IdList | None
    where: str | Iterable[str] | None
    max_per: Mapping[str, int] | str | None
    eligible: str | Iterable[str] | None
    match: Mapping[str, str] | str | None
    only: Literal["repeats", "new"] | None
    not_within: str | None
    exclude: TableSource | None
    mix: Mapping[str, int] | str | None
    boost: str | None
    explore: int | None
    pin: TableSource | Mapping[Any, int] | None
    who: str | Iterable[str] | None
    at: str | date | None
    encoding: str | None
    time_format: str | None
    events: Mapping[str, str] | str | None
    statuses: Mapping[str, str] | str | None


class SimilarArguments(TypedDict, total=False):
    """The options of `Recommender.similar`."""

    by: Literal["alike", "together", "next"] | None
    with_: str | Iterable[str] | None
    allow: IdList | None
    deny: IdList | None
    where: str | Iterable[str] | None
    max_per: Mapping[str, int] | str | None
    at: str | date | None
    encoding: str | None


class HistoryArguments(TypedDict, total=False):
    """The options of `Recommender.features`."""

    encoding: str | None
    time_format: str | None
    events: Mapping[str, str] | str | None
    statuses: Mapping[str, str] | str | None


class CompareArguments(TypedDict, total=False):
    """The options of `compare`."""

    k: int | None
    targets: Mapping[str, float] | str | None
    items: TableSource | None
    margin: str | None
    history: TableSource | None
    held_out: TableSource | None
    holdout_seed: int | None
    where: str | Iterable[str] | None
    query: str | None
    sheet: str | None
    header: str | Iterable[str] | None
    encoding: str | None
    decimal: Literal[".", ","] | None
    time_format: str | None
    user_col: str | None
    item_col: str | None
    time_col: str | None
    order_col: str | None
    event_col: str | None
    basket_col: str | None
    price_col: str | None
    quantity_col: str | None
    status_col: str | Iterable[str] | None
    rating_col: str | None
    visitor_col: str | None
    position_col: str | None
    name_col: str | None
    parent_col: str | None
    ignore_col: str | Iterable[str] | None
    features: str | Iterable[str] | None
    products: str | Iterable[str] | None
    events: Mapping[str, str] | str | None
    statuses: Mapping[str, str] | str | None
    liked_from: float | None
    guests: str | Iterable[str] | None
    customers: str | Iterable[str] | None
    user_case: Literal["keep", "lower"] | None
    since: str | date | None
    until: str | date | None
    all_dates: bool | None
    items_are: Literal["complete", "changes"] | None
    users_are: Literal["complete", "changes"] | None
    rename: Mapping[str, str] | str | None
    accept: str | Iterable[str] | None
    force: bool | None
