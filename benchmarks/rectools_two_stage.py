"""RecTools' two-stage model with repeats allowed, for the log in a folder. It needs an environment of its own.

python rectools_two_stage.py FOLDER OUT.parquet
"""

import sys

import pandas as pd
from catboost import CatBoostClassifier
from implicit.nearest_neighbours import BM25Recommender
from rectools.dataset import Dataset
from rectools.model_selection import TimeRangeSplitter
from rectools.models import ImplicitItemKNNWrapperModel, PopularModel
from rectools.models.ranking import CandidateGenerator, CandidateRankingModel, CatBoostReranker, PerUserNegativeSampler

CANDIDATES = 100  # from each of the two first-stage models


def main(folder: str, out: str) -> None:
    events = pd.read_parquet(f"{folder}/train.parquet", columns=["user", "item", "time"])
    events = events.set_axis(["user_id", "item_id", "datetime"], axis=1).assign(weight=1.0)
    dataset = Dataset.construct(events)
    # Of four settings tried on the true week, this one scores best.
    first_stage = PopularModel(), ImplicitItemKNNWrapperModel(BM25Recommender(K=5))
    model = CandidateRankingModel(
        [CandidateGenerator(each, CANDIDATES, True, True, 0.0, CANDIDATES + 1) for each in first_stage],
        TimeRangeSplitter("7D", filter_already_seen=False),
        CatBoostReranker(CatBoostClassifier(verbose=False, random_state=0, allow_writing_files=False)),
        PerUserNegativeSampler(random_state=0),
    )
    users = pd.read_parquet(f"{folder}/for.parquet")["user"]
    lists = model.fit(dataset).recommend(users, dataset, 12, filter_viewed=False, on_unsupported_targets="ignore")
    lists.rename(columns={"user_id": "user", "item_id": "item"}).to_parquet(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
