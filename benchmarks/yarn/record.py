"""Build the YARN drivers and record their answers to every generated case."""

import gzip
import json
import os
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cases import constraints, generate
from cases.scenario import Case

Cases = Sequence[Mapping[str, Any]]

HERE = Path(__file__).resolve().parent
RECORDINGS = HERE.parents[1] / "tests" / "data" / "yarn"
PACKAGE = "org.apache.hadoop.yarn.server.resourcemanager.scheduler"


def main() -> None:
    java = build()
    cases = generate()
    answers = ask([*java, f"{PACKAGE}.fair.Oracle"], cases)
    for case, answer in zip(cases, answers, strict=True):
        check_sizes(case, answer)
    write("cases.jsonl.gz", cases, answers)
    texts = constraints.generate()
    write("constraints.jsonl.gz", texts, ask([*java, f"{PACKAGE}.constraint.Constraints"], texts))


def write(name: str, cases: Cases, answers: list[dict[str, Any]]) -> None:
    # Without a name or a time in the header, the same answers give the same bytes.
    with (RECORDINGS / name).open("wb") as file, gzip.GzipFile("", "wb", 9, file, mtime=0) as out:
        for case, answer in zip(cases, answers, strict=True):
            line = json.dumps({"case": case, "answer": answer}, separators=(",", ":"))
            out.write(f"{line}\n".encode())
    for family, count in Counter(case["id"].partition("/")[0] for case in cases).items():
        print(f"{count:5} {family} in {name}")


def build() -> list[str]:
    """Compile the drivers and return the command that runs a class."""
    subprocess.run(["mvn", "--quiet", "--batch-mode", "compile"], cwd=HERE, check=True)
    target = HERE / "target"
    classpath = f"{target / 'classes'}{os.pathsep}{(target / 'classpath').read_text()}"
    return ["java", "-cp", classpath]


def ask(driver: list[str], cases: Cases) -> list[dict[str, Any]]:
    questions = "".join(f"{json.dumps(case)}\n" for case in cases)
    run = subprocess.run(
        driver, input=questions.encode(), capture_output=True, timeout=600, check=False
    )
    answers = [json.loads(line) for line in run.stdout.splitlines()]
    if len(answers) < len(cases):
        raise SystemExit(f"{run.stderr.decode()}The driver stopped at {cases[len(answers)]['id']}.")
    return answers


def check_sizes(case: Case, answer: dict[str, Any]) -> None:
    """Stop if YARN rounded any container, which would mean that a setting did not take effect."""
    if "error" in answer:
        return
    held = [(app, answer["apps"][app["name"]].get("containers", 0)) for app in case["apps"]]
    expected = {
        "memory_mb": sum(app["memory_mb"] * count for app, count in held),
        "vcores": sum(app["vcores"] * count for app, count in held),
    }
    if answer["queues"]["root"]["usage"] != expected:
        raise SystemExit(f"In {case['id']}, YARN's containers differ in size from those asked for.")


if __name__ == "__main__":
    main()
