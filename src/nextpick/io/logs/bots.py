"""Telling crawlers and shared accounts from heavy customers."""

import polars as pl

from nextpick.data.ids import id_keys

_MOST_KEPT = 1000
_KEPT_SHARE = 0.005  # of the other users' events, so that bots cannot move a split by time
_MIN_EVENTS = 20_000
_TIMES_USUAL = 100


def surplus_rows(events: pl.DataFrame, counted: pl.DataFrame) -> tuple[pl.Series, int] | None:
    """Marks all but the latest events of users with enormous histories, and counts those users, if there are any.

    `counted` has each user's rows as `len`.
    """
    bots = counted.filter(pl.col("len") > _MIN_EVENTS, pl.col("len") > _TIMES_USUAL * pl.col("len").quantile(0.5))
    if bots.is_empty():
        return None
    kept = max(1, min(_MOST_KEPT, int(_KEPT_SHARE * (len(events) - int(bots["len"].sum())) / len(bots))))
    clock = "time" if "time" in events.columns else "order"
    keys = [name for name in (clock, "item", "event") if name in events.columns]
    rows = events.lazy().select("user", *keys).with_row_index()
    own = rows.filter(pl.col("user").is_in(bots["user"].implode())).collect(engine="streaming")
    latest_first = own.with_columns(id_keys(own["item"])).sort(keys, descending=True)
    surplus = latest_first.filter(pl.int_range(pl.len()).over("user") >= kept)["index"].sort()
    return pl.repeat(False, len(events), eager=True).scatter(surplus, True), len(bots)
