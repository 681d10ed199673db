"""The page, in a real browser."""

import re

import polars as pl
import pytest
from shops import K, purchases, quick

from nextpick import Recommender, compare

MONEY = ("revenue", "margin")
HOSTILE = '</title></svg><script>document.title="x"</script><img src=x onerror="document.title=1"> {{ 7*7 }} &amp; '
BROKEN_WORDS = """() => {
  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const broken = [];
  while (texts.nextNode()) {
    for (const word of texts.currentNode.data.matchAll(/\\w+/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      if (range.getClientRects().length > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""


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
    assert f"divided by the number of true items, or by {K} if there are more" in page.inner_text("#meaning")


def test_a_long_list_of_misses_says_how_many_there_are(opened):
    events = purchases().events
    wholesale = events.with_columns(item=pl.int_ranges(20)).explode("item").with_columns(pl.col("item").cast(pl.String))
    page = opened(Recommender("purchase", k=K, recipe=quick()).evaluate(wholesale, folds=1))
    sample = page.locator("#samples article").first.inner_text()
    assert f"true items: 20, of which {K} listed and {20 - K} missed" in sample
    assert sample.endswith(f"and {20 - K - 8} more")


def test_no_word_is_broken_on_a_phone(opened, backtested):
    page = opened(backtested)
    page.set_viewport_size({"width": 320, "height": 800})
    assert page.evaluate(BROKEN_WORDS) == []


def test_it_prints_on_a_few_sheets(opened, backtested):
    sheets = re.findall(rb"/Type\s*/Page\b", opened(backtested).pdf(format="A4"))
    assert 1 <= len(sheets) <= 4


def test_a_mixed_verdict_has_both_colours(opened):
    cheap = pl.DataFrame({"user": range(100), "item": 0, "price": 1})
    dear = cheap[:50].with_columns(item=1, price=9).cast(cheap.schema)
    page = opened(compare([cheap, dear], pl.concat([cheap, dear]), "map"))
    background = page.locator("#verdict").evaluate("box => getComputedStyle(box).backgroundImage")
    assert "rgb(20, 121, 74)" in background and "rgb(184, 53, 44)" in background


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
