"""The page, in a real browser."""

import polars as pl
import pytest
from shops import K, purchases, quick

from nextpick import Recommender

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
