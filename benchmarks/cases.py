"""The cases of the quality table: what is predicted, and how it is scored.

A case's folder has train.parquet and truth.parquet, and one of for.parquet, history.parquet and cart.parquet. It may
have items.parquet and users.parquet.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    task: str
    metric: str
    horizon_days: int | None = None
    only: str | None = None
    targets: dict[str, float] = field(default_factory=dict)
    features: str | None = None
    is_audience: bool = False  # each item of for.parquet gets a list of users
    splits: int = 1  # with several, the folders are NAME-0, NAME-1 and so on

    @property
    def k(self) -> int | None:
        return int(self.metric.partition("@")[2] or 0) or None

    @property
    def fit_options(self) -> list[object]:
        options = {
            "--task": self.task,
            "-k": 12 if self.is_audience else self.k,
            "--metric": None if self.k else self.metric,
            "--horizon": self.horizon_days and f"{self.horizon_days}d",
            "--only": self.only,
            "--targets": ",".join(f"{event}={weight}" for event, weight in self.targets.items()),
            "--features": self.features,
        }
        return [part for flag, value in options.items() if value for part in (flag, value)]


SESSIONS = Case("session", "recall@20")
CASES = {
    "diginetica": SESSIONS,
    "tmall-clicks": SESSIONS,
    "yoochoose-64": SESSIONS,
    "news": SESSIONS,
    "jd": Case("session", "pooled-recall@20", targets={"view": 0.25, "order": 0.75}),
    "beauty": Case("basket", "recall@10", only="new"),
    "journey": Case("purchase", "map@12", horizon_days=7),
    "retail": Case("purchase", "map@12", horizon_days=14),
    "retail-new": Case("purchase", "map@12", horizon_days=14, only="new"),
    "retail-audience": Case("purchase", "pooled-recall@200", horizon_days=14, is_audience=True),
    "retail-cart": Case("cart", "pooled-recall@10"),
    "hm-week": Case("purchase", "map@12", horizon_days=1),
    "tafeng": Case("basket", "recall@10", splits=3),
    "instacart": Case("basket", "f1", only="repeats", features="order_dow,order_hour_of_day,days_since_prior_order"),
    "journey-panel": Case("adoption", "map-all@7"),
}
