"""The towers of `hm-two-tower`: what photos add, and how long an epoch takes. They need the extra `neural`.

python benchmarks/towers.py photos DIR     DIR has files of the H&M competition, with images/
python benchmarks/towers.py epoch LOG      LOG is the folder `purchases` that run.py generates
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from measuring import Row

from nextpick.data.erasure import Erased
from nextpick.data.queries import Candidates
from nextpick.io.reading import Prepared, prepare
from nextpick.kernels.arrays import Ragged
from nextpick.kernels.sparse import Scored
from nextpick.kernels.vectors import same_for_all
from nextpick.metrics import Metric
from nextpick.model.pipeline import Pipeline
from nextpick.options.reading import ReadOptions
from nextpick.recipes import load_recipe
from nextpick.tasks import make_task

SEEDS = 3
RANKED_PAIRS = 100_000


def fitted(prepared: Prepared, **towers: object) -> Pipeline:
    recipe = load_recipe({"extends": "hm-two-tower", "signals": {"towers": towers}}, "purchase")
    return Pipeline.fit_whole(recipe.as_installed(), prepared.task, prepared.data)


def read(*tables: object) -> Prepared:
    return prepare(make_task("purchase"), ReadOptions(), *tables, Erased())


def photos(folder: Path) -> Iterator[Row]:
    """A third of the articles with a photo lose all their sales. Each customer's are then found by content alone."""
    pictures = {file.stem: str(file) for file in folder.glob("images/*/*.jpg")}
    articles = pl.read_csv(folder / "articles.csv", infer_schema=False)
    articles = articles.with_columns(image=pl.col("article_id").replace_strict(pictures, default=None))
    sales = pl.read_csv(folder / "transactions_train.csv", infer_schema=False)
    for seed in range(SEEDS):
        hidden = pl.Series(np.random.default_rng(seed).choice(sorted(pictures), len(pictures) // 3, replace=False))
        is_hidden = pl.col("article_id").is_in(hidden.implode())
        prepared = read(sales.filter(~is_hidden), articles, None)
        data = prepared.data
        bought = sales.filter(is_hidden).join(sales.filter(~is_hidden), on="customer_id", how="semi")
        user, item = data.users.encode(bought["customer_id"]), data.items.encode(bought["article_id"])
        truth = Ragged.distinct(user, item, len(data.users))
        everyone = np.arange(len(data.users), dtype=np.int32)
        queries = prepared.task.ask(data, data.log, everyone, prepared.task.now(data), {})
        wanted = Candidates(*same_for_all(np.sort(data.items.encode(hidden)), len(everyone)))
        row = {"by chance": 20 / len(hidden), "customers": np.count_nonzero(truth.lengths)}
        for name, content in {"without photos": {"image_encoders": []}, "with photos": {}}.items():
            pipeline = fitted(prepared, ranking=False, content=content, seed=seed)
            cosines = pipeline.describe(queries, wanted, frozenset(["towers.cosine"])).column("towers.cosine")
            row[name] = Metric("recall", 20).value(Scored(*wanted.lists, cosines).top(20).lists, truth)
        yield row


def epoch(log: Path) -> Iterator[Row]:
    """The towers learn from every pair once, and the ranker from the latest few. The log has no texts or photos."""
    prepared = read(log / "train", log / "items.parquet", log / "users.parquet")
    started = time.process_time()
    fitted(prepared, epochs=1, ranking={"examples": RANKED_PAIRS}, content={"text_encoders": [], "image_encoders": []})
    yield {"CPU s": time.process_time() - started}


if __name__ == "__main__":
    for row in {"photos": photos, "epoch": epoch}[sys.argv[1]](Path(sys.argv[2])):
        print(row, flush=True)
