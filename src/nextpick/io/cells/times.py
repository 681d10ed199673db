"""Times in any usual spelling to naive UTC milliseconds."""

import re
from functools import partial

import numpy as np
import polars as pl

from nextpick.data.date_spellings import are_spelt_like_dates
from nextpick.data.durations import DAY
from nextpick.errors import InputError
from nextpick.io.cells.values import BadValue, as_text, distinct_text, is_text, map_values
from nextpick.runtime import long_tables
from nextpick.runtime.long_tables import computed
from nextpick.runtime.progress import logger

TIME = pl.Datetime("ms")

_ADVICE = "Correct it, give its spelling with --time-format, or name another column with --time-col."
_ISO_FORMATS = ["%Y-%m-%d", *(f"%Y-%m-%d{gap}%H:%M:%S%.f{zone}" for gap in " T" for zone in ("", "%#z"))]
_COMPACT_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_EPOCH_UNITS = {10**17: 10**6, 10**14: 10**3, 10**11: 1}  # from this size up, so many ticks make a millisecond
_FIRST_EPOCH_SECOND = 10**8  # 1973; smaller numbers are counters rather than dates
_FIRST_COMPACT_DATE = 19700101
_SPREADSHEET_DAYS = (30_000, 60_000)  # 1982 to 2064
_SPREADSHEET_1970 = 25_569
_PARTS = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?<date>.+?)"
    r"(?:(?:[T ,_]+| at )(?<hour>[01]?[0-9]|2[0-3]):(?<minute>[0-5][0-9])"
    r"(?::(?<second>[0-5][0-9](?:[.,][0-9]+)?))?\s*(?<half>[ap]m)?\s*(?:Z|UTC|GMT)?"
    r"\s*(?:(?<sign>[+-])(?<zone_hour>[0-9]{1,2}):?(?<zone_minute>[0-9]{2})?)?)?Z?$"
)
# A spreadsheet gives a time of day the date of its day 0.
_TIME_OF_DAY = r"(?i)^\s*(?:(?:1899-12-3\d|1900-01-01)[T ])?(\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?\s*(?:[ap]m)?)\s*$"
_PLAIN_DATES = {
    r"^\d{4}-\d\d?-\d\d?$": "%Y-%m-%d",
    r"^\d{4}-\d\d$": "%Y-%m",
    r"^\d{8}$": "%Y%m%d",
    r"^\d\d?-[a-z]+-\d{4}$": "%d-%B-%Y",
    r"^\d\d?-[a-z]+-\d\d$": "%d-%B-%y",
    r"^[a-z]+-\d\d?-\d{4}$": "%B-%d-%Y",
    r"^\d{4}-[a-z]+-\d\d?$": "%Y-%B-%d",
    r"^[a-z]+-\d{4}$": "%B-%Y",
}


def parse_times(values: pl.Series, time_format: str | None = None) -> tuple[pl.Series, str | None]:
    """The `values` as times, null where missing, and the format that settles day and month for later files.

    `time_format` is the user's or an earlier file's, in strptime's codes.
    """
    if values.dtype in (pl.Datetime, pl.Date, pl.Null):
        times = values if values.dtype == TIME else computed(values, without_zone)
        return times, time_format
    if values.dtype.is_numeric() and not (time_format and re.fullmatch(r"(%[a-zA-Z])+", time_format)):
        return _from_numbers(values), time_format
    if time_format and "%" not in time_format:
        raise InputError(f"--time-format takes strptime codes, such as '%d/%m/%Y %H:%M', but got {time_format!r}.")
    if values.dtype == pl.String and not time_format and (times := _from_iso(values)).count() == values.count():
        return times, None
    if long_tables.is_long(values) and (parsed := _by_slices(values, time_format)):
        return parsed
    distinct = distinct_text(values)
    text = distinct.str.strip_chars().str.replace(r"^(\d+)\.0+$", "${1}")
    times = _with_format(text, time_format) if time_format else _from_iso(text)
    numbers = text.cast(pl.Float64, strict=False)
    numeric_rows = (times.is_null() & numbers.is_not_null()).arg_true()
    if len(numeric_rows):
        times = times.scatter(numeric_rows, _from_numbers(numbers.gather(numeric_rows)))
    is_zero_date = text.str.starts_with("0000-00-00")  # MySQL's null
    spelt_rows = (times.is_null() & numbers.is_null() & ~is_zero_date).arg_true()
    if len(spelt_rows):
        spelt, time_format = _from_spellings(text.gather(spelt_rows), time_format)
        times = times.scatter(spelt_rows, spelt)
    return map_values(values, distinct, times), time_format


def parse_side_table_times(values: pl.Series, time_format: str | None) -> pl.Series:
    """The `values` of a table that may spell dates its own way. The log's `time_format` settles what is left open."""
    try:
        return parse_times(values)[0]
    except BadValue:
        return parse_times(values, time_format)[0]


def _by_slices(values: pl.Series, time_format: str | None) -> tuple[pl.Series, str | None] | None:
    """Nearly every time of a long log may be distinct. None if no sample of it settles how all are spelt."""
    if not time_format:
        numbers = computed(values, lambda part: as_text(part).cast(pl.Float64, strict=False))
        if numbers.count() == values.count():
            return _from_numbers(numbers), None
    try:
        settled = parse_times(long_tables.spread_sample(values.to_frame()).to_series(), time_format)[1]
        times = computed(values, partial(_in_settled_order, settled))
    except (BadValue, _OrderUnsettled):
        return None
    return times, settled


class _OrderUnsettled(Exception):
    """A slice had to settle the order of day and month by itself."""


def _in_settled_order(time_format: str | None, values: pl.Series) -> pl.Series:
    times, used = parse_times(values, time_format)
    if used != time_format:
        raise _OrderUnsettled
    return times


def has_day_month_dates(values: pl.Series) -> bool:
    """Whether the first dates are spelt like 03/11/2024, with day and month in some order before the year."""
    return is_text(values) and bool(distinct_text(values.head(100)).str.contains(r"^\s*\d\d?\D\d\d?\D\d\d").any())


def looks_like_dates(values: pl.Series) -> bool:
    """Whether the `values` are dates, or mostly texts spelt like them, whether or not they parse."""
    if not is_text(values):
        return values.dtype in (pl.Date, pl.Datetime)
    return are_spelt_like_dates(distinct_text(values.drop_nulls().head(100)))


def are_date_numbers(values: pl.Series) -> bool:
    """Whether the `values` are numbers that read as dates, such as 20240521 or an epoch's seconds."""
    first = values.drop_nulls().head(100)
    if not (is_text(values) or values.dtype.is_numeric()) or first.is_empty():
        return False
    numbers = first.cast(pl.String).cast(pl.Float64, strict=False).fill_null(0)
    return bool((numbers >= _FIRST_COMPACT_DATE).all())


def is_time_of_day(values: pl.Series) -> bool:
    """Whether a column holds times such as 15:30, with no date."""
    if not is_text(values):
        return values.dtype == pl.Time
    first = distinct_text(values.drop_nulls().head(100))
    return len(first) > 0 and 2 * first.str.contains(_TIME_OF_DAY).sum() > len(first)


def with_time_of_day(dates: pl.Series, clock: pl.Series) -> pl.Series:
    """Each of the `dates` at its time in `clock`. A date with none, or with a time of its own, stays as it is."""
    distinct = distinct_text(clock)
    text = distinct.str.extract(_TIME_OF_DAY)
    on_day_zero = ("1970-01-01 " + text).rename(clock.name)
    is_wrong = text.is_null() | ~on_day_zero.str.contains(r" ([01]?\d|2[0-3]):[0-5]")
    if is_wrong.any():
        raise BadValue(clock.name, distinct.filter(is_wrong).min(), "is not a time of day. Correct it or empty it.")
    since_midnight = map_values(clock, distinct, parse_times(on_day_zero)[0].to_physical())
    ticks = pl.first().to_physical()
    at_midnight = ticks % DAY == 0
    times = (ticks + pl.last().fill_null(0) * at_midnight).cast(TIME)
    return computed(pl.DataFrame([dates, since_midnight]), lambda rows: rows.select(times).to_series())


def without_zone(times: pl.Series) -> pl.Series:
    """In UTC, if they have a zone."""
    if getattr(times.dtype, "time_zone", None):
        times = times.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    return times.cast(TIME)


def _with_format(text: pl.Series, time_format: str) -> pl.Series:
    try:
        times = without_zone(text.str.to_datetime(time_format, time_unit="ms", strict=False))
    except pl.exceptions.PolarsError as error:
        raise InputError(f"--time-format {time_format!r} cannot be used: {str(error).splitlines()[0]}") from error
    if (ancient := times.dt.year() < 1000).any():  # %Y takes 24 for the year 24
        times = times.set((ancient & ~text.str.contains(r"\b0\d{3}\b")).fill_null(False), None)
    return times


def _from_iso(text: pl.Series) -> pl.Series:
    """A shortcut for the commonest spellings. What it leaves null is read part by part."""
    fitting = next((form for form in _ISO_FORMATS if _with_format(text.head(1), form).count()), _ISO_FORMATS[0])
    return computed(text, lambda part: _with_format(part, fitting))


def _from_numbers(numbers: pl.Series) -> pl.Series:
    if not numbers.dtype.is_integer():
        numbers = computed(numbers, lambda part: part.cast(pl.Float64).fill_nan(None))
    if not numbers.count():
        return pl.Series(numbers.name, dtype=TIME).clear(len(numbers))
    low, high = _bounds(numbers)
    if low <= 0 and high >= _SPREADSHEET_DAYS[0]:  # exports write 0 or -1 for "unknown"
        numbers = computed(numbers, lambda part: part.set((part <= 0).fill_null(False), None))
        low, high = _bounds(numbers)
    if not high < 2**63:
        raise BadValue(numbers.name, high, f"is not a time. {_ADVICE}")
    if _SPREADSHEET_DAYS[0] <= low and high <= _SPREADSHEET_DAYS[1]:
        logger.info("Column %r is read as spreadsheet day numbers.", numbers.name)
        days = numbers.cast(pl.Float64) - _SPREADSHEET_1970
        seconds = (days * 86_400).round()
        return (seconds * 1000).cast(pl.Int64).cast(TIME)
    digits = str(int(low))
    if digits[:2] in ("19", "20") and len(digits) in _COMPACT_FORMATS and len(digits) == len(str(int(high))):
        distinct = long_tables.distinct(numbers).drop_nulls()
        text = distinct.cast(pl.Int64).cast(pl.String)
        time_format = _COMPACT_FORMATS[len(digits)]
        ends_in_hour = time_format.endswith("%H")
        if ends_in_hour:  # an hour is not read without its minutes
            text += "00"
            time_format += "%M"
        times = _with_format(text, time_format)
        if not times.has_nulls():
            return computed(numbers, lambda part: part.replace_strict(distinct, times, default=None, return_dtype=TIME))
        if not ends_in_hour:  # ten digits may also be an epoch's seconds
            raise BadValue(numbers.name, distinct.filter(times.is_null()).min(), f"is not a date. {_ADVICE}")
    if low < _FIRST_EPOCH_SECOND:
        raise BadValue(
            numbers.name,
            int(low) if low == int(low) else low,
            "is a number that is not a date. If the column numbers each user's baskets, name it with --order-col; "
            "otherwise give its spelling with --time-format.",
        )
    return _from_epoch(numbers, low, high)


def _bounds(numbers: pl.Series) -> tuple[float, float]:
    return numbers.min(), numbers.max()  # type: ignore[return-value]


def _from_epoch(numbers: pl.Series, low: float, high: float) -> pl.Series:
    """Each value's size tells its unit, so files in seconds and in milliseconds can be read together."""
    ticks = pl.first().cast(pl.Int64) if numbers.dtype.is_integer() else pl.first()
    milliseconds = ticks * 1000 if numbers.dtype.is_integer() else (ticks * 1000).round()
    for start, per_millisecond in reversed(_EPOCH_UNITS.items()):
        scaled = ticks if per_millisecond == 1 else ticks // per_millisecond
        if low >= start:
            milliseconds = scaled
        elif high >= start:
            milliseconds = pl.when(ticks >= start).then(scaled).otherwise(milliseconds)
    return computed(numbers, lambda part: part.to_frame().select(milliseconds.cast(pl.Int64).cast(TIME)).to_series())


def _from_spellings(text: pl.Series, time_format: str | None) -> tuple[pl.Series, str | None]:
    parts = text.str.normalize("NFKC").str.extract_groups(_PARTS).struct.unnest()
    dates = parts["date"].str.to_lowercase().str.replace(r"(\d)(st|nd|rd|th)\b", "${1}")
    dates = dates.str.replace_all(r"[\s,./-]+", "-").str.replace(r"\bsept\b", "sep").fill_null("")
    days, time_format = _read_dates(dates, text, time_format)
    if days.has_nulls():
        problem = f"is not a time in the format {time_format!r}" if time_format else "is not a time"
        raise BadValue(text.name, text.filter(days.is_null()).min(), f"{problem}. {_ADVICE}")

    def part(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)

    afternoon = pl.col("half").str.to_lowercase() == "pm"
    of_twelve = part("hour") % 12 + 12 * afternoon.cast(pl.Int8)
    hour = pl.when(afternoon.is_null()).then(part("hour")).otherwise(of_twelve)
    zone_sign = pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    zone_minutes = (part("zone_hour") * 60 + part("zone_minute")) * zone_sign
    minutes = hour * 60 + part("minute") - zone_minutes
    milliseconds = (part("second") * 1000 + 1e-7).floor()  # a product of floats may fall just short of a whole number
    since_midnight = parts.select((minutes * 60_000 + milliseconds).cast(pl.Int64)).to_series()
    return (days.to_physical() + since_midnight).cast(TIME), time_format


def _read_dates(dates: pl.Series, text: pl.Series, time_format: str | None) -> tuple[pl.Series, str | None]:
    """`dates` are the date parts of `text`, in lower case with dashes between their fields."""
    distinct = dates.unique()
    formats = dict(_PLAIN_DATES)
    if (open_to_doubt := dates.str.contains(r"^\d\d?-\d\d?-(\d\d|\d{4})$")).any():
        time_format = time_format or _settle_order(dates.filter(open_to_doubt), text.filter(open_to_doubt))
        order = "-".join(re.findall(r"%[dmyY]", time_format.replace("%-", "%").lower()))
        if order.count("-") == 2:
            formats |= {r"^\d\d?-\d\d?-\d\d$": order, r"^\d\d?-\d\d?-\d{4}$": order.replace("%y", "%Y")}
    days = pl.Series(dtype=TIME).clear(len(distinct))
    for shape, form in formats.items():
        if len(rows := distinct.str.contains(shape).arg_true()):
            days = days.scatter(rows, _with_format(distinct.gather(rows), form))
    return map_values(dates, distinct, days), time_format


def _settle_order(dates: pl.Series, text: pl.Series) -> str:
    """The order of day, month and year that the whole column allows."""
    short_years = not dates.str.contains(r"\d{4}").any()
    orders = ["%d-%m-%y", "%m-%d-%y", "%y-%m-%d"] if short_years else ["%d-%m-%Y", "%m-%d-%Y"]
    readings = {order: dates.str.to_date(order, strict=False) for order in orders}
    best = min(orders, key=lambda order: readings[order].null_count())
    example = str(text.min())
    gap = re.sub(r"\d", "", example)[0]
    rivals = [
        order for order in orders if not readings[order].has_nulls() and not readings[order].equals(readings[best])
    ]
    if rivals:
        shortest_first = sorted([best, *rivals], key=lambda order: np.ptp(readings[order].to_physical().to_numpy()))
        answers = [{"time_format": order.replace("-", gap)} for order in shortest_first]
        raise BadValue(text.name, example, "does not tell the day from the month. Which comes first?", answers)
    return best.replace("-", gap)
