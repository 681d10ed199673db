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
    """The model beside the baselines, on one window, one segment of users, or everything."""

    name: str
    queries: int  # those that the metric counts
    scores: dict[str, float]  # by method
    gains: dict[str, Gain]  # by baseline
    ceiling: float  # the score if the candidates were ordered perfectly
    targets: dict[str, dict[str, float]]  # by target, then by method


@dataclass(frozen=True)
class SourceRecall:
    """What one source of candidates found."""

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
    """How much of the catalogue one method's lists cover."""

    items: int  # distinct ones, per window
    coverage: float  # as a share of the eligible items
    by_popularity: dict[str, float]


@dataclass(frozen=True)
class Bin:
    """Listed items of about one predicted probability, and how often they were true."""

    predicted: float
    observed: float
    count: int


@dataclass(frozen=True)
class WindowHits:
    """The hits that the scores of everyone's lists promised for one window, and those that the lists got."""

    name: str
    predicted: float
    real: float


@dataclass(frozen=True)
class Season:
    """An item whose rate has a spike: its title, the start of its peak period, and its lift then."""

    item: str
    peak: str
    lift: float
    shape: list[float]  # each period's rate over the average one


@dataclass(frozen=True)
class DataProfile:
    """The log's size, and its volume over time."""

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
    """One item of a sample user's list."""

    item: str
    reason: str
    hit: bool


@dataclass(frozen=True)
class Sample:
    """One user's list beside what they went on to do. Items are given by their titles."""

    user: str
    events: int
    history: list[str]  # the latest distinct items
    picks: list[Pick]
    missed: list[str]
    true_items: int


@dataclass(frozen=True)
class Findings:
    """All that a report shows."""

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
    hits: list[WindowHits]  # earliest first
    story: DataProfile
    notes: list[str]
    samples: list[Sample]  # customers' data: in the page only
