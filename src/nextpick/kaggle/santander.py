"""Santander's product recommendation competition: up to seven products that each customer adds next month."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from nextpick.io.logs.user_attribute_changes import changes_only, packed
from nextpick.kaggle.files import Types, joined_lists, read_csv
from nextpick.recommender import Recommender
from nextpick.runtime.progress import logger

K = 7
_ACCOUNTS = "ahor aval cco cder cno ctju ctma ctop ctpp deco deme dela ecue fond hip plan pres reca tjcr valo viv"
PRODUCTS = (
    *(f"ind_{name}_fin_ult1" for name in _ACCOUNTS.split()),
    *(f"ind_{name}_ult1" for name in ("nomina", "nom_pens", "recibo")),
)
_CODES = (
    "ind_empleado pais_residencia sexo indrel indrel_1mes tiprel_1mes indresi indext conyuemp canal_entrada indfall "
    "tipodom cod_prov nomprov segmento"
)
_KEYS: Types = {"fecha_dato": pl.Date, "ncodpers": pl.Int32}
_ATTRIBUTES: Types = {
    **dict.fromkeys(_CODES.split(), pl.Categorical),
    **dict.fromkeys(("age", "antiguedad", "renta", "ind_nuevo", "ind_actividad_cliente"), pl.Float32),
    **dict.fromkeys(("fecha_alta", "ult_fec_cli_1t"), pl.Date),
}
_UNKNOWN_SENIORITY = -999_999


def solve(model: Recommender, folder: Path) -> Iterator[pl.DataFrame]:
    """Fit the `model` on the competition's `folder`, and yield the submission's rows."""
    test = folder / "test_ver2.csv"
    test_month = read_months(test, holdings=False) if test.is_file() else None  # first, so that a bad file fails early
    panel = read_months(folder / "train_ver2.csv")
    if test_month is None:
        logger.warning("%s has no %s, so the lists are for the customers of the last month.", folder, test.name)
        test_users = panel["ncodpers"].filter(panel["fecha_dato"] == panel["fecha_dato"].max())
    else:
        test_users = test_month["ncodpers"]
    holdings = panel.select(*_KEYS, *PRODUCTS)
    attributes = [_a_month_early(panel, test_month)]
    del panel, test_month
    model.fit(holdings, users=attributes.pop())  # popped, so that the fit alone holds it and can let it go
    lists = pl.concat(joined_lists(model.recommend_batches(test_users)))
    users = test_users.unique(maintain_order=True).to_frame("user")
    yield users.join(lists, on="user", how="left", maintain_order="left").select(
        ncodpers="user", added_products="items"
    )


def read_months(path: Path, holdings: bool = True) -> pl.DataFrame:
    """A file's columns under their own names: codes as Enums, numbers as Float32, and holdings as Booleans.

    Args:
        path: The train or the test file.
        holdings: Whether it has the products' columns.
    """
    types = {**_KEYS, **_ATTRIBUTES}
    if holdings:
        types |= dict.fromkeys(PRODUCTS, pl.Boolean)
    table = read_csv(path, types, required=_KEYS)
    table = table.with_columns(
        pl.col("indrel_1mes").cast(pl.String).str.strip_suffix(".0"),
        pl.col("antiguedad").replace(_UNKNOWN_SENIORITY, None),
    )
    return pl.DataFrame([packed(table.drop_in_place(name)).rechunk() for name in table.columns])


def _a_month_early(panel: pl.DataFrame, test_month: pl.DataFrame | None) -> pl.DataFrame:
    """The competition gives the predicted month's attributes, which a live system would not have yet."""
    months = [table for table in (panel, test_month) if table is not None]
    columns = []
    for name in (*_KEYS, *_ATTRIBUTES):
        pieces = [table[name] for table in months]
        if pieces[0].dtype == pl.Enum:
            dtype = pl.Enum(pl.concat([piece.dtype.categories for piece in pieces]).unique().sort())  # type: ignore[attr-defined]
            pieces = [piece.cast(pl.String).cast(dtype) for piece in pieces]
        columns.append(pl.concat(pieces))
    table = pl.DataFrame(columns).rename({"ncodpers": "user", "fecha_dato": "time"})
    days = pl.col("fecha_alta", "ult_fec_cli_1t").to_physical().cast(pl.Float32)
    return changes_only(table.with_columns(days, pl.col("time").dt.offset_by("-1mo")))
