"""H&M's fashion recommendation competition: twelve articles for each customer's next week."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from nextpick.errors import InputError
from nextpick.io.tables import read_table
from nextpick.kaggle.files import Types, joined_lists, read_csv
from nextpick.recommender import Recommender

K = 12
FEATURES = ("sales_channel_id",)
_KEYS: Types = {"t_dat": pl.Date, "customer_id": pl.Categorical, "article_id": pl.Categorical}
_SALE: Types = {**_KEYS, "price": pl.Float32, "sales_channel_id": pl.Int8}


def solve(model: Recommender, folder: Path) -> Iterator[pl.DataFrame]:
    sample, customers = folder / "sample_submission.csv", folder / "customers.csv"
    asked = read_csv(sample if sample.is_file() else customers, {"customer_id": pl.String})
    model.fit(read_csv(folder / "transactions_train.csv", _SALE, _KEYS), read_articles(folder), customers)
    for lists in joined_lists(model.recommend_batches(asked)):
        yield lists.select(customer_id="user", prediction="items")


def read_articles(folder: Path) -> pl.DataFrame:
    """With a folder of photos, the column `image` has each article's path, or null."""
    path, images = folder / "articles.csv", folder / "images"
    articles = read_table(path)
    if "article_id" not in articles.columns:
        raise InputError(f"{path} has no column 'article_id'. Its columns are: {', '.join(articles.columns)}.")
    if not images.is_dir():
        return articles
    photos = {photo.stem: str(photo) for photo in images.resolve().glob("*/*.jpg")}
    return articles.with_columns(pl.Series("image", [photos.get(key) for key in articles["article_id"]], pl.String))
