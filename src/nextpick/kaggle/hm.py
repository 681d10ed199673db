"""H&M's fashion recommendation competition: twelve articles for each customer's next week."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from nextpick.io.tables import read_table
from nextpick.kaggle.files import Types, joined_lists, read_csv, require_columns
from nextpick.recommender import Recommender

K = 12
FEATURES = ("sales_channel_id",)
_KEYS: Types = {"t_dat": pl.Date, "customer_id": pl.Categorical, "article_id": pl.Categorical}
_SALE: Types = {**_KEYS, "price": pl.Float32, "sales_channel_id": pl.Int8}


def solve(model: Recommender, folder: Path) -> Iterator[pl.DataFrame]:
    """Fit the `model` on the competition's `folder`, and yield the submission's rows."""
    sample = folder / "sample_submission.csv"
    customers = folder / "customers.csv"
    test_users = read_csv(sample if sample.is_file() else customers, {"customer_id": pl.String})
    model.fit(read_csv(folder / "transactions_train.csv", _SALE, required=_KEYS), read_articles(folder), customers)
    for lists in joined_lists(model.recommend_batches(test_users)):
        yield lists.select(customer_id="user", prediction="items")


def read_articles(folder: Path) -> pl.DataFrame:
    """The catalogue. If the `folder` has photos, the column `image` has each article's path, or null."""
    path = folder / "articles.csv"
    articles = read_table(path)
    require_columns(path, articles.columns, ["article_id"])
    images = folder / "images"
    if not images.is_dir():
        return articles
    photos = {photo.stem: str(photo) for photo in images.resolve().glob("*/*.jpg")}
    paths = [photos.get(article) for article in articles["article_id"]]
    return articles.with_columns(pl.Series("image", paths, pl.String))
