"""Scores are chances, on logs whose true chances are known."""

import numpy as np
import polars as pl
import pytest
from shops import fit_purchases, log_of, name, quick, sessions

from nextpick.decide.calibration import Calibration

COMES = {"weekly": 0.9, "rarely": 0.2}
TAKES_FAVOURITE = 0.6


@pytest.fixture(scope="module")
def events():
    random, rows = np.random.default_rng(0), []
    for kind, comes in COMES.items():
        for user in range(400):
            for week in np.flatnonzero(random.random(30) < comes):
                item = user if random.random() < TAKES_FAVOURITE else int(random.integers(40))
                rows.append((f"{kind} {user}", name(item), 7 * int(week) + 6))
    return log_of(*rows)


@pytest.mark.parametrize("sections", [{}, {"rankers": {}}], ids=["ranker", "rules"])
def test_a_purchases_score_is_the_chance_of_coming_times_that_of_the_item(events, sections):
    model = fit_purchases(events, recipe=quick(**sections))
    first = model.recommend(k=1, comes=True)
    for kind, comes in COMES.items():
        own = first.filter(pl.col("user").str.starts_with(kind))
        assert own["comes"].mean() == pytest.approx(comes, abs=0.05)
        assert own["score"].mean() == pytest.approx(comes * TAKES_FAVOURITE, abs=0.06)
    hits = model.summary.hits
    assert hits.predicted == pytest.approx(hits.real, rel=0.1)
    assert f"{hits.real:,.0f} real" in str(model.summary)


def test_a_rare_targets_score_allows_for_the_sessions_that_never_have_it():
    shop = sessions(600)
    browsers = pl.col("user").str.slice(1).cast(int) % 5 > 0
    model = shop.fit(events=shop.events.filter(~browsers | (pl.col("event") == "click")))
    found = model.recommend(history=log_of(("new", name(3), 29, "click")), comes=True)
    assert found.filter(event="click")["comes"][0] > 0.9
    assert 0.05 < found.filter(event="order")["comes"][0] < 0.35


def test_calibration_finds_a_planted_curve_and_never_falls():
    random = np.random.default_rng(0)
    rough = random.random(100_000)
    calibration = Calibration.fit(rough, random.random(len(rough)) < 0.3 * rough**2)
    grid = np.linspace(0, 1, 101)
    assert calibration.apply(grid[20:95]) == pytest.approx(0.3 * grid[20:95] ** 2, abs=0.02)
    assert (np.diff(calibration.apply(grid)) >= 0).all()
