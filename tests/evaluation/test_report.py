"""The page, in a real browser."""

import polars as pl
import pytest
from shops import K, purchases, quick

from nextpick import Recommender, compare

MONEY = ("revenue", "margin")
HOSTILE = '</title></svg><script>document.title="x"</script><img src=x onerror="document.title=1"> {{ 7*7 }} &amp; '


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report, which must ask for nothing but itself and print no error."""
    page, requests, messages = browser.new_context(offline=True).new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))

    def open_report(report):
        page.goto(report.save(tmp_path).as_uri())
        return page

    yield open_report
    page.context.close()
    assert (len(requests), messages) == (1, [])


def test_every_section_is_drawn_on_wide_and_narrow_screens(opened, backtested):
    page = opened(backtested)
    assert page.inner_text("#verdict") == backtested.metrics["verdict"]
    for section in ("baselines", "losses", "audience", "model", "data"):
        assert page.locator(f"#{section} svg rect").first.bounding_box()["width"] > 0
    hits = [pick for sample in backtested.findings.samples for pick in sample.picks if pick.hit]
    assert page.locator("#samples .hit").count() == len(hits) > 0
    assert hits[0].item.startswith(("red", "plain", "large"))
    assert hits[0].reason in page.inner_text("#samples")
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_hostile_ids_and_names_stay_text(opened):
    shop = purchases()
    events = shop.events.with_columns(pl.concat_str(pl.lit(HOSTILE), "user").alias("user"))
    items = shop.items.with_columns(pl.concat_str(pl.lit(HOSTILE), "title").alias("title"))
    page = opened(Recommender("purchase", k=K, recipe=quick()).evaluate(events, items, folds=1, sample_ids=True))
    assert page.locator("script, img").count() == 0
    assert page.locator("#samples h3").first.inner_text().startswith(HOSTILE)
    assert page.locator("#samples li").first.inner_text().startswith(HOSTILE)


def test_it_opens_in_a_managers_words(opened):
    shop = purchases()
    report = Recommender("purchase", k=K, recipe=quick()).evaluate(shop.events, shop.items, folds=1, margin="weight")
    takings = report.findings.takings
    shown = ("nextpick", report.findings.best_alternative)
    page = opened(report)
    opening = page.inner_text("#takings")
    assert "100 customers took at least one item within 7 days" in opening
    assert f"{takings['nextpick'].hits:.2f} of {K}" in opening
    assert all(f"{getattr(takings[own], name):,.0f}" in opening for own in shown for name in MONEY)
    assert "does not measure what recommending causes" in opening
    assert "mean average precision" in page.inner_text("#meaning")


def test_a_long_list_of_misses_says_how_many_there_are(opened):
    events = purchases().events
    wholesale = events.with_columns(item=pl.int_ranges(20)).explode("item").with_columns(pl.col("item").cast(pl.String))
    page = opened(Recommender("purchase", k=K, recipe=quick()).evaluate(wholesale, folds=1))
    assert f"Missed: 8 of {20 - K}" in page.inner_text("#samples")


@pytest.mark.parametrize("kind", ["backtest", "comparison", "experiment"])
@pytest.mark.parametrize(("media", "width"), [("screen", 360), ("screen", 1280), ("print", 700)])
def test_long_names_fit_a_phone_and_a_page(opened, with_long_names, kind, media, width):
    page = opened(with_long_names[kind])
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 800})
    too_wide = "[...document.querySelectorAll('html, .card')].filter((box) => box.scrollWidth > box.clientWidth)"
    assert page.evaluate(f"{too_wide}.map((box) => box.innerText.slice(0, 40))") == []


@pytest.fixture(scope="module")
def with_long_names(tmp_path_factory):
    shop = purchases()
    rush = shop.events.filter(pl.col("time").dt.day() == 22).with_columns(item=pl.lit("i01"))
    events = pl.concat([shop.events, rush])
    items = shop.items.with_columns(title=pl.col("item") + "W" * 150)
    file = tmp_path_factory.mktemp("lists") / f"{'W' * 150}.csv"
    lists = events.select("user", "item").unique("user").sort("user")
    lists.write_csv(file)
    model = Recommender("purchase", k=K, recipe=quick())
    return {
        "backtest": model.evaluate(events, items, folds=1, against=file, audience=5),
        "comparison": compare([file, lists], events, "map@5", history=events),
        "experiment": compare([lists[:50]], events, "map@5", held_out=lists[50:]),
    }
