"""User ids that may be no one customer: guest checkouts, a till's account, a crawler."""

import polars as pl

from nextpick.data.ids import UNKNOWN, Ids, id_keys
from nextpick.data.read_spec import ReadSpec
from nextpick.data.vocabulary import vocabulary
from nextpick.io.logs.meanings import shown
from nextpick.io.logs.readings import Purpose
from nextpick.io.logs.roles import ENOUGH_ROWS
from nextpick.options.reading import NONE
from nextpick.questions import Question
from nextpick.runtime.long_tables import computed, counted

# A word that is surely no customer's id is asked about at once; an id that only may be, once it stands out.
_NO_ID = r"(?i)^(-1|0{8}-[0-]{27}|\W+|undefined|unknown|deleted|redacted|cash.?(sale|customer)?|no.?customer)$"
_MAY_BE_NO_ID = (
    r"(?i)^(0+|-\d|9{4,}|none|null|default|pos|till)$|guest|anonym|unknown|walk.?in|cash|no.?(e?.?mail|reply)"
    r"|laufkund|barverkauf|consumidor.?final|mostrador|comptoir"
)
_STANDS_OUT = 3  # times the rows of a usual user
_DOMINANT_SHARE = 0.4
_ENORMOUS = 20_000  # rows
_HUNDREDFOLD = 100
_CLASHING_SHARE = 0.05  # of the ids; short random ones differ only in letter case now and then


def settled_guests(users: pl.Series, spec: ReadSpec, purpose: Purpose, where: str) -> tuple[ReadSpec, list[Question]]:
    """The spec with the ids that plainly say guest, and the questions about other ids.

    Args:
        users: The log's column.
        spec: What is known so far. Its guests and customers are not questioned.
        purpose: Nor are its customers and its erased users.
        where: What to call the column.
    """
    counts = counted(users).drop_nulls()
    questions = _about_letter_case(counts["user"], spec, purpose, where)
    if NONE in spec.guests or counts.is_empty():
        return spec, questions
    known_guests = Ids().extended(pl.Series(spec.guests, dtype=pl.String))
    counts = counts.filter(known_guests.encode(counts["user"]) == UNKNOWN)
    counts = counts.with_columns(computed(counts["user"], _looks).alias("looks"))
    unusual = counts.filter(_is_unusual(counts))
    said_to_be_real = Ids().extended(pl.Series(spec.customers, dtype=pl.String))
    for real in (said_to_be_real, purpose.customers):
        unusual = unusual.filter(real.encode(unusual["user"]) == UNKNOWN)
    unusual = unusual.filter(~purpose.erased.covers(unusual["user"])).sort("len", "user", descending=True)
    unusual = unusual.with_columns(id_keys(unusual["user"]))
    guests = [*spec.guests, *unusual.filter(looks="guest")["user"].sort()]
    doubted = dict(unusual.filter(pl.col("looks") != "guest").select("user", "len").rows())
    if doubted:
        text = (
            f"{where} has {shown(doubted)}, where a usual user has {counts['len'].median():,.0f}. "  # type: ignore[str-bytes-safe]
            "Is such an id one real customer? If it stands for guests or a robot, its rows are left out."
        )
        questions.append(Question(text, [{"guests": [*guests, *doubted]}, {"customers": [*spec.customers, *doubted]}]))
    return spec.changed(guests=tuple(guests)), questions


def _looks(users: pl.Series) -> pl.Series:
    key = pl.lit(id_keys(users))
    bare = key.str.to_lowercase().str.replace_all(r"[\W_]+", "")
    looks = (
        pl.when(bare.is_in(list(vocabulary()["ids"]["guest"])))
        .then(pl.lit("guest"))
        .when(key.str.contains(_NO_ID))
        .then(pl.lit("no id"))
        .when(key.str.contains(_MAY_BE_NO_ID))
        .then(pl.lit("maybe no id"))
        .otherwise(pl.lit("plain"))
    )
    return pl.select(looks.cast(pl.Enum(["guest", "no id", "maybe no id", "plain"]))).to_series()


def _is_unusual(counts: pl.DataFrame) -> pl.Expr:
    """Where ids count from 0, user 0 is a customer. It takes too many rows, or far other ids, to doubt it."""
    rows = pl.col("len")
    is_plain = pl.col("looks") == "plain"
    user = pl.col("user") if counts["user"].dtype.is_numeric() else pl.col("user").cast(pl.String)
    number = user.cast(pl.Float64, strict=False)
    lone_zero = (number == 0) & (number.filter(is_plain).min() > _HUNDREDFOLD).fill_null(True)
    margin = pl.when(number == 0).then(1 + _HUNDREDFOLD / pl.len()).otherwise(1)  # among few, it may lead by luck
    leads = rows > margin * rows.filter(is_plain).max()
    stands_out = leads & (rows > _STANDS_OUT * rows.median()) & (2 * rows > ENOUGH_ROWS)
    dominates = (rows > _DOMINANT_SHARE * rows.sum()) & (rows > _STANDS_OUT**2 * rows.median())
    is_enormous = (rows > _ENORMOUS) & (rows > _HUNDREDFOLD * rows.median())
    is_huge = (rows > 2 * ENOUGH_ROWS) & (dominates | is_enormous)
    return pl.col("looks").is_in(["guest", "no id"]) | (~is_plain & (stands_out | lone_zero)) | is_huge


def _about_letter_case(users: pl.Series, spec: ReadSpec, purpose: Purpose, where: str) -> list[Question]:
    if users.dtype.is_numeric() or spec.user_case or purpose.fitted:
        return []
    keys = id_keys(users).unique().sort()
    clashing = keys.filter(keys.str.to_lowercase().is_duplicated())
    if len(clashing) <= _CLASHING_SHARE * len(keys):
        return []
    pair = clashing.filter(clashing.str.to_lowercase() == clashing[0].lower())
    text = f"{where}: {len(clashing):,} ids differ only in letter case, as {pair[0]!r} and {pair[1]!r}. Are they one?"
    return [Question(text, [{"user_case": "lower"}, {"user_case": "keep"}])]
