"""Outputs, uploads and groups of processes. Processes are real."""

import os
import time

import psutil

from shoal import uploads
from shoal.topics import Stream, Topic
from shoal_agent.clean_up import clean_up
from tests.agent.rig import launch, pids_in


async def test_an_argument_stays_text_and_attempts_append_to_the_output(node, tmp_path):
    argument = "$(touch x); * {index}"
    fields = {"cwd": str(tmp_path), "argument": argument, "output": "out/{index}.log"}
    for attempt in (1, 2):
        await node.run(7, "echo", "<{}>", "{index}", attempt=attempt, **fields)
        await node.exited(7, attempt)
    assert (tmp_path / "out/7.log").read_text() == f"<{argument}> 7\n" * 2
    assert await node.log_text(index=7) == f"shoal: the output is in {tmp_path}/out/7.log\n" * 2


async def test_an_output_that_cannot_be_written_fails_the_task_with_the_cause(node, tmp_path):
    os.mkfifo(tmp_path / "unread")
    cases = [
        (tmp_path, "unread", "cannot write the output"),
        (tmp_path, "unread/x", "cannot write the output"),
        (tmp_path, "a\0b", "null byte"),
        (tmp_path / "absent", "x", "cannot enter the directory"),
    ]
    for index, (cwd, output, cause) in enumerate(cases):
        await node.run(index, "true", cwd=str(cwd), output=output)
        exited = await node.exited(index)
        assert (exited.cause, cause in exited.message) == ("launch_failed", True)
    assert not (tmp_path / "absent").exists()


async def test_each_process_has_its_ranks_and_sees_all_the_gpus(node, tmp_path):
    script = "sleep 0.$LOCAL_RANK; echo $RANK $ROLE_RANK $LOCAL_RANK $CUDA_VISIBLE_DEVICES"
    fields = {"cwd": str(tmp_path), "output": "{process}", "processes": 3, "first_rank": 6}
    await node.send(node.grant(0, gpus=[0, 2, 3]), launch(0, "sh", "-c", script, **fields))
    assert (await node.exited(0)).exit_code == 0
    outputs = [(tmp_path / name).read_text() for name in "012"]
    assert outputs == ["6 6 0 0,2,3\n", "7 7 1 0,2,3\n", "8 8 2 0,2,3\n"]


async def test_the_first_process_to_fail_gives_the_outcome_and_ends_the_rest(node, tmp_path):
    script = """trap '' TERM; echo $$ >> pids; until [ -e go ]; do sleep 0.02; done
        [ $LOCAL_RANK = 1 ] && exit 5; exec sleep 300"""
    await node.run(0, "sh", "-c", script, cwd=str(tmp_path), processes=3)
    pids = await pids_in(tmp_path / "pids", 3)
    (tmp_path / "go").touch()
    exited = await node.exited(0)
    assert (exited.cause, exited.exit_code) == ("exited", 5)
    assert not any(map(psutil.pid_exists, pids))


async def test_an_upload_is_fetched_once_and_each_run_has_a_copy_of_its_own(node, tmp_path):
    (bin := tmp_path / "code/bin").mkdir(parents=True)
    (bin / "run").write_text("#!/bin/sh\nls; touch written\n")
    (bin / "run").chmod(0o755)
    upload = await uploads.store(node.writer, uploads.pack(bin.parent))
    await node.run(0, "./run", upload=upload, cwd="bin")
    assert (await node.exited(0)).exit_code == 0
    await node.log.trim(Stream(Topic.UPLOADS), 1)
    for index, run in ((1, 1), (2, 2)):
        await node.run(index, "./run", upload=upload, cwd="bin", run=run)
        await node.exited(index)
    assert [await node.log_text(run=run) for run in (1, 2)] == ["run\nrun\nwritten\n", "run\n"]

    folder = node.settings.folder()
    clean_up(folder, time.time() - 3600, log_space=2**30)
    assert len(os.listdir(folder.copies)) == 2
    clean_up(folder, time.time() + 3600, log_space=2**30)
    assert os.listdir(folder.copies) == os.listdir(folder.archives) == []
    for index, (name, cause) in enumerate([(upload, "has expired"), ("../x", "not a SHA")], 3):
        await node.run(index, "true", upload=name)
        exited = await node.exited(index)
        assert (exited.cause, cause in exited.message) == ("launch_failed", True)
