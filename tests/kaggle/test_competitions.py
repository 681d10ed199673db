"""Instacart, Santander and H&M, from small generated files in their own layouts."""

import runpy
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from shops import quick

from nextpick import Recommender
from nextpick.cli import main
from nextpick.errors import InputError
from nextpick.kaggle import COMPETITIONS, files, hm, instacart, santander, submit

GENERATOR = Path(__file__).parents[2] / "benchmarks" / "make_santander.py"


def write(folder, name, header, rows):
    (folder / name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")


def run(name, folder, *options):
    with pytest.raises(SystemExit) as stopped:
        main(["kaggle", name, str(folder), "--out", str(folder / "out.csv"), *options])
    assert not stopped.value.code
    return pl.read_csv(folder / "out.csv", infer_schema=False)


@pytest.fixture
def groceries(tmp_path):
    """On weekday 0 a customer reorders their staple. On weekday 6 they only try something new."""
    random, orders, lines = np.random.default_rng(0), [], {"prior": [], "train": [], "test": []}
    for user in range(1, 201):
        for number in range(1, 8):
            order, kind = user * 10 + number, "prior" if number < 7 else "test" if user <= 40 else "train"
            usual = number == 1 or (user % 2 if kind == "test" else random.random() < 0.6)
            orders.append((order, user, kind, number, 0 if usual else 6, "08", "" if number == 1 else "7.0"))
            products = [1 + user % 5] * usual + [6 + (user + number) % 30]
            lines[kind] += [(order, product, place, 0) for place, product in enumerate(products, 1)]
    header = "order_id,user_id,eval_set,order_number,order_dow,order_hour_of_day,days_since_prior_order"
    write(tmp_path, "orders.csv", header, orders)
    for kind in ("prior", "train"):
        write(tmp_path, f"order_products__{kind}.csv", "order_id,product_id,add_to_cart_order,reordered", lines[kind])
    products = [(at, f'"Tea, no. {at}"', at % 4, at % 2) for at in range(1, 36)]
    write(tmp_path, "products.csv", "product_id,product_name,aisle_id,department_id", products)
    write(tmp_path, "aisles.csv", "aisle_id,aisle", enumerate(["tea", "soup", "rice", "jam"]))
    write(tmp_path, "departments.csv", "department_id,department", enumerate(["dry", "wet"]))
    return tmp_path


def test_instacart_uses_the_target_orders_context_and_writes_none(groceries):
    rows = run("instacart", groceries, "--recipe", "instacart")
    assert rows.columns == ["order_id", "products"]
    assert rows.rows() == [(str(u * 10 + 7), str(1 + u % 5) if u % 2 else "None") for u in range(1, 41)]


def test_the_nothing_model_knows_an_empty_basket_and_is_saved(groceries, tmp_path_factory):
    model = COMPETITIONS["instacart"].recommender(recipe="instacart")
    list(instacart.solve(model, groceries))
    schema = model.model.data.schema
    assert "add_to_cart_order" in schema.numbers
    assert set(schema.context) == {"order_dow", "order_hour_of_day", "days_since_prior_order"}
    assert schema.gaps == ("days_since_prior_order",)
    folder = tmp_path_factory.mktemp("saved") / "model"
    model.save(folder)
    loaded = Recommender.load(folder)
    assert loaded.model.heads["*"].nothing is not None
    asked = pl.DataFrame({"user": [1, 2], "order_dow": [0, 6], "order_hour_of_day": 8, "days_since_prior_order": 7})
    recs = loaded.recommend(asked)
    assert recs.equals(model.recommend(asked))
    assert recs["item"].to_list() == [2, None]
    assert recs["score"][1] > 0.8


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("17,x,1,0", "'product_id': 'x' is not a whole"),
        ("9,1,1,0", "'order_id': 9 is not in"),
        (",1,1,0", "is empty"),
        ("17,1,1,0,5", "more fields"),
    ],
)
def test_a_bad_line_is_named(groceries, line, message):
    with (groceries / "order_products__train.csv").open("a") as stream:
        stream.write(line + "\n")
    with pytest.raises(InputError, match=f"order_products__train.csv.*{message}"):
        submit("instacart", groceries, groceries / "out.csv")


def test_a_file_with_only_a_header_is_typed(tmp_path):
    (tmp_path / "empty.csv").write_text("a,b\n")
    assert files.read_csv(tmp_path / "empty.csv", {"b": pl.Int8}).schema == {"b": pl.Int8}


@pytest.mark.parametrize("name", ["hm", "instacart", "santander"])
def test_a_missing_file_is_named(tmp_path, name):
    with pytest.raises(InputError, match=r"has no \w+\.csv"):
        submit(name, tmp_path, tmp_path / "out.csv")


@pytest.fixture(scope="module")
def bank(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bank")
    runpy.run_path(str(GENERATOR))["write_panel"](folder, 2500)
    return folder


def test_santander_columns_are_typed(bank):
    table = santander.read_months(bank / "train_ver2.csv")
    assert table.width == 48
    assert set(table.select(santander.PRODUCTS).dtypes) == {pl.Boolean}
    assert table["ind_nomina_ult1"].has_nulls()
    assert table.select("age", "antiguedad", "renta").dtypes == [pl.Float32] * 3
    assert table["fecha_alta"].dtype == pl.Date
    assert set(table["indrel_1mes"]) == {"1", "3", "P", None}
    assert "CORUÑA, A" in set(table["nomprov"])
    assert "007" in set(table["canal_entrada"])


def test_santander_lists_only_what_is_not_held(bank):
    rows = run("santander", bank, "--recipe", "santander")
    assert rows.columns == ["ncodpers", "added_products"]
    assert rows["ncodpers"].equals(pl.read_csv(bank / "sample_submission.csv", infer_schema=False)["ncodpers"])
    may = santander.read_months(bank / "train_ver2.csv").filter(fecha_dato=date(2016, 5, 28))
    held = {str(row["ncodpers"]): {name for name in santander.PRODUCTS if row[name]} for row in may.to_dicts()}
    for customer, products in rows.rows():
        assert len(set(products.split(" ")) & set(santander.PRODUCTS) - held[customer]) == 7


def test_santander_gives_the_predicted_months_attributes(bank):
    model = COMPETITIONS["santander"].recommender(recipe=quick(rankers={}, signals={}))
    list(santander.solve(model, bank))
    june, data = santander.read_months(bank / "test_ver2.csv", holdings=False), model.model.data
    traits = data.user_attributes.traits(data.users.encode(june["ncodpers"]), model.model.now)
    np.testing.assert_array_equal(traits["antiguedad"], june["antiguedad"].to_numpy())


def test_hm_keeps_leading_zeros_and_lists_for_every_customer(tmp_path):
    random = np.random.default_rng(0)
    articles, customers = [f"0{108775000 + at}" for at in range(20)], [f"{at:064x}" for at in range(30)]
    sales = [
        (date(2020, 8, 1) + timedelta(at // 10), random.choice(customers[:-1]), random.choice(articles), 0.02, 2)
        for at in range(300)
    ]
    write(tmp_path, "transactions_train.csv", "t_dat,customer_id,article_id,price,sales_channel_id", sales)
    write(tmp_path, "articles.csv", "article_id,product_code,prod_name", [(a, a[:7], "Top") for a in articles])
    write(tmp_path, "customers.csv", "customer_id,FN,age", [(customer, "", 30) for customer in customers])
    write(tmp_path, "sample_submission.csv", "customer_id,prediction", [(c, articles[0]) for c in customers])
    assert "image" not in hm.read_articles(tmp_path).columns
    photo = tmp_path / "images" / "010" / f"{articles[1]}.jpg"
    photo.parent.mkdir(parents=True)
    photo.touch()
    assert hm.read_articles(tmp_path)["image"].to_list()[:3] == [None, str(photo.resolve()), None]
    rows = run("hm", tmp_path, "--preset", "fast")
    assert rows.columns == ["customer_id", "prediction"]
    assert rows["customer_id"].to_list() == customers
    assert all(len(set(text.split(" ")) & set(articles)) == 12 for text in rows["prediction"])
