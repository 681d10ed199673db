"""A backtest's figures, worked out again from the raw log.

Of the product, this takes only each window's start and model, and where it drew a session's cut or a cart.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np
import polars as pl
import pytest
from scipy.stats import t as student
from shops import K, day, holdings, name, quick, sessions

from nextpick import Recommender
from nextpick.evaluation.window_fit import WindowFit
from nextpick.inference import jobs
from nextpick.inference.tables import feature_frames
from nextpick.model.head import Head
from nextpick.options.lists import ListOptions

QUERY = ["window", "user"]
LIST = [*QUERY, "target"]
PAIR = [*LIST, "item"]
METHODS = ("nextpick", "old", "rules", "repeats", "sellers")
CHANCE_EDGES = [0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
CATALOGUE = pl.DataFrame([(name(item), item % 7 / 2 or None) for item in range(40)], ["item", "profit"], orient="row")


def orders(events=("purchase",)):
    """Customers join over time, come up to twice a week, and keep to a few items."""
    random, rows = np.random.default_rng(0), []
    for user in range(90):
        for when in range(int(random.choice([0, 0, 0, 45, 58])) + user % 3, 70, 3):
            for event in events if random.random() < 0.35 else ():
                picked = random.choice(12, random.integers(1, 8), replace=False)
                rows += [(f"u{user:04}", name(user + item), day(when), event) for item in picked]
    return pl.DataFrame(rows, ["user", "item", "time", "event"], orient="row")


def priced(events):
    """Some lines have no price, and some items come again in their order, for nothing or for less."""
    random = np.random.default_rng(1)
    lines = events.with_columns(
        price=random.integers(1, 40, len(events)) / 4, quantity=random.integers(1, 4, len(events))
    )
    kind = pl.Series(random.integers(12, size=len(events)))
    free = lines.filter(kind == 1).with_columns(price=0.0)
    halved = lines.filter(kind == 2).with_columns(pl.col("price") / 2, quantity=pl.col("quantity") + 1)
    return pl.concat([lines.with_columns(price=pl.when(kind > 0).then("price")), free, halved])


@dataclass(frozen=True)
class Case:
    task: str
    log: pl.DataFrame
    targets: dict = field(default_factory=lambda: {"purchase": 1})
    only: str | None = None
    calendar: bool = True


CASES = {
    "purchase": lambda: Case("purchase", orders()),
    "purchase-only-new": lambda: Case("purchase", orders(), only="new"),
    "purchase-two-targets": lambda: Case("purchase", orders(("cart", "purchase")), {"cart": 1, "purchase": 3}),
    "basket-only-repeats": lambda: Case("basket", orders(), only="repeats"),
    "basket-without-calendar": lambda: Case("basket", orders(), calendar=False),
    "cart": lambda: Case("cart", orders()),
    "session": lambda: Case("session", sessions().events, {"click": 1, "order": 3}),
    "adoption": lambda: Case("adoption", holdings().events.with_columns(event=pl.lit("purchase"))),
}


class Worked:
    """A case's report, and plain tables of its queries, histories, true lines and lists."""

    def __init__(self, case):
        self.case = case
        self.log = priced(case.log)
        self.heaviest = max(case.targets, key=case.targets.get)
        self.old = self.log.select("user").unique().join(pl.DataFrame({"rank": [1, 2, 3]}), how="cross")
        self.old = self.old.with_columns(item=pl.format("i1{}", "rank"))
        self.fits = []
        accumulated = WindowFit.accumulated
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                WindowFit,
                "accumulated",
                lambda fit, *rest: self.fits.insert(0, (fit, rest[1])) or accumulated(fit, *rest),
            )
            self.report = self.evaluated()
        self.found = self.report.metrics
        self.methods = [method for method in METHODS if case.calendar or method != "old"]

    def evaluated(self):
        case, log = self.case, self.log
        if not case.calendar:
            log = log.with_columns(order=pl.col("time").rank("dense").over("user")).drop("time")
        several = len(case.targets) > 1
        model = Recommender(case.task, k=K, recipe=quick(), only=case.only, targets=case.targets if several else None)
        against = {"old": self.old.with_columns(date=day(0))} if case.calendar else ()
        log = log if several else log.drop("event")
        return model.evaluate(log, CATALOGUE, folds=2, margin="profit", against=against, sample_ids=True)

    @cached_property
    def starts(self):
        return [datetime(1970, 1, 1) + timedelta(milliseconds=fit.fitted_fold.fold.now) for fit, _ in self.fits]

    @cached_property
    def queries(self):
        """Each one's history is before its `cut`, and its truth from there to its `end`."""
        visits = self.log.group_by("user").agg(first=pl.col("time").min(), times=pl.col("time").unique().sort())
        ends = [*self.starts[1:], datetime.max]
        windows = []
        for window, (fit, cuts) in enumerate(self.fits):
            queries = visits.with_columns(window=window, cut=self.starts[window], end=ends[window])
            if self.case.task == "session":
                data = fit.fitted_fold.data
                drawn = {"user": data.users.decode(cuts.user), "cut": data.log.time[cuts.seen] * 1000}
                queries = queries.drop("cut").join(pl.DataFrame(drawn).cast({"cut": pl.Datetime}), on="user")
            if not self.case.calendar:
                cut = pl.col("times").list.get(window - 2, null_on_oob=True)
                queries = queries.with_columns(cut=cut, end=cut + timedelta(days=1))
            if self.case.task in ("basket", "adoption"):
                queries = queries.filter(pl.col("first") < pl.col("cut"))
            windows.append(queries.select(*QUERY, "cut", "end"))
        return pl.concat(windows)

    @cached_property
    def history(self):
        return self.queries.join(self.log, on="user").filter(pl.col("time") < pl.col("cut"))

    @cached_property
    def future(self):
        rows = self.queries.join(self.log, on="user").filter(pl.col("time").is_between("cut", "end", closed="left"))
        is_next = pl.col("time") == pl.col("time").min().over(*QUERY, "event")
        if self.case.task == "session":
            rows = rows.filter(is_next | (pl.col("event") != "click"))
        if self.case.task in ("basket", "cart"):
            rows = rows.filter(is_next)
        if self.case.task == "cart":
            rows = rows.filter(pl.col("item").n_unique().over(QUERY) > 1)
        return rows.rename({"event": "target"})

    @cached_property
    def carts(self):
        rows = []
        for window, (fit, cuts) in enumerate(self.fits):
            data = fit.fitted_fold.data
            for user, cart in zip(cuts.user, cuts.cart.to_lists(), strict=True) if cuts.cart else ():
                rows += [(window, data.users.values[int(user)], data.items.values[item]) for item in cart]
        return pl.DataFrame(rows, {"window": pl.Int32, "user": pl.String, "item": pl.String}, orient="row")

    @cached_property
    def lines(self):
        """Those of the true items."""
        on = [*QUERY, "item"]
        lines = self.future.join(self.carts, on=on, how="anti")
        if self.case.task == "adoption":
            return lines.join(
                self.history.filter(pl.col("time") == pl.col("time").max().over(QUERY)), on=on, how="anti"
            )
        if self.case.only:
            return lines.join(self.history, on=on, how="anti" if self.case.only == "new" else "semi")
        return lines

    @cached_property
    def truth(self):
        return self.marked(self.lines.select(PAIR).unique()).with_columns(hit=True)

    def marked(self, pairs):
        had = self.history.select(*QUERY, "item", repeat=True).unique()
        return pairs.join(had, on=[*QUERY, "item"], how="left").with_columns(pl.col("repeat").fill_null(False))

    def asked(self, window):
        """The users of a window who are scored, what they did in it before their cut, and their carts."""
        users = (self.queries if self.case.task in ("session", "adoption") else self.future).filter(window=window)
        seen = self.history.filter(pl.col("time") >= self.starts[window], window=window).select(self.log.columns)
        cart = self.carts.filter(window=window).drop("window") if self.case.task == "cart" else None
        return users["user"].unique().sort(), seen if self.case.task == "session" else None, cart

    def model(self, window, method="nextpick"):
        fit = self.fits[window][0]
        model = replace(fit.model, now=fit.fitted_fold.fold.now or fit.model.now)
        if method == "nextpick":
            return model
        return replace(model, heads=dict.fromkeys(model.heads, Head(mix={method: 1.0})))

    def recommended(self, window, method, users=None):
        scored, history, cart = self.asked(window)
        if method == "old":
            targets = pl.DataFrame({"event": list(self.case.targets)})
            rows = self.old.filter(pl.col("user").is_in(scored.implode())).join(targets, how="cross")
        else:
            options = ListOptions(cart=cart, comes=method == "nextpick")
            rows = pl.concat(
                jobs.recommended(self.model(window, method), scored if users is None else users, history, options)
            )
        target = pl.col("event").cast(pl.String) if "event" in rows.columns else pl.lit(self.heaviest)
        rows = self.marked(rows.with_columns(window=window, target=target))
        rows = rows.join(self.truth.drop("repeat"), on=PAIR, how="left")
        return rows.with_columns(pl.col("hit").fill_null(False)).sort(*LIST, "rank")

    @cached_property
    def lists(self):
        return {method: pl.concat(self.recommended(window, method) for window in (0, 1)) for method in self.methods}

    def fractions(self, lists):
        """The metric's numerator and denominator for each list."""
        precision = pl.col("hit").cum_sum() / pl.col("rank")
        got = lists.group_by(LIST).agg(hits=pl.col("hit").sum(), precision=precision.filter("hit").sum())
        rows = self.truth.group_by(LIST).len("true").join(got, on=LIST, how="full", coalesce=True).fill_null(0)
        most = pl.col("true").clip(0, K)
        above, below = {
            "map": (pl.col("precision") / most.clip(1), most > 0),
            "map-all": (pl.col("precision") / most.clip(1), pl.lit(1)),
            "recall": (pl.col("hits") / pl.col("true").clip(1), most > 0),
            "pooled-recall": (pl.col("hits"), most),
        }[self.found["metric"].partition("@")[0]]
        rows = rows.select(*LIST, above=above.cast(pl.Float64), below=below.cast(pl.Float64))
        events = self.history.group_by(QUERY).agg(events=pl.struct("item", "time", "event").n_unique())
        return rows.join(events, on=QUERY, how="left").fill_null(0).sort(LIST)

    def score(self, fractions):
        by_target = fractions.group_by("target").agg(score=pl.col("above").sum() / pl.col("below").sum()).drop_nans()
        weights = by_target["target"].replace_strict(self.case.targets)
        return (by_target["score"] * weights).sum() / weights.sum()


@pytest.fixture(scope="module", params=CASES)
def worked(request):
    return Worked(CASES[request.param]())


def test_the_takings(worked):
    truth = worked.truth.filter(target=worked.heaviest)
    came = truth.select(QUERY).unique()
    lines = worked.lines.filter(target=worked.heaviest).join(CATALOGUE, on="item")
    for method, lists in (worked.lists | {"truth": truth}).items():
        listed = lists.filter(target=worked.heaviest).join(came, on=QUERY)
        sold = lines.join(listed, on=PAIR, how="semi")
        assert worked.found["takings"][method] == pytest.approx(
            {
                "customers": came["user"].n_unique(),
                "listed": len(listed) / len(came),
                "hits": listed["hit"].sum() / len(came),
                "with_a_hit": listed.filter("hit").n_unique(QUERY) / len(came),
                "revenue": round((sold["price"] * sold["quantity"]).sum(), 2),
                "margin": (sold["profit"] * sold["quantity"]).sum(),
            },
            rel=1e-5,
        )
    unpriced, unknown = (lines.filter(pl.col(own).is_null()).n_unique(PAIR) for own in ("price", "profit"))
    assert worked.found["takings_lists"] == len(came)
    assert worked.found["unknown"] == {"revenue": unpriced, "margin": unknown}
    assert f"The revenue leaves out {unpriced} true items for which no price is known." in worked.found["caveats"]
    assert "as far as their price is known" in worked.report.html


def test_the_scores_by_window_target_and_segment(worked):
    found = worked.found
    for method, lists in worked.lists.items():
        fractions = worked.fractions(lists)
        events = pl.col("events")
        median = int(fractions.unique(QUERY).filter(events > 0)["events"].median())
        parts = {
            "Overall": pl.lit(True),
            "New: no history": events == 0,
            f"Light: up to {median} events": events.is_between(1, median),
            f"Heavy: over {median} events": events > median,
        }
        parts |= {fold["name"]: pl.col("window") == window for window, fold in enumerate(found["folds"])}
        for part in (found["overall"], *found["folds"], *found["segments"]):
            own = fractions.filter(parts[part["name"]])
            assert part["scores"][method] == pytest.approx(worked.score(own))
            assert part["queries"] == own.filter(pl.col("below") > 0).n_unique(QUERY)
        by_target = [worked.score(fractions.filter(target=target)) for target in worked.case.targets]
        assert [own[method] for own in found["overall"]["targets"].values()] == pytest.approx(by_target)


def test_the_interval_takes_a_customer_as_one_draw(worked):
    ours, theirs = (worked.fractions(worked.lists[method]) for method in ("nextpick", "sellers"))
    gaps = ours.join(theirs.select(*LIST, theirs="above"), on=LIST, how="left").fill_null(0).filter(pl.col("below") > 0)
    gap, below = pl.col("above") - pl.col("theirs"), pl.col("below")
    share = pl.col("target").replace_strict(worked.case.targets) / sum(worked.case.targets.values())
    influence = share * ((gap - gap.sum() / below.sum() * below) / below.sum()).over("target")
    draws = gaps.with_columns(influence=influence).group_by("user").agg(pl.col("influence").sum())["influence"]
    margin = student.ppf(0.975, len(draws) - 1) * draws.std() * len(draws) ** 0.5
    gain = worked.score(ours) - worked.score(theirs)
    assert worked.found["overall"]["gains"]["sellers"] == pytest.approx(
        {"value": gain, "low": gain - margin, "high": gain + margin}
    )


def test_the_repeats_and_the_reach(worked):
    truth, ours = worked.truth, worked.lists["nextpick"]
    assert worked.found["list_recall"] == pytest.approx(ours["hit"].sum() / len(truth))
    for kind, repeat in zip(worked.found["kinds"], (True, False), strict=True):
        true = len(truth.filter(repeat=repeat))
        assert kind["share_of_truth"] == pytest.approx(true / len(truth))
        assert kind["share_of_lists"] == pytest.approx((ours["repeat"] == repeat).mean())
        for method, lists in worked.lists.items():
            assert kind["recall"][method] == pytest.approx(lists.filter(repeat=repeat)["hit"].sum() / max(true, 1))
    tops = [fit.model.data.items.decode(fit.model.pipeline.states["rules"]["best_sellers"]) for fit, _ in worked.fits]
    for method, lists in (worked.lists | {"truth": truth}).items():
        reach = worked.found["reach"][method]
        assert (reach["items"], reach["catalogue"]) == (round(lists.n_unique(["window", "item"]) / 2), len(CATALOGUE))
        places = pl.Series([tops[window].index_of(item) for window, item in lists.select("window", "item").rows()])
        bands = [(places == 0).mean(), places.is_between(1, 3).mean(), (places > 3).mean()]
        assert list(reach["by_popularity"].values()) == pytest.approx(bands)


def test_the_calibration_and_the_hits_that_were_promised(worked):
    ours = worked.lists["nextpick"].join(worked.truth, on=LIST, how="semi")
    chances = ours.select("hit", chance=pl.col("score") / pl.col("comes"))
    bins = chances.group_by(bin=pl.sum_horizontal(pl.col("chance") > edge for edge in CHANCE_EDGES)).agg(
        predicted=pl.col("chance").mean(), observed=pl.col("hit").mean(), count=pl.len()
    )
    expected = bins.filter(pl.col("count") >= 20).sort("predicted").drop("bin").to_dicts()
    assert worked.found["calibration"] == [pytest.approx(own, rel=1e-4) for own in expected]
    for window, hits in enumerate(worked.found["hits"]):
        known = worked.history.filter(window=window)["user"].unique()
        lists = worked.recommended(window, "nextpick", known if worked.case.task == "purchase" else None)
        assert (hits["predicted"], hits["real"]) == pytest.approx((lists["score"].sum(), lists["hit"].sum()), abs=0.06)


def test_the_story_and_the_samples(worked):
    story, log = worked.found["story"], worked.log
    events = log.unique(["user", "item", "time", "event"])
    assert [story[own] for own in ("events", "users", "items")] == [
        len(events),
        *(log[own].n_unique() for own in ("user", "item")),
    ]
    if story["step"] == "day":
        by_day = Counter(events["time"].dt.strftime("%Y-%m-%d"))
        assert {when: count for when, count in story["volume"].items() if count} == by_day
    assert len(worked.report.findings.samples) == 6
    for sample in worked.report.findings.samples:
        own = {"window": 1, "user": sample.user}
        true = set(worked.truth.filter(**own, target=worked.heaviest)["item"])
        listed = worked.lists["nextpick"].filter(**own, target=worked.heaviest)
        history = worked.history.filter(**own)
        assert (sample.true_items, sample.events) == (len(true), history.n_unique(["item", "time", "event"]))
        assert [(pick.item, pick.hit) for pick in sample.picks] == listed.select("item", "hit").rows()
        assert sample.missed == sorted(true - set(listed["item"]))[:8]
        assert set(sample.history) <= set(history["item"])
        assert set(sample.cart or ()) == set(worked.carts.filter(**own)["item"])


def test_the_page_says_what_counts(worked):
    case = worked.case
    page = " ".join(worked.report.html.split())
    assert ("Repeats are left out" in page) == (case.only == "new")
    assert ("Only repeats count" in page) == (case.only == "repeats")
    assert ("as misses" in page) == bool(case.only or case.task in ("cart", "adoption"))
    assert ("In the cart" in page) == (case.task == "cart")
    marks = ("the weighted ", "weighted over the targets", "count alike", f"“{worked.heaviest}” alone")
    assert {mark in page for mark in marks} == {len(case.targets) > 1}
    customers = worked.truth.filter(target=worked.heaviest)["user"].n_unique()
    noun = {"cart": "known customers, had", "session": "sessions took"}.get(case.task, "customers took")
    assert f" {customers} {noun} at least one" in page


def test_the_candidates(worked):
    frames = []
    for window in (0, 1):
        users, history, cart = worked.asked(window)
        model, request = jobs.read_request(worked.model(window), users, history, ListOptions())
        request = request if cart is None else replace(request, cart=request.pairs(cart))
        frames += [frame.select("user", "item", window=window) for frame in feature_frames(model, request)]
    found = worked.truth.join(pl.concat(frames), on=[*QUERY, "item"])
    perfect = found.with_columns(rank=pl.int_range(pl.len()).over(LIST) + 1).filter(pl.col("rank") <= K)
    others = (
        worked.lists["nextpick"]
        .select(LIST)
        .unique()
        .join(perfect, on=LIST, how="anti")
        .with_columns(hit=False, rank=1)
    )
    assert worked.found["candidate_recall"] == pytest.approx(len(found) / len(worked.truth))
    lists = pl.concat([perfect, others], how="diagonal_relaxed")
    assert worked.found["overall"]["ceiling"] == pytest.approx(worked.score(worked.fractions(lists)))
