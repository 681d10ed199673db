"""Input that is too large is refused, and enormous histories are cut."""

from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from shops import day, prepare, read, sessions

from nextpick import InputError
from nextpick.runtime import limits


@pytest.mark.parametrize(("limit", "message"), [("MAX_ROWS", "rows"), ("MAX_COLUMNS", "columns")])
@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_sizes_past_a_limit_are_refused(tmp_path, monkeypatch, extension, limit, message):
    getattr(sessions(5).events, f"write_{extension}")(tmp_path / f"log.{extension}")
    monkeypatch.setattr(limits, limit, 2)
    with pytest.raises(InputError, match=f"log.{extension} .* {message}; the limit is"):
        read(tmp_path / f"log.{extension}")


def test_a_bot_at_the_end_of_the_log_barely_moves_the_split():
    people = sessions().events
    times = pl.datetime_range(day(27), day(28), "3s", eager=True)
    bot = times.to_frame("time").select(user=pl.lit("bot"), item=pl.lit("i01"), time="time", event=pl.lit("click"))
    logs = (prepare(events, "session") for events in (people, pl.concat([people, bot])))
    alone, together = (task.folds(data, 1)[0].now for task, data in logs)
    assert timedelta(milliseconds=abs(together - alone)) < timedelta(hours=12)


def test_a_bot_keeps_its_latest_events_and_is_counted():
    people = sessions().events.head(3000)
    times = pl.datetime_range(day(1), day(1) + timedelta(seconds=29_999), "1s", eager=True)
    bot = times.to_frame("time").select(user=pl.lit("bot"), item=pl.lit("i01"), time="time", event=pl.lit("click"))
    reading = read(pl.concat([people, bot]).sample(fraction=1, shuffle=True, seed=0))
    events = reading.events
    assert reading.account.left_out == {"of 1 user with an enormous history (bots), keeping the latest": 29_985}
    assert_frame_equal(events, read(pl.concat([people, bot.tail(15)])).events, check_row_order=False)
    assert len(read(bot, user_col="user", item_col="item").events) == 30_000
