"""What a backtest found. These types are the layout of metrics.json."""

from dataclasses import dataclass

from nextpick.data.account import Account


@dataclass(frozen=True)
class Gain:
    """The model's score less a baseline's, with a paired 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    name: str
    queries: int  # those that the metric counts
    scores: dict[str, float]  # by method
    gains: dict[str, Gain]  # by baseline
    ceiling: float  # the score if the candidates were ordered perfectly
    targets: dict[str, dict[str, float]]  # by target, then by method


@dataclass(frozen=True)
class SourceRecall:
    name: str
    family: str
    candidates: float  # per query
    recall: float
    alone: float  # the share of true items that no other source found


@dataclass(frozen=True)
class Kind:
    """Repeats, or items that are new to the user."""

    name: str
    share_of_truth: float
    share_of_lists: float
    recall: dict[str, float]  # by method, and for the candidates


@dataclass(frozen=True)
class Reach:
    items: int  # distinct ones, per window
    coverage: float  # as a share of the eligible items
    by_popularity: dict[str, float]


@dataclass(frozen=True)
class Bin:
    predicted: float
    observed: float
    count: int


@dataclass(frozen=True)
class Season:
    item: str
    peak: str
    lift: float
    shape: list[float]  # each period's rate over the average one


@dataclass(frozen=True)
class DataProfile:
    events: int
    users: int
    items: int
    step: str  # what one bar of the volume covers
    volume: dict[str, int]
    held_out: list[bool]  # by bar
    seasons: list[Season]
    left_out: dict[str, int]
    account: Account  # the one that `fit` prints


@dataclass(frozen=True)
class Pick:
    item: str
    reason: str
    hit: bool


@dataclass(frozen=True)
class Sample:
    user: str
    events: int
    history: list[str]  # the latest distinct items
    picks: list[Pick]
    missed: list[str]
    true_items: int


@dataclass(frozen=True)
class Findings:
    task: str
    metric: str
    verdict: str
    outcome: str  # better, worse, same or unclear
    best_baseline: str
    overall: Comparison
    folds: list[Comparison]  # earliest first
    segments: list[Comparison]
    candidate_recall: float
    list_recall: float
    sources: list[SourceRecall]
    kinds: list[Kind]
    reach: dict[str, Reach]  # by method, and for the truth
    families: dict[str, float]
    features: dict[str, float]
    calibration: list[Bin]
    story: DataProfile
    notes: list[str]
    samples: list[Sample]  # customers' data: in the page only
