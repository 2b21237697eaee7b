"""`shoal usage` and the client, on what the embedded accounting has made of some reports."""

import asyncio
import csv
import json
from datetime import UTC, date, datetime

import pytest

from shoal import ShoalError
from shoal.topics import Outgoing, Stream, Topic
from shoal.wire.envelope import pack
from shoal.wire.usage import Usage
from shoal_accounting import embedded
from shoal_cli.spreadsheet import as_text
from tests.support.gateway import eventually

NEW_YEAR = datetime(2024, 1, 1, tzinfo=UTC)
FORMULA = '=SUM(1,"2")'


def held(user, sub_cluster, since, until, **amounts):
    """From and to so many hours after the new year."""
    names = {"tenant": "default", "queue": "root.a", "user": user, "sub_cluster": sub_cluster}
    total = {name: amount * (until - since) * 3600 for name, amount in amounts.items()}
    return [
        Usage(**names, time=NEW_YEAR.timestamp() + since * 3600, total={}, holding=amounts),
        Usage(**names, time=NEW_YEAR.timestamp() + until * 3600, total=total, holding={}),
    ]


@pytest.fixture
async def accounting(context, client):
    reports = [
        *held("ana", "east", -1, 2, cpu=2000, memory=2**32),
        *held("ana", "west", 5, 6, gpu=500, licence=3),
        *held(FORMULA, "east", 24, 25, cpu=1),
        *held(None, "east", 0, 1, cpu=1000),
    ]
    async with context.log.writer() as writer:
        await writer.write([Outgoing(Stream(Topic.USAGE), None, next(pack(reports)))])
    task = asyncio.create_task(embedded.serve(context))
    await eventually(client.usage, lambda report: report.rows)
    yield
    task.cancel()
    await asyncio.wait([task])


async def test_the_client_groups_and_refuses(accounting, client):
    report = await client.usage(since=date(2024, 1, 1), period="Month", by=["sub-cluster"])
    assert report.since == NEW_YEAR and not report.stale
    assert [(row.start, row.sub_cluster, row.hours) for row in report.rows] == [
        (NEW_YEAR, "east", {"cpu": 5.001, "memory": 8, "gpu": 0}),
        (NEW_YEAR, "west", {"cpu": 0, "memory": 0, "gpu": 0.5, "licence": 3}),
    ]
    assert [row.hours["cpu"] for row in (await client.usage(until=NEW_YEAR, by=[])).rows] == [2]
    with pytest.raises(ShoalError, match="by: 'team' is not one of"):
        await client.usage(by="user,team")
    with pytest.raises(ShoalError, match="period: should be 'hour', 'day' or 'month'"):
        await client.usage(period="week")


async def test_the_command_prints_a_table_json_and_csv(accounting, gateway):
    table, as_json, as_csv = await asyncio.gather(
        gateway.shoal("usage", "--by", "user"),
        gateway.shoal("usage", "--json", "--by", "tenant", "--by", "user", "--since", "2024-01-02"),
        gateway.shoal("usage", "--csv", "--by", "user", "--period", "day"),
    )
    assert [line.split() for line in table.out.splitlines()[1:]] == [
        ["-", "1.00", "0.00", "0.00", "0.00"],
        [FORMULA, "<0.01", "0.00", "0.00", "0.00"],
        ["ana", "6.00", "12.00", "0.50", "3.00"],
        ["(total)", "7.00", "12.00", "0.50", "3.00"],
    ]
    assert json.loads(as_json.out)["rows"] == [
        {"tenant": "default", "user": FORMULA, "hours": {"cpu": 0.001, "memory": 0, "gpu": 0}}
    ]
    header, *rows = csv.reader(as_csv.out.splitlines())
    assert header == ["day", "user", "cpu_hours", "memory_gib_hours", "gpu_hours", "licence_hours"]
    assert [row[:3] for row in rows] == [
        ["2023-12-31", "ana", "2.000000"],
        ["2024-01-01", "", "1.000000"],
        ["2024-01-01", "ana", "4.000000"],
        ["2024-01-02", f"'{FORMULA}", "0.001000"],
    ]


def test_no_text_becomes_a_formula():
    for text in ("=1", "+1", "-1", "@A1", " =1", "\N{FULLWIDTH EQUALS SIGN}1", "\u200b=1", '"=1'):
        assert as_text(text) == f"'{text}"
    assert as_text("ana;=1;bo") == "ana;'=1;bo"
    assert as_text("\t=1\r") == r"\t=1\r"
    assert as_text("ana-maria@example.org") == "ana-maria@example.org"
