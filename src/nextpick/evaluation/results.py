"""What a backtest, a comparison or an experiment found. These types are the layout of metrics.json."""

from dataclasses import dataclass

from nextpick.data.account import Account


@dataclass(frozen=True)
class Gain:
    """The first method's score less another's, with a paired 95% interval."""

    value: float
    low: float
    high: float

    @property
    def outcome(self) -> str:
        """Better, worse, same or unclear."""
        if self.low == self.high == 0:
            return "same"
        if self.low <= 0 <= self.high:
            return "unclear"
        return "better" if self.low > 0 else "worse"


@dataclass(frozen=True)
class Scope:
    """What the figures count."""

    query: str  # what gets a list: a customer, a session or a cart
    item: str  # what can be true: an item, a new item or a repeat
    horizon: str  # when it had to be taken, in words
    event: str | None  # the target of the takings and the samples, if events are told apart
    weights: dict[str, float]  # each target's share of the metric
    rules: list[str]  # how queries and true items were chosen, in sentences


@dataclass(frozen=True)
class Comparison:
    """The first method beside the others, on one window, one segment of users, or everything."""

    name: str
    queries: int  # those that the metric counts
    scores: dict[str, float]  # by method
    gains: dict[str, Gain]  # over each other method
    ceiling: float | None  # the score if a model's candidates were ordered perfectly
    targets: dict[str, dict[str, float]]  # by target, then by method
    seeds: dict[str, list[float]]  # each seed's score, for the methods that were fitted with several


@dataclass(frozen=True)
class GroupScores:
    """The model beside the simple rules, for one value or range of an attribute."""

    name: str
    queries: int  # those of the group's users that the metric counts, or those with a true item of the group
    scores: dict[str, float]  # by method
    best_baseline: str  # in this group


@dataclass(frozen=True)
class Split:
    """The scores by one attribute."""

    attribute: str
    side: str  # user or item
    groups: list[GroupScores]


@dataclass(frozen=True)
class Takings:
    """What one method's lists got, among the queries with a true item."""

    customers: int  # distinct ones over all windows. A guest's receipt is none
    listed: float  # items a list
    hits: float  # a list
    with_a_hit: float  # the share of the customers
    revenue: float | None  # of all hits
    margin: float | None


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

    items: int  # distinct ones of the catalogue, per window
    catalogue: int  # the items that were known before a window
    coverage: float  # the first over the second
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
    events: int  # before the query, without its cart
    history: list[str]  # the latest distinct items
    cart: list[str] | None  # all that was in it, in a task that has carts
    picks: list[Pick]
    missed: list[str]
    true_items: int


@dataclass(frozen=True)
class Results:
    """What can be said of any lists. The first method in the scores is the one that is judged."""

    metric: str
    horizon: str  # when an item had to be taken, in words
    scope: Scope
    verdict: str
    outcome: str  # better, worse, mixed, same or unclear
    best_alternative: str
    takings: dict[str, Takings]  # by method and for the truth, of the heaviest target
    takings_lists: int  # those that the takings are of: one for each window in which a customer took an item
    unknown: dict[str, int]  # how many true items the revenue and the margin leave out, for want of an amount
    overall: Comparison
    folds: list[Comparison]  # earliest first
    segments: list[Comparison]
    list_recall: float
    kinds: list[Kind]
    reach: dict[str, Reach]  # by method, and for the truth
    caveats: list[str]  # what to know before trusting the verdict
    notes: list[str]


@dataclass(frozen=True)
class Backtest(Results):
    """What a backtest adds, since it has the log and the model."""

    task: str
    best_baseline: str  # of the simple rules
    ranked: bool  # whether any window's lists came from a trained ranker
    audiences: Comparison | None  # in which a list is an item's users
    audience_size: int | None
    splits: list[Split]
    candidate_recall: float
    sources: list[SourceRecall]
    families: dict[str, float]
    features: dict[str, float]
    calibration: list[Bin]
    hits: list[WindowHits]  # earliest first
    story: DataProfile
    samples: list[Sample]  # customers' data: in the page only


@dataclass(frozen=True)
class Effect:
    """One measure of a customer, as the mean in each group of an experiment."""

    sent: float
    held_out: float
    gain: Gain


@dataclass(frozen=True)
class Experiment:
    """Customers who got their lists, beside others who did not."""

    verdict: str
    outcome: str
    random: bool  # whether --holdout drew the groups. If not, the effects are mere differences
    sent: int  # customers
    held_out: int
    effects: dict[str, Effect]
    caveats: list[str]
