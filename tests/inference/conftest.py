"""A fashion shop with launches, sizes and stores."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from shops import K, log_of

from nextpick import Recommender

THEMES = ("linen shirt", "wool scarf", "denim jacket", "silk dress")
STYLES = 40  # style s has the theme s % 4, and so has the taste of user s
STORES = 3


class Boutique(NamedTuple):
    model: Recommender
    folder: Path
    events: pl.DataFrame
    items: pl.DataFrame
    users: pl.DataFrame


@pytest.fixture(scope="session")
def boutique(tmp_path_factory):
    """Beside the styles in two sizes, it lists a launch for each of two themes, and one that is like nothing."""
    random, rows = np.random.default_rng(0), []
    for user in range(240):
        for when in random.choice(30 if user % 10 == 9 else 84, 10, replace=False).tolist():
            style = 4 * random.integers(STYLES // 4) + user % 4
            rows.append((f"u{user:03}", f"s{style:02}-{random.choice(['S', 'L'])}", when))
    products = [
        (f"s{style:02}-{size}", f"s{style:02}", f"{THEMES[style % 4]} no{style}", size, f"a{style % STORES}|web")
        for style in range(STYLES)
        for size in ("S", "L")
    ]
    products += [(f"new{theme}", f"n{theme}", f"{THEMES[theme]} novelty", "S", "web") for theme in (0, 1)]
    products.append(("drill", "d", "hammer drill", None, None))
    items = pl.DataFrame(products, ["item", "style", "title", "size", "stores"], orient="row")
    customers = [(f"u{user:03}", f"a{user % STORES}", "yes" if user % 5 else "no") for user in range(240)]
    users = pl.DataFrame(customers, ["user", "store", "consent"], orient="row")
    events = log_of(*rows)
    model = Recommender("purchase", k=K, preset="fast", parent_col="style").fit(events, items, users)
    model.save(folder := tmp_path_factory.mktemp("boutique"))
    return Boutique(model, folder, events, items, users)
