"""Write a generated panel in the layout of Santander's competition files, with the truth of its test month.

    python benchmarks/make_santander.py DIR [--customers 950000] [--seed 0]

reca is seasonal, with a peak each June. tjcr has a one-off spike in October 2015.
"""

import argparse
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from nextpick.kaggle.santander import PRODUCTS
from nextpick.kernels.arrays import Array

MONTHS = 17
SHORT = [name.removeprefix("ind_").removesuffix("_ult1").removesuffix("_fin") for name in PRODUCTS]
SEASONAL, ONE_OFF = SHORT.index("reca"), SHORT.index("tjcr")
ADDING = 0.035  # the share of customers who add something in a usual month
APPEAL = {"cco": 12, "recibo": 9, "tjcr": 4, "reca": 2, "nom_pens": 2, "nomina": 2, "ecue": 2, "cno": 2, "ctma": 0.5}
HELD = {"cco": 0.65, "recibo": 0.13, "ctop": 0.13, "cno": 0.08, "ecue": 0.08, "tjcr": 0.04, "reca": 0.05, "dela": 0.04}
UNSOLD = ("ahor", "aval", "deco", "deme", "viv")
LEADS_TO = {
    "cno": ("nomina", "nom_pens"),
    "recibo": ("tjcr", "cno"),
    "ctop": ("valo", "reca"),
    "dela": ("ecue", "fond"),
}
PROVINCES = {28: "MADRID", 8: "BARCELONA", 15: "CORUÑA, A", 35: "PALMAS, LAS", 29: "MALAGA", 7: "BALEARS, ILLES"}
SEGMENTS = ["01 - TOP", "02 - PARTICULARES", "03 - UNIVERSITARIO"]


def make_customers(count: int, random: np.random.Generator) -> pl.DataFrame:
    def pick(values: list, shares: list[float] | None = None) -> pl.Series:
        return pl.Series(values).gather(random.choice(len(values), count, p=shares))

    age = np.clip(18 + random.gamma(2, 11, count), 2, 164).astype(np.int32)
    first = random.choice(MONTHS, count, p=[0.66, *[0.008] * 5, 0.2, *[0.01] * 10])
    return pl.DataFrame(
        {
            "id": 15_889 + random.permutation(count * 3 // 2)[:count],
            "first": first,
            "age": age,
            "seniority": np.where(first > 6, -first, random.integers(0, 240, count)),
            "active": (random.random(count) < 0.45).astype(np.int8),
            "segment": np.where(age < 26, 2, (random.random(count) > 0.07).astype(int)),
            "income": pl.Series(
                np.where(random.random(count) < 0.2, np.nan, random.lognormal(11.5, 0.6, count).round(2)),
                nan_to_null=True,
            ),
            "blank": random.random(count) < 0.002,
            "sex": pick(["H", "V"]),
            "relation": pick(["1", "1.0", "3", "3.0", "P", None], [0.5, 0.47, 0.005, 0.005, 0.005, 0.015]),
            "channel": pick(["KHE", "KAT", "KFC", "KHQ", "007", "RED"]),
            "province": pick(list(PROVINCES)),
        }
    )


def next_holdings(held: Array, ever: Array, customers: pl.DataFrame, month: int, random: np.random.Generator) -> Array:
    """[products, customers]. Chances rise with activity, related products, segment, and having had the product."""
    keen = np.where(customers["active"].to_numpy(), np.float32(1), np.float32(0.06))
    appeal = np.array([0 if name in UNSOLD else APPEAL.get(name, 0.1) for name in SHORT], np.float32)
    chance = appeal[:, None] * keen
    chance[ever] *= 6
    for source, targets in LEADS_TO.items():
        for target in targets:
            chance[SHORT.index(target), held[SHORT.index(source)]] *= 6
    chance[SHORT.index("ecue"), customers["segment"].to_numpy() == 0] *= 5
    chance[SHORT.index("recibo"), customers["age"].to_numpy() < 26] *= 0.3
    chance[held] = 0
    chance *= 1.06 * ADDING / chance.sum(axis=0).mean()  # a little over, since some add several
    chance[SEASONAL] *= 8 if month % 12 == 5 else 1
    chance[ONE_OFF] *= 5 if month == 9 else 1
    draw = random.random(held.shape, np.float32)
    return np.where(held, draw > 0.025, draw < chance)


def attribute_texts(customers: pl.DataFrame, month: int) -> pl.DataFrame:
    """The first 24 columns, spelt as in the real files."""

    def padded(value: pl.Expr, width: int) -> pl.Expr:
        return pl.when(~pl.col("blank")).then(value.cast(pl.String)).fill_null("NA").str.pad_start(width)

    def plain(value: pl.Expr) -> pl.Expr:
        return pl.when(~pl.col("blank")).then(value.cast(pl.String))

    months, active = pl.col("seniority") + month, pl.col("active")
    return customers.select(
        fecha_dato=pl.lit(str(date(2015 + month // 12, month % 12 + 1, 28))),
        ncodpers=pl.col("id").cast(pl.String).str.pad_start(7),
        ind_empleado=plain(pl.lit("N")),
        pais_residencia=plain(pl.lit("ES")),
        sexo=plain(pl.col("sex")),
        age=padded(pl.col("age") + (month + pl.col("id") % 12) // 12, 3),
        fecha_alta=plain(pl.lit(date(2015, 1, 12)) - pl.duration(days=30 * pl.col("seniority"))),
        ind_nuevo=padded((months <= 6).cast(pl.Int8), 2),
        antiguedad=padded(pl.when(pl.col("id") % 5000 == 0).then(-999_999).otherwise(months), 7),
        indrel=padded(pl.when(pl.col("id") % 500 == 0).then(99).otherwise(1), 2),
        ult_fec_cli_1t=plain(pl.when(pl.col("id") % 500 == 0).then(pl.lit("2015-01-02"))),
        indrel_1mes=plain(pl.col("relation")),
        tiprel_1mes=plain(active.replace_strict({0: "I", 1: "A"})),
        indresi=plain(pl.lit("S")),
        indext=plain(pl.when(pl.col("id") % 20 == 0).then(pl.lit("S")).otherwise(pl.lit("N"))),
        conyuemp=plain(pl.when(pl.col("id") % 7000 == 0).then(pl.lit("N"))),
        canal_entrada=plain(pl.col("channel")),
        indfall=plain(pl.lit("N")),
        tipodom=padded(pl.lit(1), 2),
        cod_prov=padded(pl.col("province"), 2),
        nomprov=plain(pl.col("province").replace_strict({code: f'"{name}"' for code, name in PROVINCES.items()})),
        ind_actividad_cliente=padded(active, 2),
        renta=padded(pl.col("income"), 11) if month == MONTHS else plain(pl.col("income")),
        segmento=plain(pl.col("segment").replace_strict(dict(enumerate(SEGMENTS)))),
    )


def holding_texts(held: Array, unknown: Array) -> pl.DataFrame:
    table = pl.DataFrame(dict(zip(PRODUCTS, held.view(np.int8), strict=True)))
    payroll = pl.col("ind_nomina_ult1", "ind_nom_pens_ult1").cast(pl.String).str.pad_start(2)
    return table.with_columns(pl.when(pl.Series(~unknown)).then(payroll).otherwise(pl.lit("NA")))


def append(table: pl.DataFrame, path: Path, first: bool) -> None:
    with path.open("wb" if first else "ab") as stream:
        if first:
            stream.write((",".join(f'"{name}"' for name in table.columns) + "\n").encode())
        table.write_csv(stream, include_header=False, quote_style="never")


def write_panel(folder: Path, count: int = 950_000, seed: int = 0) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    customers = make_customers(count, random)
    shares = np.array([HELD.get(name, 0.001 if name in UNSOLD else 0.015) for name in SHORT])
    held = random.random((len(PRODUCTS), count), np.float32) < shares[:, None]
    ever, first = held | (random.random(held.shape, np.float32) < shares[:, None] / 3), customers["first"].to_numpy()
    for month in range(MONTHS):
        present = (first <= month) & (random.random(count) > 0.003)
        rows = customers.filter(present)
        holdings = holding_texts(held[:, present], rows["blank"].to_numpy() & (month < 6))
        append(attribute_texts(rows, month).hstack(holdings), folder / "train_ver2.csv", first=month == 0)
        customers = customers.with_columns(pl.col("active") ^ pl.Series(random.random(count) < 0.01).cast(pl.Int8))
        before, held = held, next_holdings(held, ever, customers, month + 1, random)
        ever |= held
    asked = customers.filter(present)
    append(attribute_texts(asked, MONTHS), folder / "test_ver2.csv", first=True)
    asked.select(ncodpers="id", added_products=pl.lit(PRODUCTS[ONE_OFF])).write_csv(folder / "sample_submission.csv")
    product, customer = np.nonzero(held & ~before & present)
    truth = pl.DataFrame({"user": customers["id"].gather(customer), "item": pl.Series(PRODUCTS).gather(product)})
    truth.sort("user", "item").write_csv(folder / "truth.csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--customers", type=int, default=950_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    write_panel(arguments.folder, arguments.customers, arguments.seed)
