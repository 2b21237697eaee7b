"""A user's day with task sets, through the command alone, on two nodes."""

import json


def test_sets_of_every_kind_are_run_steered_and_followed(cluster):
    folder, shoal, ask = cluster.folder, cluster.shoal, cluster.ask
    cluster.variables["SHOAL_NODE_RESOURCES"] = '{"cpu": 8, "gpu": 2}'
    shoal("up", "--embedded", "--detach", "--agents", "2")

    (folder / "web.yaml").write_text(
        "set: web\nkind: service\ncommand: [sleep, 999]\nresources: {cpu: 0.5}\n"
        "execution_type: opportunistic\nenforce_execution_type: true\n"
    )
    assert shoal("run", "--file", "web.yaml", "--detach") == "web\n"
    with (folder / "web.yaml").open("a") as file:
        file.write("count: 2\n")
    assert shoal("resize", "--file", "web.yaml") == "Resized web to 2 tasks.\n"
    shoal("run", "--detach", "--name", "report", "--after-any", "web", "echo", "done")
    following = cluster.start("logs", "-f", "report")
    assert shoal("why", "report") == "waiting for the set web\n"
    assert len(ask("promote", "web")["allocations"]) == 2
    assert shoal("tell", "web", "hello") == "Told 2 tasks of web.\n"
    assert shoal("sets").splitlines()[1].split()[:5] == ["web", "service", "running", "2/2", "up"]
    shoal("cancel", "web")
    assert following.communicate(timeout=60)[0] == "[0] done\n"

    (folder / "names").write_bytes(b"\xef\xbb\xbfnames\r\n$(touch it) late\r\n")
    sweep = ("--name", "ls", "--each-line", "names", "--output", "out/{index}.log", "ls", "{}")
    assert "shoal rerun ls" in cluster.attempt("run", *sweep).stderr
    (folder / "$(touch it) late").touch()
    counts = json.loads(shoal("rerun", "ls", "--json"))["counts"]
    assert (counts["total"], counts["succeeded"]) == (1, 1)
    assert (folder / "out/0.log").read_text() == "names\n"
    assert (folder / "out/1.log").read_text().endswith("\n$(touch it) late\n")
    assert not (folder / "it").exists()

    (folder / "code").mkdir()
    (folder / "code/rank").write_text("echo $RANK of $WORLD_SIZE on $CUDA_VISIBLE_DEVICES")
    out = shoal("run", "--nodes", "1", "--gpus-per-node", "2", "--upload", "code", "sh", "rank")
    assert sorted(out.splitlines()) == ["[0] 0 of 2 on 0,1", "[0] 1 of 2 on 0,1"]
    out = shoal("run", "--nodes", "2", "printenv", "SHOAL_NODE")
    assert len({line.split()[1] for line in out.splitlines()}) == 2

    shoal("run", "--detach", "--gpu", "2", "--duration", "1h", "sleep", "999")
    name = shoal("run", "--detach", "--gpu", "2", "true").strip()
    assert "expected start: " in shoal("why", name)
