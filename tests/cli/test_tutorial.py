"""The tutorial, run from its own page."""

import json
import re
import shlex
from pathlib import Path

import polars as pl
import pytest
from servers import items, running

from nextpick import Recommender
from nextpick.cli import main

PAGE = (Path(__file__).parents[2] / "docs" / "tutorial.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def curl(client, command):
    return client.post(command[1].removeprefix("localhost:8000"), json=json.loads(command[-1]))


def test_it_leads_from_the_export_to_a_server_that_knows_the_rule(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("python")[0], {})
    *commands, serve, stateless, event, live = [
        shlex.split(line) for block in blocks("sh") for line in block.splitlines()
    ]
    for command in commands:
        with pytest.raises(SystemExit, match="0"):
            main(command[1:])

    found = json.loads(Path("report/metrics.json").read_text())
    assert found["outcome"] == "better" and found["takings"]["nextpick"]["revenue"] > 0
    assert {"with no user (guests)", "with a negative quantity (returns)"} <= set(found["story"]["left_out"])
    sales = pl.read_csv("sales.csv", separator=";").filter(pl.col("Order ID").str.starts_with("11-"), SKU="P0", Qty=1)
    lists = pl.read_csv("lists.csv").filter(item="P1")
    assert sales["Customer ID"].drop_nulls().is_in(lists["user"].implode()).mean() > 0.9
    assert len(Recommender.info("model").checkups) == 1
    with running(*serve[2:]) as (client, _):
        assert items(curl(client, stateless))[0] == "P1"
        assert curl(client, event).json()["accepted"] == 1
        assert items(curl(client, live))[0] == "P1"
