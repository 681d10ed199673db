import shutil

import pytest
from playwright.sync_api import sync_playwright
from postgres import running_cluster
from shops import SHOPS, K, Shop, quick

from nextpick import Recommender
from nextpick.kernels.arrays import scratch


@pytest.fixture(scope="session", params=SHOPS)
def shop(request) -> Shop:
    """Every task in turn, with and without a calendar where it can do without."""
    return SHOPS[request.param]()


@pytest.fixture(scope="session")
def fitted(shop) -> Recommender:
    """Shared between tests, which must not change it."""
    return shop.fit()


@pytest.fixture(scope="session")
def backtested(shop):
    model = Recommender(shop.task, recipe=quick(), k=K, **shop.options)
    return model.evaluate(shop.events, shop.items, shop.users, folds=2)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def journal(request, tmp_path):
    """Where an empty journal can be: a folder, or PostgreSQL if a test asks for that."""
    if getattr(request, "param", "folder") == "folder":
        yield tmp_path / "journal"
        return
    # A journal must rely on neither default.
    settings = {"synchronous_commit": "off", "default_transaction_isolation": "repeatable read"}
    with request.getfixturevalue("cluster").database(**settings) as url:
        yield url


@pytest.fixture(autouse=True)
def scratch_is_left_zero():
    yield
    assert not scratch(0).any()


@pytest.fixture(scope="session", autouse=True)
def no_signal_is_cached_for_being_slow():
    """A signal that had to wait for its kernels would be, and only on a busy machine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nextpick.signals.cache.WORTH_KEEPING", float("inf"))
        yield
