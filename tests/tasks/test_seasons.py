"""A 17-month panel from January, in which `tax` peaks in June and `promo` spiked once, in March of the second year."""

from datetime import date
from functools import cache

import numpy as np
import polars as pl
import pytest

from nextpick import Recommender
from nextpick.errors import InputError
from nextpick.recipes import load_recipe

RATES = {"account": 0.09, "card": 0.07, "loan": 0.05, "promo": 0.03, "tax": 0.02}


@cache
def panel(customers=700):
    random, months = np.random.default_rng(0), []
    held, keen = random.random((5, customers)) < 0.2, random.choice([0.3, 1.7], customers)
    for month in range(17):
        rates = RATES | {5: {"tax": 0.35}, 14: {"promo": 0.4}}.get(month, {})
        draw = random.random(held.shape)
        held = np.where(held, draw > 0.4, draw < np.outer(list(rates.values()), keen))
        table = pl.DataFrame({"user": range(customers), "keen": keen, **dict(zip(RATES, held, strict=True))})
        months.append(table.with_columns(time=date(2015 + month // 12, month % 12 + 1, 28)))
    return pl.concat(months)


def fit(name, **training):
    recipe = load_recipe(name, "adoption")
    recipe = recipe.model_copy(update={"training": recipe.training.model_copy(update=training)})
    return Recommender("adoption", k=5, recipe=recipe, products=RATES, features="keen").fit(panel())


def share_first(model, product):
    recs = model.recommend()
    return (recs.filter(item=product)["rank"] == 1).mean()


@pytest.mark.parametrize("recipe", ["balanced", "santander"])
def test_the_season_and_the_spike_are_found_and_the_seasonal_product_rises(recipe):
    model = fit(recipe)
    seasonal, one_off = (next(n for n in model.summary.notes if f" {name} " in n) for name in ("tax", "promo"))
    assert all(words in seasonal for words in ("is seasonal", "2015-06-01", "its season is next"))
    assert all(words in one_off for words in ("one-off spike", "2016-03-01"))
    assert not any(name in str(model.summary) for name in ("account", "card", "loan"))
    assert share_first(model, "tax") > 0.7
    assert share_first(model, "promo") < 0.1


def test_a_recipe_can_name_a_products_periods():
    assert share_first(fit("santander", seasons=False, folds=1), "tax") < 0.2
    model = fit("santander", seasons=False, folds=1, periods={"tax": ("2015-06",)})
    assert "tax learns from 2015-06, as the recipe says" in str(model.summary)
    assert share_first(model, "tax") > 0.7


@pytest.mark.parametrize(
    ("periods", "message"),
    [({"boat": ("2015-06",)}, "'boat'"), ({"tax": ("June",)}, "'June'"), ({"tax": ("2015-01",)}, "no adoptions")],
)
def test_wrongly_named_periods_are_refused(periods, message):
    with pytest.raises(InputError, match=message):
        fit("santander", periods=periods)


def test_named_periods_leave_the_other_products_peaks_alone():
    summary = str(fit("santander", folds=1, optional_periods={"loan": ("2015-12",), "boat": ("2015-06",)}).summary)
    assert "loan learns from 2015-12" in summary
    assert not any(name in summary for name in ("tax", "promo", "boat"))


def test_the_recipe_has_the_authors_months():
    named = load_recipe("santander", "adoption").training.optional_periods
    assert named == {"ind_reca_fin_ult1": ("2015-06",), "ind_cco_fin_ult1": ("2015-12",)}
