"""Task sets through the client, on the real services and a real agent."""

import asyncio
import io
import sys
import tarfile
from contextlib import aclosing

import pytest

from shoal import (
    BlockingClient,
    LogPiece,
    RejectedError,
    SchedulingRequest,
    ShoalError,
    SubmitSet,
    uploads,
)
from shoal.constraints import on
from shoal_cli.log_printing import JsonLogs, LogPrinter
from tests.support.gateway import CONFIG, TOKEN, eventually

ODD = "a/b?c=d&e #%2F ü"


def shell(script, name=ODD, **fields):
    return SubmitSet(set=name, command=("sh", "-c", script), **fields)


async def texts(pieces):
    found = {}
    async for piece in pieces:
        key = (piece.index, piece.attempt)
        found[key] = found.get(key, "") + piece.data.decode()
    return found


async def test_promotion_answers_for_live_ended_and_foreign_allocations(cluster, client):
    request = SchedulingRequest(
        app=ODD,
        request_id="r",
        count=2,
        resources={"cpu": 1},
        constraint=on(disk="ssd"),
        execution_type="opportunistic",
        enforce_execution_type=True,
    )
    handle = await client.request(request)
    kept, ended = await handle.allocations(timeout=60)
    await handle.release([ended])
    assert kept.node == "w0"
    assert await handle.promote([kept, ended]) == await handle.promote([kept]) == [kept]
    assert await client.promote("other", [kept]) == []
    events = client.events(app=ODD, cursor="start", follow=False)
    assert {e.allocations async for e in events if e.type == "promoted"} == {(kept,)}


async def test_a_refused_promotion_raises(cluster, client):
    queues = [{"name": "default", "max": {"cpu": 1}}]
    await client.post("/v1/config", {"config": CONFIG | {"queues": queues}})
    fields = {"execution_type": "opportunistic", "enforce_execution_type": True, "count": 2}
    request = SchedulingRequest(app="a", request_id="r", resources={"cpu": 1}, **fields)
    handle = await client.request(request)
    with pytest.raises(RejectedError, match="queue_max"):
        await handle.promote(await handle.allocations(timeout=60))


async def test_the_blocking_client_launches_an_upload_in_its_allocation(agent, gateway, tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "word").write_text("uploaded")

    def framework():
        with BlockingClient(gateway.url, TOKEN) as client:
            fields = {"resources": {"cpu": 1}, "needs_agent": True}
            request = client.request(SchedulingRequest(app="a", request_id="r", **fields))
            (allocation,) = request.allocations(timeout=60)
            with request.launch(allocation, ["cat", "word"], upload=client.upload(code)) as task:
                assert b"".join(piece.data for piece in task.logs()) == b"uploaded"
            assert task.close().state == "succeeded"
            assert client.sync("a").allocations == {"r": [allocation]}

    await asyncio.to_thread(framework)


async def test_a_bad_or_large_archive_is_refused(http, monkeypatch):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("../outside"))
    for body, cause in ((b"text", "not a gzipped tar"), (packed.getvalue(), "outside its folders")):
        answer = await http.post("/v1/uploads", content=body)
        assert (answer.status_code, cause in answer.json()["error"]) == (400, True)
    monkeypatch.setattr(uploads, "MAX_ARCHIVE_BYTES", 10)
    assert (await http.post("/v1/uploads", content=b"x" * 11)).status_code == 413


async def test_closing_twice_is_harmless_and_spares_a_later_run(agent, client):
    service = await client.submit(shell("sleep 99", kind="service", count=1))
    twin = await client.submit(shell("sleep 99", kind="service", count=1))
    await service.resize(2)
    await eventually(client.sets, lambda sets: sets and sets[0].counts.running == 2)
    assert (await service.tell("hello", index=1)).of == "tell"
    with pytest.raises(RejectedError, match="not running"):
        await service.tell("hello", index=2)
    assert (await service.close(timeout=60)).state == "cancelled"
    async with await client.submit(shell("sleep 98")) as later:
        assert await service.close() == await twin.close()
        assert (await later.resize(1)).state == "running"
    assert (await later.wait()).state == "cancelled"


async def test_arguments_past_the_size_of_a_message_all_arrive(agent, client):
    arguments = tuple(f"{n} " + "x" * 16_000 for n in range(40))
    handle = await client.submit(SubmitSet(set="s", command=("echo",), arguments=arguments))
    assert await texts(handle.logs()) == {(n, 1): f"{a}\n" for n, a in enumerate(arguments)}


async def test_following_joins_a_running_task_and_its_later_attempts(agent, client, tmp_path):
    script = """echo "begun $SHOAL_TASK_ATTEMPT"; until [ -e go ]; do sleep 0.05; done
        printf rest; [ "$SHOAL_TASK_ATTEMPT" = 2 ]"""
    await client.submit(shell(script, cwd=str(tmp_path), retries=1, back_off={"first": 0}))
    await eventually(lambda: texts(client.logs(ODD)))
    async with aclosing(client.logs(ODD, 0, follow=True)) as pieces:
        assert await anext(pieces) == LogPiece(0, 1, "worker", 0, b"begun 1\n")
        (tmp_path / "go").touch()
        assert await texts(pieces) == {(0, 1): "rest", (0, 2): "begun 2\nrest"}
    assert await texts(client.logs(ODD, attempt=2, follow=True)) == {(0, 2): "begun 2\nrest"}


async def test_logs_past_one_answer_come_whole_and_a_silent_node_is_named(
    agent, client, monkeypatch
):
    monkeypatch.setattr("shoal_gateway.task_logs.MAX_ANSWER_BYTES", 200_000)
    monkeypatch.setattr("shoal_gateway.task_logs.QUESTIONS_AT_ONCE", 2)
    await (await client.submit(shell("seq 40000", count=5))).wait(timeout=60)
    whole = "".join(f"{n}\n" for n in range(1, 40_001))
    await eventually(client.sets, lambda sets: sets and sets[0].finished)
    assert await texts(client.logs(ODD)) == {(index, 1): whole for index in range(5)}
    await agent()
    monkeypatch.setattr("shoal_gateway.task_logs.SILENCE_SECONDS", 0.1)
    with pytest.raises(ShoalError, match="as worker did not answer"):
        await texts(client.logs(ODD))


async def test_a_task_is_answered_and_told(agent, client):
    script = "from shoal.task import current as c; print(c().ask('why?'), c().receive().text)"
    handle = await client.submit(SubmitSet(set="s", command=(sys.executable, "-c", script)))
    async for event in handle.events():
        if event.type == "message":
            await handle.tell("because", index=event.index, reply_to=event.id)
            await handle.tell("$(so)")
    assert await texts(handle.logs()) == {(0, 1): "because $(so)\n"}


async def test_a_set_whose_arguments_break_off_is_cancelled(cluster, client, monkeypatch):
    monkeypatch.setattr("shoal_task_sets.batch.MAX_ARGUMENTS_BYTES", 300_000)
    with pytest.raises(RejectedError, match="the limit is 300000 bytes"):
        await client.submit(shell("true", arguments=("x" * 16_000,) * 40))
    await eventually(client.sets, lambda sets: sets and sets[0].state == "cancelled")


def test_tasks_lines_and_characters_are_not_cut_by_each_other(capsys):
    pieces = [
        LogPiece(1, 1, "n", 0, b"one\ncaf\xc3"),
        LogPiece(2, 3, "n", 5, b"two", dropped=5, last=True),
        LogPiece(1, 1, "n", 8, b"\xa9\n", last=True),
    ]
    printer, as_json = LogPrinter(with_index=True), JsonLogs(as_lines=False)
    for piece in pieces:
        printer.add(piece)
        as_json.add(piece)
    out, err = capsys.readouterr()
    assert out == "[1] one\n[2 attempt 3] two\n[1] café\n"
    assert err == "warning: n no longer has 5 bytes of task 2\n"
    assert [log["text"] for log in as_json.logs()] == ["one\ncafé\n", "two"]
