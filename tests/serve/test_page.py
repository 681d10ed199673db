"""The try-it page in Chromium, as a merchandiser uses it."""

import polars as pl
import pytest
from playwright.sync_api import expect
from servers import running
from shops import K, carts, fit_purchases, lists, name, purchases, quick, sessions

from nextpick import Recommender

TOKEN = "a-token-of-some-length"
HOSTILE = "<img src=x onerror=\"document.title='broken'\">" + "W" * 120
USER = "u0007"
PATIENCE = 120_000  # milliseconds
TITLES = {  # with what finds each
    "Tin 50'S Christmas": "50\u2019s",
    "Baker\u2019s Twine": "baker's",
    "Crème Brûlée Dish": "creme",
    "İSTANBUL Mug": "istanbul",
    "Große Smørrebrød": "GROSSE smorrebrod",
}
SCREENS = {"phone": {"width": 360, "height": 640}, "desktop": {"width": 1280, "height": 720}}


@pytest.fixture(scope="module")
def models():
    shop = purchases()
    sold = shop.items.select("item", title=pl.format("{} {}", "item", pl.lit(HOSTILE)))
    unsold = pl.select(item=pl.format("n{}", pl.int_range(100)), title=pl.format("Blue Teapot {}", pl.int_range(100)))
    spelt = pl.DataFrame({"item": [f"s{at}" for at in range(len(TITLES))], "title": list(TITLES)})
    return {
        "home": Recommender("purchase", k=K, recipe=quick()).fit(shop.events, pl.concat([sold, unsold, spelt])),
        "cart": carts().fit(),
        "visit": sessions().fit(targets={"click": 0.2, "order": 0.8}),
    }


@pytest.fixture(scope="module")
def address(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    for own, model in models.items():
        model.save(folder / own)
    with running(*(f"{own}={folder / own}" for own in models), NEXTPICK_TOKEN=TOKEN) as (client, _):
        yield str(client.base_url)


@pytest.fixture
def locked(browser, address):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(address)
    yield page
    assert not errors and page.title() == "nextpick"
    page.close()


@pytest.fixture
def page(locked):
    enter(locked, TOKEN)
    expect(picks(locked)).to_have_count(K)
    return locked


def enter(page, token):
    page.fill("#token", token)
    page.press("#token", "Enter")


def picks(page):
    return page.locator("#list button")


def expect_items(buttons, items):
    expect(buttons).to_have_count(len(items))
    for at, item in enumerate(items):
        expect(buttons.nth(at)).to_have_attribute("title", item)


def test_the_token_is_asked_for_in_plain_words(locked):
    expect(locked.locator("#why")).to_contain_text("it needs the access token")
    expect(locked.locator("#token")).to_be_focused()
    for wrong in ("not-the-token", "žeton"):
        enter(locked, wrong)
        expect(locked.locator("#why")).to_contain_text("That is not this server's access token")
    enter(locked, TOKEN)
    expect(picks(locked)).to_have_count(K)
    expect(locked.locator("#login")).to_be_hidden()


def test_any_product_is_found_by_its_name(page):
    page.fill("#search", "TEAPOT 97 blue")
    expect(page.locator("#products button")).to_have_text(["Blue Teapot 97"])
    page.fill("#search", "teapot")
    expect(page.locator("#found")).to_have_text("The 40 best sellers of 100")
    page.fill("#search", "(")
    expect(page.locator("#found")).to_have_text("No product has these words.")


def test_the_list_is_that_of_recommend_with_the_models_k_and_heaviest_target(page, models):
    page.fill("#user", USER)
    expected = models["home"].recommend([USER])
    expect_items(picks(page), expected["item"])
    expect(page.locator("#list li").first).to_contain_text(f"{expected['score'][0]:.1%}")
    expect(page.locator("#meaning")).to_contain_text("the chance that the customer takes the product within 7 days")
    expect(page.locator("#about")).to_contain_text(models["home"].id)

    page.select_option("#model", "visit")
    expect(page.locator("#event")).to_have_value("order")
    expect_items(picks(page), models["visit"].recommend([USER]).filter(event="order")["item"])


def test_it_shows_a_history_names_an_unknown_id_and_can_be_cleared(page, models):
    page.fill("#user", USER)
    expect_items(page.locator("#past button"), purchases().events.filter(user=USER)["item"].reverse())
    page.fill("#user", "nobody")
    expect(page.locator("#who")).to_contain_text("This id is unknown")
    page.locator("#products button", has_text=name(3)).click()
    expect(page.locator("#list")).to_contain_text("bought once")
    page.click("#clear")
    expect_items(picks(page), models["home"].recommend(["nobody"])["item"])
    expect(page.locator("#added button")).to_have_count(0)
    expect(page.locator("#user")).to_have_value("")


def test_a_failed_request_clears_the_list_and_is_tried_again(page):
    page.route("**/recommend", lambda route: route.abort())
    page.locator("#products button").first.click()
    expect(page.locator("#problem")).to_contain_text("There is no list. The server does not answer.")
    expect(picks(page)).to_have_count(0)
    page.unroute("**/recommend")
    expect(picks(page)).to_have_count(K)
    expect(page.locator("#problem")).to_be_empty()


def test_a_list_never_stands_under_another_customers_id(page):
    page.route("**/recommend", lambda route: None)  # never answered
    page.fill("#user", USER)
    assert picks(page).count() == 0


def test_it_recovers_after_the_warm_up(locked):
    expect(locked.locator("#token")).to_be_visible()
    locked.route("**/page/about", lambda route: route.fulfill(status=503, json={"detail": "The model is warming up."}))
    enter(locked, TOKEN)
    expect(locked.locator("#problem")).to_contain_text("warming up")
    locked.unroute("**/page/about")
    expect(picks(locked)).to_have_count(K)


@pytest.mark.parametrize("screen", SCREENS)
def test_the_list_stays_in_view_and_long_names_wrap_as_text(page, screen):
    page.set_viewport_size(SCREENS[screen])
    page.locator("#products button").last.click()
    expect(page.locator("#list")).to_contain_text("bought once")
    expect(picks(page).first).to_be_in_viewport()
    expect(picks(page).first).to_contain_text(HOSTILE)
    overflows = "[...document.querySelectorAll('html, section')].some((box) => box.scrollWidth > box.clientWidth)"
    assert not page.evaluate(overflows)


def test_the_focus_is_kept_when_the_list_changes(page):
    before = page.locator("#list").inner_text()
    picks(page).nth(1).press("Enter")
    expect(page.locator("#list")).not_to_have_text(before, use_inner_text=True)
    expect(picks(page).nth(1)).to_be_focused()
    page.locator("#added button").press("Enter")
    expect(page.locator("#added")).to_be_focused()


def test_a_cart_model_fills_a_cart_and_related_items_are_shown(page, models):
    page.select_option("#model", "cart")
    expect(page.locator("#added-title")).to_have_text("In the cart")
    page.locator(f"#products button[title={name(3)}]").click()
    cart = pl.DataFrame({"user": ["x"], "item": [name(3)]})
    expect_items(picks(page), lists(models["cart"].recommend(cart=cart))["x"])
    expect_items(page.locator("#related button"), models["cart"].similar([name(3)])["similar"])


def test_a_search_needs_no_accents_and_takes_any_apostrophe(page):
    for title, typed in TITLES.items():
        page.fill("#search", typed)
        expect(page.locator("#products button")).to_have_text([title])


@pytest.mark.parametrize(
    "change",
    [
        lambda page: page.fill("#user", USER),
        lambda page: page.click("#another"),
        lambda page: page.select_option("#model", "cart"),
    ],
    ids=["typed", "picked", "model"],
)
def test_a_click_does_not_pass_to_another_customer_or_model(page, change):
    with page.expect_response("**/recommend"):
        page.locator("#products button").first.click()
    with page.expect_request("**/recommend") as asked:
        change(page)
    assert not {"history", "cart"} & {field for field, value in asked.value.post_data_json.items() if value}
    expect(page.locator("#added button")).to_have_count(0)


@pytest.mark.parametrize("box", ["#products", "#list"])
def test_a_double_click_adds_one_product(page, box):
    page.locator(f"{box} button").first.dblclick(delay=100)
    expect(page.locator("#added button")).to_have_count(1)


def test_what_is_in_the_cart_is_there_once_and_is_not_related(page, models):
    page.select_option("#model", "cart")
    expect(page.locator("#added-title")).to_have_text("In the cart")
    first, *others = models["cart"].similar([name(3)], k=K + 1)["similar"]
    for item in (name(3), first, name(3)):
        page.locator(f"#products button[title={item}]").press("Enter")
    expect(page.locator("#added button")).to_have_count(2)
    expect_items(page.locator("#related button"), others)


@pytest.mark.parametrize("route", ["**/recommend", "**/*"])
def test_a_server_that_hangs_is_said_to(page, route):
    page.route(route, lambda route: None)  # never answered
    if route == "**/recommend":
        page.locator("#products button").first.click()
        expect(page.locator("#picks")).to_have_attribute("aria-busy", "true")
    expect(page.locator("#problem")).to_contain_text("The server does not answer.", timeout=PATIENCE)
    expect(picks(page)).to_have_count(0)
    page.unroute(route)
    expect(picks(page)).to_have_count(K, timeout=PATIENCE)
    expect(page.locator("#problem")).to_be_empty()


def test_an_untouched_page_follows_a_refit_and_an_erasure(browser, tmp_path):
    fit_purchases(purchases().events).save(tmp_path)
    with running(tmp_path) as (client, _), browser.new_page() as page:
        page.goto(str(client.base_url))
        page.fill("#user", USER)
        expect(page.locator("#meaning")).to_contain_text("within 7 days")
        refit = Recommender("purchase", k=K, horizon="14d", recipe=quick()).fit(purchases().events)
        refit.save(tmp_path)
        expect(page.locator("#meaning")).to_contain_text("within 14 days", timeout=PATIENCE)
        expect(page.locator("#about")).to_contain_text(refit.id)
        expect(page.locator("#past button")).not_to_have_count(0)
        refit.update(forget=[USER]).save(tmp_path)
        expect(page.locator("#who")).to_contain_text("This id is unknown", timeout=PATIENCE)
        expect(page.locator("#past button")).to_have_count(0)


def test_with_a_journal_a_click_is_sent_and_changes_the_list(browser, models, tmp_path):
    models["visit"].save(tmp_path / "model")
    with running(tmp_path / "model", "--journal", tmp_path / "journal") as (client, _), browser.new_page() as page:
        page.goto(str(client.base_url))
        page.select_option("#event", "click")
        products = page.locator("#picks[aria-busy=false] #list .line button")
        expect(products).to_have_count(K)
        clicked, item = products.first.inner_text(), products.first.get_attribute("title")
        page.get_by_text("Send a click").first.click()
        expect(page.locator("#sent")).to_contain_text(clicked)
        expect(products.first).to_have_attribute("title", name(int(item[1:]) + 1))
        assert 'nextpick_answers_total{event="click"' in client.get("/metrics").text
