"""Constraint expressions, each with a small drawn cluster to judge it on."""

from collections.abc import Iterator
from random import Random
from typing import Any

APPS = {
    "application_1_0001": ["prod"],
    "application_1_0002": ["prod", "batch"],
    "application_1_0003": [],
}
TAGS = ["db", "web", "DB", "role=cache"]
LABELS = {"disk": ["ssd", "hdd", "SSD"], "os": ["linux", "bsd"], "cores": ["8", "08"]}

# Where Shoal is meant to differ, a twin says in YARN's terms what Shoal takes the text to mean.
PARTICULAR: list[str | tuple[str, str]] = [
    *("in,node", "notin,rack", "in,node,absent", "in,node,in", "in,node,a b", "in=1", "and=1"),
    *(",in,,node,,db,", "in,node,db,db", "in,node,db\r\n", "and(in,node,db)", "and(os=bsd::)"),
    *("cardinality,node,db,-1,1", "cardinality,node,db,+1,2", "cardinality,rack,db,01,02"),
    *("cardinality,rack,db,1,2147483647", "cardinality,rack,db,1,2147483648"),
    *("cardinality,node,db,2,1", "cardinality,node,db,0,-1", "cardinality,node,db,0,1.5"),
    *("cardinality,node,0,1", "cardinality,node,db,1", "cardinality,node,db,a,b", "cardinality"),
    *("", " ", "in", "db", "in node db", "near,node,db", "in,db", "in,node,foo/db"),
    *("in,node,ALL/db", "in,node,/db", "in,node,all/", "in,node,all/x/db", "in,node,app-id/db"),
    *("in,node,app-tag/db", "and", "and()", "and(in,node,db", "and(in,node,db))", "(in,node,db)"),
    *("xor(in,node,db:in,node,web)", "not(in,node,db)", "and(in,node,db:nonsense)"),
    *("or(in,node,db)x", "android(in,node,db:in,node,web)", "in,node,db:in,node,web"),
    *("in,node,f(x)", "db(3),notin,node,db", "disk=", "=ssd", "disk==ssd", "disk>=1", "a=1:b=2"),
    *("rm.yarn.io/disk=ssd", "rm.yarn.io/disk!=ssd", "nm.yarn.io/disk=ssd", "disk=ssd,os=bsd"),
    ("And(in,node,db:in,rack,web)", "and(in,node,db:in,rack,web)"),
    ("oR(in,node,db:os=bsd)", "or(in,node,db:os=bsd)"),
    ("disk = ssd", "disk=ssd"),
    ("disk != ssd", "disk!=ssd"),
    (" or (os=bsd:in,node,db)", "or(os=bsd:in,node,db)"),
    ("in,zone,db", "in,rack,db"),
    ("notin,zone,all/db", "notin,rack,all/db"),
    ("cardinality,zone,web,1,2", "cardinality,rack,web,1,2"),
]


def generate() -> list[dict[str, Any]]:
    return [
        {"id": name, **written, **cluster(Random(f"cluster/{name}"))} for name, written in texts()
    ]


def texts() -> Iterator[tuple[str, dict[str, Any]]]:
    for number, entry in enumerate(PARTICULAR):
        text, *twin = [entry] if isinstance(entry, str) else entry
        yield f"particular/{number:03}", {"text": text} | ({"twin": twin[0]} if twin else {})
    for draw, count in ((simple, 100), (nested, 120), (named, 30), (values, 20), (mistyped, 80)):
        for number in range(count):
            name = f"{draw.__name__}/{number:03}"
            yield name, draw(Random(name))


def cluster(rng: Random) -> dict[str, Any]:
    """Each rack is also a zone, so that YARN can answer for a scope that it lacks."""
    nodes = []
    for number in range(8):
        rack = f"r{rng.randrange(4)}"
        labels = {name: rng.choice(some) for name, some in LABELS.items() if rng.random() < 0.8}
        running = [
            {"app": rng.choice([*APPS, min(APPS)]), "tags": rng.sample(TAGS, rng.randint(1, 2))}
            for _ in range(rng.choice([0, 1, 2, 4, 6]))
        ]
        labels["zone"] = rack
        nodes.append({"name": f"n{number}", "rack": rack, "labels": labels, "running": running})
    return {"app": min(APPS), "apps": APPS, "nodes": nodes}


def any_case(rng: Random, word: str) -> str:
    return rng.choice([word, word, word.upper(), word.title()])


def leaf(rng: Random) -> str:
    kind = rng.choice(["in", "notin", "cardinality", "attribute"])
    if kind == "attribute":
        name = rng.choice(list(LABELS))
        return f"{name}{rng.choice(['=', '!='])}{rng.choice(LABELS[name])}"
    namespaces = ["", "", "self/", "not-self/", "all/"]
    tags = [rng.choice(namespaces) + tag for tag in rng.sample(TAGS, rng.choice([1, 1, 2]))]
    least = rng.choice([0, 0, 1, 2])
    bounds = [str(least), str(least + rng.randrange(3))] if kind == "cardinality" else []
    words = [any_case(rng, kind), any_case(rng, rng.choice(["node", "rack"])), *tags, *bounds]
    return rng.choice([",", ",", ", ", " , "]).join(words)


def group(rng: Random, depth: int) -> str:
    parts = [
        group(rng, depth - 1) if depth and rng.random() < 0.4 else leaf(rng)
        for _ in range(rng.choice([2, 2, 3]))
    ]
    return f"{rng.choice(['and', 'AND', 'or', 'OR'])}({':'.join(parts)})"


def simple(rng: Random) -> dict[str, Any]:
    return {"text": leaf(rng)}


def nested(rng: Random) -> dict[str, Any]:
    return {"text": group(rng, rng.randrange(3))}


def named(rng: Random) -> dict[str, Any]:
    """The namespaces that take a name, which YARN offers in its Java API."""
    namespace = rng.choice([*(f"app-id/{app}" for app in APPS), "app-tag/prod", "app-tag/batch"])
    scope, tag, least = rng.choice(["node", "rack"]), rng.choice(TAGS), rng.randrange(2)
    most = least + rng.randrange(2)
    return {
        "text": f"cardinality,{scope},{namespace}/{tag},{least},{most}",
        "twin": {"scope": scope, "namespace": namespace, "tag": tag, "min": least, "max": most},
    }


def values(rng: Random) -> dict[str, Any]:
    name = rng.choice(list(LABELS))
    some = rng.sample(LABELS[name], 2)
    sign, join = rng.choice([("=", "or"), ("!=", "and")])
    twin = ":".join(f"{name}{sign}{value}" for value in some)
    return {"text": f"{name}{sign}{','.join(some)}", "twin": f"{join}({twin})"}


def mistyped(rng: Random) -> dict[str, Any]:
    """One character lost or replaced."""
    text = leaf(rng) if rng.random() < 0.6 else group(rng, 0)
    at = rng.randrange(len(text))
    return {"text": text[:at] + rng.choice(["", "", "x", ",", "(", ")"]) + text[at + 1 :]}
