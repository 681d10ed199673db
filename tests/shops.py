"""Small seeded logs with a planted rule: after item i comes item i + 1. No baseline can know it."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import polars as pl
import pytest

from nextpick import OpenQuestions, Recommender
from nextpick.data.dataset import Dataset
from nextpick.data.erasure import Erased
from nextpick.io import reading
from nextpick.io.files.sources import read_parts
from nextpick.io.logs.inferring import read_events
from nextpick.io.logs.readings import Purpose, Reading
from nextpick.io.tables import file_options
from nextpick.options.reading import ReadOptions
from nextpick.recipes import Recipe
from nextpick.tasks import make_task
from nextpick.tasks.base import Task

START = datetime(2024, 1, 1)  # a Monday
ITEMS = 40
K = 5

QUICK = {
    "candidates": {"repeats": 20, "popular": 5},
    "training": {"folds": 2, "refit": False},
    "signals": {
        "history": {"kind": "history"},
        "pairs": {
            "kind": "covisit",
            "patterns": {"next": {"direction": "forward", "distance": 1, "take": 8, "retrieve": ["last"]}},
        },
    },
    "rankers": {"main": {"kind": "catboost", "rounds": 15, "learning_rate": 0.4, "depth": 3, "column_share": 1.0}},
}


def quick(**sections: Any) -> Recipe:
    """The quick recipe, with whole sections replaced."""
    return Recipe.model_validate(QUICK | sections)


def day(number: float) -> datetime:
    return START + timedelta(days=number)


def name(item: int) -> str:
    return f"i{item % ITEMS:02}"


def log_of(*rows: tuple, columns: tuple[str, ...] = ("user", "item", "time", "event")) -> pl.DataFrame:
    """A log from (user, item, day) or (user, item, day, event) rows."""
    dated = [(user, item, day(when), *rest) for user, item, when, *rest in rows]
    return pl.DataFrame(dated, schema=columns[: len(rows[0])], orient="row")


def lists(recs: pl.DataFrame) -> dict[Any, list]:
    return dict(recs.group_by("user", maintain_order=True).agg("item").rows())


def prepare(
    events: pl.DataFrame, task: str, items=None, users=None, features=(), until=None, **options: Any
) -> tuple[Task, Dataset]:
    """The task bound to the encoded log, as a fit would have them."""
    settings = ReadOptions(features=features, until=until)
    prepared = reading.prepare(make_task(task, **options), settings, events, items, users, Erased())
    return prepared.task, prepared.data


def read(source, purpose: Purpose | None = None, **options: Any) -> Reading:
    """A long log that raises no question, before it is encoded."""
    given = ReadOptions.of(**options)
    return read_events(read_parts(source, file_options(given)), given, purpose or Purpose()).answered()


def asked(action, *arguments: Any, match: str, **options: Any) -> OpenQuestions:
    """The questions that a call raises."""
    with pytest.raises(OpenQuestions, match=match) as raised:
        action(*arguments, **options)
    return raised.value


def fit_answered(log, *tables, match: str, **options: Any) -> Recommender:
    """A quick model of a log that raises questions, with their first answers."""
    answers = asked(fit_purchases, log, *tables, match=match, **options).likeliest
    return fit_purchases(log, *tables, **options | answers)


@dataclass(frozen=True)
class Shop:
    task: str
    events: pl.DataFrame
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def items(self) -> pl.DataFrame:
        """A catalogue with gaps."""
        rows = [(name(i), None if i % 13 == 0 else f"shelf {i // 8}", i % 7 or None) for i in range(ITEMS)]
        titles = [f"{('red', 'plain', 'large')[i % 3]} {('mug', 'hat', 'pen', 'jar')[i // 10]}" for i in range(ITEMS)]
        return pl.DataFrame(rows, schema=["item", "shelf", "weight"], orient="row").with_columns(
            title=pl.Series(titles)
        )

    @property
    def users(self) -> pl.DataFrame:
        ids = self.events["user"].unique().sort()[::2]
        rows = [(user, 20 + at % 50, ("north", "south", None)[at % 3]) for at, user in enumerate(ids)]
        return pl.DataFrame(rows, schema=["user", "age", "region"], orient="row")

    def prepared(self) -> tuple[Task, Dataset]:
        return prepare(self.events, self.task, self.items, self.users, k=K, **self.options)

    def fit(self, recipe: Recipe | None = None, events: pl.DataFrame | None = None, **options: Any) -> Recommender:
        model = Recommender(self.task, recipe=recipe or quick(), **{"k": K, **self.options, **options})
        return model.fit(self.events if events is None else events, self.items, self.users)


class StockedShop(Shop):
    @property
    def items(self) -> pl.DataFrame:
        """With vectors, and with weekly prices and promotions that reach past the log's end."""
        vectors = np.random.default_rng(0).normal(size=(ITEMS, 4))
        weeks = pl.DataFrame({"date": [day(7 * week) for week in range(10)]})
        rows = super().items.with_columns(look=vectors).join(weeks, how="cross", maintain_order="left_right")
        turn = pl.int_range(pl.len())
        return rows.with_columns(price=5 + turn // 2 % 3, promo=turn % 7 == 0)


def stocked() -> Shop:
    return StockedShop("purchase", purchases().events)


class RegionalShop(Shop):
    @property
    def users(self) -> pl.DataFrame:
        """The last twenty have no events. Only `region` and `age` say anything."""
        number = np.arange(220)
        random = np.random.default_rng(0)
        idle = {f"idle_{at}": random.choice(list("abcd"), len(number)) for at in range(20)}
        ids = [f"u{user:04}" for user in number]
        age = 20 + 40 * (number // 4 % 2) + number % 7
        return pl.DataFrame({"user": ids, "region": [f"r{user % 4}" for user in number], "age": age, **idle})


def regional() -> Shop:
    """Region r buys items 10r to 10r + 9. Everyone's first is among the lower five if young, or else the upper."""
    random, rows = np.random.default_rng(0), []
    for user in range(200):
        items = [5 * (user // 4 % 2) + random.integers(5), *random.integers(10, size=2)]
        days = np.sort(random.choice(56, 3, replace=False))
        rows += [(f"u{user:04}", name(10 * (user % 4) + i), int(d)) for i, d in zip(items, days, strict=True)]
    return RegionalShop("purchase", log_of(*rows))


def _walk(random: np.random.Generator, steps: int) -> list[int]:
    walk = [int(random.integers(ITEMS))]
    while len(walk) < steps:
        walk.append((walk[-1] + 1) % ITEMS if random.random() < 0.9 else int(random.integers(ITEMS)))
    return walk


def sessions(count: int = 300, calendar: bool = True, seed: int = 0) -> Shop:
    """Clicks follow the rule, and some are followed by an order of the same item."""
    random, rows = np.random.default_rng(seed), []
    for session in range(count):
        began = day(random.uniform(0, 28)).replace(microsecond=0)
        steps = []
        for item in _walk(random, int(random.integers(6, 13))):
            steps += [(item, "click"), (item, "order")][: 1 + (random.random() < 0.25)]
        for at, (item, event) in enumerate(steps):
            rows.append((f"u{session:04}", name(item), began + timedelta(minutes=at) if calendar else at + 1, event))
    events = pl.DataFrame(rows, schema=["user", "item", "time" if calendar else "order", "event"], orient="row")
    return Shop("session", events, {"targets": {"click": 0.7, "order": 0.3}})


def purchases(users: int = 100, seed: int = 0) -> Shop:
    """One purchase a week, with a price."""
    random, rows = np.random.default_rng(seed), []
    for user in range(users):
        for week, item in enumerate(_walk(random, 8)):
            rows.append((f"u{user:04}", name(item), day(7 * week + int(random.integers(7))), 1.0 + item % 9))
    return Shop("purchase", pl.DataFrame(rows, schema=["user", "item", "time", "price"], orient="row"))


def baskets(users: int = 100, calendar: bool = True, seed: int = 0) -> Shop:
    """Weekly baskets of two items that each follow the rule, with the hour as context."""
    random, rows = np.random.default_rng(seed), []
    for user in range(users):
        weekday = int(random.integers(7))
        for week, item in enumerate(_walk(random, 9)):
            step, hour = day(7 * week + weekday) if calendar else week + 1, int(random.integers(8, 20))
            rows += [(f"u{user:04}", name(item + shift), step, hour) for shift in (0, ITEMS // 2)]
    events = pl.DataFrame(rows, schema=["user", "item", "time" if calendar else "order", "hour"], orient="row")
    return Shop("basket", events, {"features": ("hour",)})


def carts(users: int = 200, seed: int = 0) -> Shop:
    """Weekly baskets of last week's newer item and the one that follows it, with a price."""
    random, rows = np.random.default_rng(seed), []
    for user in range(users):
        weekday = int(random.integers(7))
        walk = _walk(random, 10)
        for week in range(9):
            when = day(7 * week + weekday)
            rows += [(f"u{user:04}", name(item), when, 1.0 + item % 9) for item in walk[week : week + 2]]
    return Shop("cart", pl.DataFrame(rows, schema=["user", "item", "time", "price"], orient="row"))


def holdings(users: int = 100, seed: int = 0) -> Shop:
    """Each month, a user takes up one product and keeps last month's."""
    random, rows = np.random.default_rng(seed), []
    for user in range(users):
        walk = _walk(random, 8)
        for month in range(1, 8):
            rows += [(f"u{user:04}", name(item), datetime(2024, month, 28)) for item in walk[month - 1 : month + 1]]
    return Shop("adoption", pl.DataFrame(rows, schema=["user", "item", "time"], orient="row"))


def front_pages(users: int = 150, visits: int = 12, seed: int = 0) -> Shop:
    """Lists of five items in random places, of which the one that follows the last click is clicked."""
    random, rows = np.random.default_rng(seed), []
    for user in range(users):
        times = np.sort(random.choice(28 * 24 * 60, visits, replace=False))
        for minute, item in zip(times.tolist(), _walk(random, visits), strict=True):
            when = START + timedelta(minutes=minute, milliseconds=user)
            others = (item + 1 + random.choice(ITEMS - 1, 4, replace=False)).tolist()
            shown = random.permutation([item, *others])
            rows += [(f"u{user:04}", name(each), when, "impression", at) for at, each in enumerate(shown, 1)]
            rows.append((f"u{user:04}", name(item), when + timedelta(seconds=5), "click", None))
    return Shop("click", pl.DataFrame(rows, schema=["user", "item", "time", "event", "position"], orient="row"))


SHOPS = {
    "session": sessions,
    "session-without-calendar": lambda: sessions(calendar=False),
    "purchase": purchases,
    "basket": baskets,
    "basket-without-calendar": lambda: baskets(calendar=False),
    "adoption": holdings,
    "cart": carts,
}


def fit_purchases(log, items=None, users=None, **options: Any) -> Recommender:
    """A quick model of the purchase task."""
    return Recommender("purchase", **{"k": K, "recipe": quick(), **options}).fit(log, items, users)
