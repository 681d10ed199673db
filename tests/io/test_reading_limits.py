"""Input that is too large is refused, and enormous histories are cut."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import asked, day, read, sessions

from nextpick import InputError
from nextpick.runtime import limits


@pytest.mark.parametrize(("limit", "message"), [("MAX_ROWS", "rows"), ("MAX_COLUMNS", "columns")])
@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_sizes_past_a_limit_are_refused(tmp_path, monkeypatch, extension, limit, message):
    getattr(sessions(5).events, f"write_{extension}")(tmp_path / f"log.{extension}")
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(InputError, match=f"log.{extension} .* {message}; the limit is"):
        read(tmp_path / f"log.{extension}")


def test_a_robot_is_a_question_and_then_moves_no_split():
    people = sessions().events
    times = pl.datetime_range(day(27), day(28), "3s", eager=True)
    bot = times.to_frame("time").select(user=pl.lit("bot"), item=pl.lit("i01"), time="time", event=pl.lit("click"))
    events = pl.concat([people, bot])
    answer = asked(read, events, match="'bot' in 28,801 rows").likeliest
    reading = read(events, **answer)
    assert reading.account.left_out == {"of guests": len(bot)}
    assert_frame_equal(reading.events, read(people).events)
    assert len(read(events, customers="bot").events) == len(events)
