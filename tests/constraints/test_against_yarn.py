"""Shoal's parser and meaning give YARN's answer, or differ for a reason that the manual lists."""

import re
from collections import Counter
from pathlib import Path

from tests.constraints.recorded import RECORDS, shoal_nodes

MANUAL = (Path(__file__).parents[2] / "docs" / "from-yarn.md").read_text()
AGREES, BOTH_REFUSE = "same nodes", "both refuse"

# Shoal refuses what YARN reads. Each is recognised by the text alone.
REFUSED = {
    "impossible bounds": r"cardinality,node,db,(2,1|0,-1)",
    "empty tag": r".*/",
    "other comparisons": r"\w+(==|>=)\w+",
    "colon outside a group": r"[^()]*:[^()]*",
    "text around a group": r"(and|or)(\w+\(.*\)|\(.*\)\w+)",
}
# Shoal reads the text as YARN reads the case's twin.
REREAD = {
    "named namespaces": r".*,app-(id|tag)/.*",
    "several values": r"\w+!?=\w+,\w+",
    "case and spaces": r"(And|oR|\s*or )\(.*|\w+ !?= \w+",
    "any scope": r"\w+,zone,.*",
}


def outcome(case, answer):
    text, ours, theirs = case["text"], shoal_nodes(case), answer.get("nodes")
    if "twin" in answer:
        assert ours == answer["twin"]["nodes"], text
    if ours == theirs:
        return BOTH_REFUSE if ours is None else AGREES
    if "twin" in answer:
        return matching(REREAD, text)
    if theirs is None:
        # A misspelt scope is a label that no node has.
        scopes = re.findall(r"(?:in|cardinality)\s*,\s*([^,]*?)\s*,", text.lower())
        return "any scope" if ours == [] and set(scopes) - {"node", "rack"} else None
    if ours is not None:
        return None
    return matching(REFUSED, text) or malformed(text)


def matching(patterns, text):
    return next((why for why, pattern in patterns.items() if re.fullmatch(pattern, text)), None)


def malformed(text):
    groups = len(re.findall(r"(?i)\b(and|or)\(", text))
    if not text.count("(") == text.count(")") == groups:
        return "stray parentheses"
    parts = re.split(r"(?i)\b(?:and|or)\(|[:)]", text)
    return (
        "bad part of a group" if groups and any(map(refused_alone, filter(None, parts))) else None
    )


def refused_alone(part):
    return shoal_nodes(RECORDS[0]["case"] | {"text": part}) is None


def test_every_difference_has_a_listed_reason():
    outcomes = [(record["case"], outcome(**record)) for record in RECORDS]
    assert [case["text"] for case, why in outcomes if why is None] == []
    well_formed = {why for case, why in outcomes if case["id"].startswith(("simple", "nested"))}
    assert well_formed == {AGREES}
    counts = Counter(why for _, why in outcomes)
    print(*(f"{count:5} {why}" for why, count in counts.most_common()), sep="\n")
    section = MANUAL[MANUAL.index("## Placement constraints") :]
    listed = set(re.findall(r"^\| \*\*(.+?)\*\*", section, re.MULTILINE))
    assert counts.keys() - {AGREES, BOTH_REFUSE} == listed
    assert [
        n for n in (len(RECORDS), counts[AGREES], counts[BOTH_REFUSE]) if f"{n} " not in section
    ] == []


def test_most_clusters_tell_nodes_apart():
    """A case that allows every node, or none, would agree with many wrong meanings."""
    assert sum(0 < len(record["answer"].get("nodes", ())) < 8 for record in RECORDS) > 150
