"""Cases for the YARN oracle: tables of particular files, then seeded random ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import NotRequired, TypedDict

SEED = 1


class Nodes(TypedDict):
    memory_mb: int
    vcores: int
    count: int


class App(TypedDict):
    name: str
    user: str
    groups: list[str]
    queue: NotRequired[str]
    memory_mb: int
    vcores: int
    count: int


class Case(TypedDict):
    id: str
    family: str
    xml: str
    nodes: list[Nodes]
    apps: list[App]


@dataclass(frozen=True)
class Ask:
    """An app before it has a name."""

    queue: str | None
    count: int = 1
    user: str = "alice"
    memory_mb: int = 1024
    vcores: int = 1


@dataclass(frozen=True)
class Scenario:
    xml: str
    asks: Sequence[Ask] = ()
    nodes: Sequence[Nodes] = (Nodes(memory_mb=16384, vcores=16, count=5),)


Table = Iterator[tuple[str, Scenario]]

GROUPS = {
    "alice": ["eng", "ops"],
    "bob": ["ops"],
    "carol": ["sales", "data", "eng"],
    "dave.lee": ["ml.core", "data"],
    "erin": [],
}
USERS = list(GROUPS)


def generate() -> list[Case]:
    tables = {
        "loading": [resource_syntax(), values(), structures(), documents()],
        "placement": [single_rules(), nested_rules(), odd_policies(), acl_syntax()],
        "limits": [particular_limits()],
        "sharing": [particular_sharing()],
    }
    cases = [
        make_case(family, name, scenario)
        for family, parts in tables.items()
        for part in parts
        for name, scenario in part
    ]
    for family, kind, count, draw in DRAWS:
        for number in range(count):
            name = f"{kind}/{number:02}"
            # A seed per case, so that adding cases leaves the others as they are.
            cases.append(make_case(family, name, draw(Random(f"{SEED}/{family}/{name}"))))
    assert len({case["id"] for case in cases}) == len(cases)
    return sorted(cases, key=lambda case: case["id"])


def make_case(family: str, name: str, scenario: Scenario) -> Case:
    apps = []
    for number, ask in enumerate(scenario.asks):
        app = App(
            name=f"app{number:02}",
            user=ask.user,
            groups=GROUPS[ask.user],
            memory_mb=ask.memory_mb,
            vcores=ask.vcores,
            count=ask.count,
        )
        if ask.queue is not None:
            app["queue"] = ask.queue
        apps.append(app)
    nodes = list(scenario.nodes)
    return Case(id=f"{family}/{name}", family=family, xml=scenario.xml, nodes=nodes, apps=apps)


# Writing XML


def element(tag: str, children: Sequence[str], **attributes: str | None) -> str:
    """An element with one child a line. Indenting would change ACL text that spans lines."""
    start = tag + "".join(f' {k}="{v}"' for k, v in attributes.items() if v is not None)
    return "\n".join([f"<{start}>", *children, f"</{tag}>"]) if children else f"<{start}/>"


def tags(**settings: object) -> list[str]:
    return [f"<{tag}>{value}</{tag}>" for tag, value in settings.items()]


def allocations(*children: str, **settings: object) -> str:
    return element("allocations", [*tags(**settings), *children]) + "\n"


def queue(name: str, *children: str, **settings: object) -> str:
    return element("queue", [*tags(**settings), *children], name=name)


def parent(name: str, **settings: object) -> str:
    return element("queue", tags(**settings), name=name, type="parent")


def user(name: str, **settings: object) -> str:
    return element("user", tags(**settings), name=name)


def rule(name: str, *inner: str, create: str | None = None, queue: str | None = None) -> str:
    return element("rule", inner, name=name, create=create, queue=queue)


def placement(*rules: str) -> str:
    return element("queuePlacementPolicy", rules)


def size(memory_mb: int, vcores: int) -> str:
    return f"{memory_mb} mb, {vcores} vcores"


@dataclass
class Tree:
    """A queue whose settings are still being drawn."""

    path: str
    children: list["Tree"]
    settings: dict[str, object] = field(default_factory=dict)

    def walk(self) -> list["Tree"]:
        return [self, *(below for child in self.children for below in child.walk())]

    def leaves(self) -> list["Tree"]:
        return [tree for tree in self.walk() if not tree.children]

    def xml(self) -> str:
        name = self.path.rpartition(".")[2]
        return queue(name, *(child.xml() for child in self.children), **self.settings)


def draw_tree(rng: Random, depth: int, path: str = "root") -> Tree:
    """A tree whose first branch has the given depth; the others may be shallower."""
    if depth == 0:
        return Tree(path, [])
    names = rng.sample("abcdef", rng.randint(2, 5 if (depth, path) == (1, "root") else 3))
    depths = [depth - 1, *(rng.randrange(depth) for _ in names[1:])]
    children = [draw_tree(rng, d, f"{path}.{name}") for name, d in zip(names, depths, strict=True)]
    return Tree(path, children)


def draw_policies(rng: Random, tree: Tree, policy: str) -> None:
    """Give the queue this policy, and its descendants any that YARN allows below it."""
    tree.settings["schedulingPolicy"] = policy
    for child in tree.children:
        allowed = ["drf", "drf", "fair"] if policy == "drf" else ["fair", "fair"]
        draw_policies(rng, child, rng.choice(allowed if child.children else [*allowed, "fifo"]))


# Loading

RESOURCES = {
    "absolute": "4096 mb, 3 vcores",
    "absolute-tight": "4096mb,3vcores",
    "absolute-reversed": "3 vcores, 4096 mb",
    "absolute-upper-case": "3 VCORES, 4096 MB",
    "absolute-no-comma": "4096 mb 3 vcores",
    "absolute-tight-no-comma": "4096mb 3vcores",
    "absolute-padded": "\n\t4096   mb ,   3   vcores\n",
    "absolute-fractions": "4096.9 mb, 3.5 vcores",
    "absolute-bare-point": "4096. mb, 3. vcores",
    "absolute-longer-unit": "4096 mbytes, 3 vcores",
    "absolute-zero": "0 mb, 0 vcores",
    "absolute-above-cluster": "1000000 mb, 1000 vcores",
    "absolute-above-int": "3000000000 mb, 3 vcores",
    "absolute-memory-only": "4096 mb",
    "absolute-vcores-only": "3 vcores",
    "absolute-memory-twice": "4096 mb, 2048 mb",
    "absolute-no-unit": "4096",
    "absolute-gb": "4 gb, 3 vcores",
    "absolute-singular": "4096 mb, 1 vcore",
    "absolute-negative": "-4096 mb, 3 vcores",
    "absolute-three-parts": "4096 mb, 3 vcores, 1 gpu",
    "absolute-trailing-comma": "4096 mb, 3 vcores,",
    "absolute-semicolon": "4096 mb; 3 vcores",
    "percent": "50%",
    "percent-decimal": "33.3%",
    "percent-spaced": "25 %",
    "percent-zero": "0%",
    "percent-over-100": "150%",
    "percent-inexact-in-binary": "57.5%",
    "percent-leading-point": ".5%",
    "percent-negative": "-50%",
    "percent-memory-only": "50% memory",
    "percent-two": "50% cpu, 25% memory",
    "percent-two-reversed": "12.5% MEMORY,75% CPU",
    "percent-two-no-comma": "50% cpu 25% memory",
    "percent-two-no-words": "50%, 25%",
    "percent-two-vcores": "50% vcores, 25% memory",
    "percent-and-absolute": "50% cpu, 4096 mb",
    "keyed": "vcores=3, memory-mb=4096",
    "keyed-spaced": "memory-mb = 4096 , vcores = 3",
    "keyed-memory-only": "memory-mb=4096",
    "keyed-vcores-only": "vcores=3",
    "keyed-duplicate": "vcores=3, memory-mb=4096, vcores=5",
    "keyed-above-int": "vcores=3, memory-mb=3000000000",
    "keyed-trailing-comma": "vcores=3, memory-mb=4096,",
    "keyed-no-comma": "vcores=3 memory-mb=4096",
    "keyed-no-value": "vcores=, memory-mb=4096",
    "keyed-unit": "vcores=3, memory-mb=4Gi",
    "keyed-fraction": "vcores=1.5, memory-mb=4096",
    "keyed-negative": "vcores=-3, memory-mb=4096",
    "keyed-upper-case": "VCORES=3",
    "keyed-memory-alias": "memory=4096",
    "keyed-unknown-type": "vcores=3, memory-mb=4096, yarn.io/gpu=1",
    "keyed-percent": "vcores=50%, memory-mb=25.5%",
    "keyed-percent-spaced": "vcores = 50 %, memory-mb = 25 %",
    "keyed-percent-one": "vcores=50%",
    "keyed-percent-negative": "vcores=-50%",
    "keyed-percent-and-absolute": "vcores=50%, memory-mb=4096",
    "blank": " ",
    "empty": "",
}
# One of each form, for the elements that read a resource as maxResources does.
RESOURCE_FORMS = ["absolute", "percent", "percent-two", "keyed-vcores-only", "absolute-gb"]

INTEGERS = ["3", " 3 ", "0", "-1", "1.5", "3000000000", "many", ""]
SECONDS = ["30", "0", "-1", "1.5", "30s"]
FRACTIONS = ["0.8", "0", "1.5", "-1", "80%"]
POLICIES = ["fair", "fifo", "drf", "DRF", " Fair ", "lottery", ""]
POLICY_PACKAGE = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.policies"
POLICY_CLASSES = ["FairSharePolicy", "FifoPolicy", "DominantResourceFairnessPolicy"]
QUEUE_VALUES = {
    "weight": ["2", "2.5", " 0.1 ", ".5", "1e2", "2f", "+2", "0", "-1", "NaN", "2,5", "heavy", ""],
    "maxRunningApps": INTEGERS,
    "maxAMShare": ["0.1", "-1", "2", "half"],
    "schedulingPolicy": [*POLICIES, *(f"{POLICY_PACKAGE}.{name}" for name in POLICY_CLASSES)],
    "schedulingMode": ["fifo", "drf"],
    "minSharePreemptionTimeout": SECONDS,
    "fairSharePreemptionTimeout": SECONDS,
    "fairSharePreemptionThreshold": FRACTIONS,
    "allowPreemptionFrom": ["true", "TRUE", "false", "yes", ""],
    "aclSubmitReservations": ["alice"],
    "aclListReservations": ["alice"],
    "aclAdministerReservations": ["alice"],
    "minMaps": ["5"],
    "maxRunningJobs": ["1"],
    "minShare": ["2"],
    "Weight": ["2"],
    "maxResource": ["50%"],
    "queueMaxAppsDefault": ["1"],
}
FILE_VALUES = {
    "queueMaxAppsDefault": INTEGERS,
    "userMaxAppsDefault": ["1", "0", "1.5"],
    "queueMaxAMShareDefault": ["0.1", "-1", "half"],
    "defaultQueueSchedulingPolicy": POLICIES,
    "defaultQueueSchedulingMode": ["drf", "fifo"],
    "defaultMinSharePreemptionTimeout": SECONDS,
    "defaultFairSharePreemptionTimeout": SECONDS,
    "fairSharePreemptionTimeout": ["30"],
    "defaultFairSharePreemptionThreshold": FRACTIONS,
    "reservation-planner": ["example.Planner"],
    "reservation-agent": ["example.Agent"],
    "reservation-policy": ["example.Policy"],
    "poolMaxJobsDefault": ["1"],
    "userMaxJobsDefault": ["1"],
    "defaultPoolSchedulingMode": ["fifo"],
    "weight": ["2"],
}


def resource_syntax() -> Table:
    for name, text in RESOURCES.items():
        yield f"maxResources/{name}", Scenario(allocations(queue("a", maxResources=text)))
    for name in [*RESOURCE_FORMS, "keyed", "keyed-memory-only", "keyed-percent-one"]:
        text = RESOURCES[name]
        for tag in ["minResources", "maxChildResources", "maxContainerAllocation"]:
            xml = allocations(queue("a", queue("b"), **{tag: text}))
            yield f"{tag}/{name}", Scenario(xml, [Ask("a.dynamic")])
        xml = allocations(queue("a", queue("b")), queueMaxResourcesDefault=text)
        yield f"queueMaxResourcesDefault/{name}", Scenario(xml, [Ask("a.dynamic")])


def values() -> Table:
    asks = [Ask("b"), Ask("b")]
    for tag, texts in QUEUE_VALUES.items():
        for number, text in enumerate(texts):
            children = queue("a", **{tag: text}), queue("b")
            xml = allocations(queue("root", *children, schedulingPolicy="drf"))
            yield f"queue/{tag}/{number:02}", Scenario(xml, asks)
    for tag, texts in FILE_VALUES.items():
        for number, text in enumerate(texts):
            xml = allocations(queue("a", queue("c")), queue("b"), **{tag: text})
            yield f"file/{tag}/{number:02}", Scenario(xml, asks)


def structures() -> Table:
    a, b = queue("a", weight=2), queue("b")
    legacy = tags(fairSharePreemptionTimeout=10)
    current = tags(defaultFairSharePreemptionTimeout=20)
    bodies = {
        "no-queues": [],
        "explicit-root": [queue("root", a, b, weight=3, maxResources="50%")],
        "childless-root": [queue("root")],
        "root-upper-case": [queue("ROOT", a, b)],
        "root-with-sibling": [queue("root", a), b],
        "root-upper-case-with-sibling": [queue("Root", a), b],
        "root-twice": [queue("root", a), queue("root", b)],
        "root-below-root": [queue("root", queue("root", a))],
        "pool": ['<pool name="a"><weight>2</weight><pool name="b"/><queue name="c"/></pool>'],
        "type-parent": [parent("a"), b],
        "type-parent-upper-case": ['<queue name="a" type="PARENT"/>'],
        "type-leaf-with-children": ['<queue name="a" type="leaf"><queue name="b"/></queue>'],
        "unknown-attribute": ['<queue name="a" weight="2"/>'],
        "name-missing": ["<queue/>"],
        "name-empty": [queue("")],
        "name-blank": [queue(" ")],
        "name-padded": [queue(" a ")],
        "name-no-break-space": [queue("\u00a0a")],
        "name-dotted": [queue("a.b")],
        "name-inner-space": [queue("a b")],
        "name-punctuation": [queue("a-b_c"), queue("42"), queue("r&amp;d")],
        "name-non-ascii": [queue("équipe")],
        "names-differ-in-case": [a, queue("A", weight=3)],
        "same-leaf-name": [queue("a", queue("x")), queue("b", queue("x", weight=2))],
        "declared-twice": [queue("a", weight=2, maxRunningApps=4), queue("a", weight=3)],
        "declared-leaf-then-parent": [a, queue("a", b)],
        "declared-parent-then-leaf": [queue("a", b), a],
        "setting-twice": [queue("a", *tags(weight=3), weight=2)],
        "default-twice": [*tags(queueMaxAppsDefault=1), a, *tags(queueMaxAppsDefault=2)],
        "default-declared": [queue("default", weight=2), b],
        "default-with-children": [queue("default", a), b],
        "default-as-parent": [parent("default"), b],
        "min-above-max": [queue("a", minResources=size(8192, 2), maxResources=size(4096, 4))],
        "min-above-cluster": [queue("a", minResources=size(900000, 900)), b],
        "min-above-parent-max": [
            queue("a", queue("b", minResources=size(8192, 8)), maxResources=size(4096, 4))
        ],
        "percent-of-cluster": [queue("a", queue("b", maxResources="50%"), maxResources="50%")],
        "drf-below-fair": [queue("a", schedulingPolicy="drf"), b],
        "drf-parent-below-fair": [queue("a", b, schedulingPolicy="drf"), queue("c")],
        "drf-not-inherited": [queue("root", queue("a", b), schedulingPolicy="drf")],
        "fair-root-with-drf-default": [
            *tags(defaultQueueSchedulingPolicy="drf"),
            queue("root", a, queue("b", schedulingPolicy="fair"), schedulingPolicy="fair"),
        ],
        "fifo-parent": [queue("a", b, schedulingPolicy="fifo"), queue("c")],
        "fifo-root": [queue("root", a, schedulingPolicy="fifo")],
        "legacy-timeout-first": [*legacy, *current, a],
        "legacy-timeout-last": [*current, *legacy, a],
        "root-timeout-over-default": [*current, queue("root", a, fairSharePreemptionTimeout=5)],
        "preemption-allowed-below-denied": [
            queue("a", queue("b", allowPreemptionFrom="true"), allowPreemptionFrom="false")
        ],
        "reservation": [queue("a", "<reservation/>"), b],
        "reservation-with-children": [queue("a", "<reservation/>", b)],
        "reservation-with-type": ['<queue name="a" type="parent"><reservation/></queue>'],
        "user-without-name": ["<user><maxRunningApps>1</maxRunningApps></user>", a],
        "user-bad-limit": [user("alice", maxRunningApps="one"), a],
        "user-unknown-child": [user("alice", maxRunningJobs=0), a],
        "placement-inside-queue": [queue("a", placement(rule("reject")))],
        "unknown-wrapper": [element("queues", [a]), b],
        "stray-text": ["stray", queue("a", "more", weight=2)],
        "comment-in-value": [queue("a", weight="<!-- was 1 -->2<!-- or -->5")],
        "cdata": [queue("a", weight="<![CDATA[2]]>")],
        "element-in-value": [queue("a", weight="<value>2</value>")],
        "element-after-value": [queue("a", weight="2<note/>5")],
        "variable": [queue("a", weight="${weight}")],
        "include": ['<xi:include xmlns:xi="http://www.w3.org/2001/XInclude" href="more.xml"/>', a],
    }
    for name, body in bodies.items():
        yield f"structure/{name}", Scenario(allocations(*body), [Ask("a")])


def documents() -> Table:
    plain = allocations(queue("a", weight=2))
    declaration = '<?xml version="1.0" encoding="UTF-8"?>\n'
    texts = {
        "declaration": declaration + plain,
        "byte-order-mark": f"\ufeff{declaration}{plain}",
        "crlf": plain.replace("\n", "\r\n"),
        "one-line": plain.replace("\n", ""),
        "leading-comment": f"<!-- queues -->\n{plain}",
        "blank-before-declaration": f"\n{declaration}{plain}",
        "doctype": f"<!DOCTYPE allocations>\n{plain}",
        "namespace": plain.replace("<allocations>", '<allocations xmlns="urn:example">'),
        "wrong-root": plain.replace("allocations", "configuration"),
        "root-element-upper-case": plain.replace("allocations", "Allocations"),
        "unclosed": plain.replace("</queue>", ""),
        "two-roots": plain + plain,
        "empty": "",
    }
    for name, text in texts.items():
        yield f"document/{name}", Scenario(text)


def inheritance(rng: Random) -> Scenario:
    """Every setting, scattered over a tree and the file's defaults, with dynamic queues below."""
    resources = [size(8192, 4), size(20480, 30), "40%", "30% cpu, 60% memory", "vcores=12"]
    seconds, fractions = [0, 5, 60, 600], [0.25, 0.6, 1]
    per_queue: dict[str, Sequence[object]] = {
        "weight": [0.5, 2, 3],
        "minResources": [size(2048, 2), "memory-mb=4096"],
        "maxResources": resources,
        "maxChildResources": resources,
        "maxContainerAllocation": [size(2048, 2), size(4096, 1), size(65536, 64)],
        "maxRunningApps": [1, 5, 20],
        "minSharePreemptionTimeout": seconds,
        "fairSharePreemptionTimeout": seconds,
        "fairSharePreemptionThreshold": fractions,
        "allowPreemptionFrom": ["true", "false"],
        "aclSubmitApps": ["alice", " ops", "*"],
        "aclAdministerApps": ["bob eng", " "],
    }
    per_file: dict[str, Sequence[object]] = {
        "queueMaxAppsDefault": [3, 50],
        "queueMaxResourcesDefault": resources,
        "defaultQueueSchedulingPolicy": ["fair", "drf"],
        "defaultMinSharePreemptionTimeout": seconds,
        "defaultFairSharePreemptionTimeout": seconds,
        "defaultFairSharePreemptionThreshold": fractions,
    }

    def some(options: dict[str, Sequence[object]], chance: float) -> dict[str, object]:
        return {tag: rng.choice(texts) for tag, texts in options.items() if rng.random() < chance}

    root = draw_tree(rng, rng.randint(2, 3))
    for tree in root.walk():
        tree.settings = some(per_queue, 0.25)
    asks = [Ask(f"{tree.path}.dynamic") for tree in root.walk() if tree.children]
    return Scenario(allocations(root.xml(), **some(per_file, 0.5)), asks)


# Placement

# Named after users and groups, some as leaves and some as parents, so that each rule has both
# hits and misses.
DECLARED = (
    queue("eng", queue("alice"), queue("batch"), queue("ops")),
    queue("ops"),
    parent("data"),
    queue("bob"),
    parent("users"),
)
REQUESTS = [
    *(None, "default", "root.default", "ops", "root.eng.batch", "eng", "root", "new", "eng.new"),
    *("fresh.deep.leaf", "ops.below", "users", "OPS", "root.BOB", "rooted"),
]
MALFORMED_REQUESTS = ["", " ", ".ops", "ops.", "eng..batch", " ops", "eng. batch", "a b"]
PROBES = (
    *(Ask(None, user=name) for name in USERS),
    *(Ask(request, user="bob") for request in REQUESTS[1:]),
)
USER_RULES = ["user", "primaryGroup", "secondaryGroupExistingQueue"]
RULES = ["specified", *USER_RULES, "default"]


def placed(*rules: str) -> Scenario:
    return Scenario(allocations(*DECLARED, placement(*rules)), PROBES)


def single_rules() -> Table:
    yield "implicit/declared", Scenario(allocations(*DECLARED), PROBES)
    yield "implicit/no-queues", Scenario(allocations(), PROBES)
    malformed = [Ask(request) for request in MALFORMED_REQUESTS]
    yield "implicit/malformed-requests", Scenario(allocations(*DECLARED), malformed)
    for name in [*RULES, "reject"]:
        for create in ["true", "false"]:
            first = rule(name, create=create)
            yield f"rule/{name}/create-{create}/alone", placed(first)
            yield f"rule/{name}/create-{create}/then-reject", placed(first, rule("reject"))


def nested_rules() -> Table:
    """Each is recorded alone and with a rule after it, since YARN loads only one of the two."""
    for outer in ["nestedUserQueue", *USER_RULES]:
        flags = [("true", "true"), ("true", "false")]
        if outer == "nestedUserQueue":
            flags += [("false", "true"), ("false", "false")]
        for inner in RULES:
            for create, create_inner in flags:
                target = "users" if inner == "default" else None
                first = rule(outer, rule(inner, create=create_inner, queue=target), create=create)
                name = f"nested/{outer}-{create}/{inner}-{create_inner}"
                yield f"{name}/alone", placed(first)
                yield f"{name}/then-default", placed(first, rule("default"))


def odd_policies() -> Table:
    group, default, reject = rule("primaryGroup"), rule("default"), rule("reject")
    policies = {
        "empty": [],
        "only-spaces": [" "],
        "unknown-rule": [rule("lottery"), default],
        "rule-upper-case": [rule("User")],
        "rule-without-name": ["<rule/>", default],
        "other-element": ['<step name="user"/>'],
        "rule-twice": [rule("specified", create="false"), rule("specified"), default],
        "create-empty": [rule("specified", create=""), reject],
        "create-upper-case": [rule("specified", create="TRUE"), reject],
        "create-yes": [rule("specified", create="yes"), reject],
        "default-leaf": [rule("default", queue="ops")],
        "default-full-name": [rule("default", queue="root.eng.batch")],
        "default-parent": [rule("default", queue="eng")],
        "default-undeclared": [rule("default", queue="misc.other")],
        "default-undeclared-no-create": [rule("default", queue="misc", create="false"), reject],
        "default-declared-no-create": [rule("default", queue="ops", create="false"), reject],
        "default-illegal-name": [rule("default", queue=" ops")],
        "default-outer-dot": [rule("default", queue="ops.")],
        "nested-without-inner": [rule("nestedUserQueue")],
        "nested-two-inner": [rule("nestedUserQueue", group, rule("default", queue="users"))],
        "nested-plain-default": [rule("nestedUserQueue", default)],
        "nested-reject": [rule("nestedUserQueue", reject)],
        "nested-nested": [rule("nestedUserQueue", rule("nestedUserQueue", group))],
        "nested-three-deep": [rule("user", rule("primaryGroup", rule("default", queue="users")))],
        "specified-with-inner": [rule("specified", group), default],
        "default-with-inner": [rule("default", group)],
        "reject-with-inner": [rule("reject", group)],
    }
    for name, rules in policies.items():
        yield f"policy/{name}", placed(*rules)
    yield "policy/twice", Scenario(allocations(placement(reject), placement(default)), PROBES)


ACLS = {
    "everyone": "*",
    "everyone-padded": " * ",
    "nobody": " ",
    "empty": "",
    "users": "alice,bob",
    "groups": " ops,data",
    "both": "bob sales",
    "space-after-comma": "alice, bob",
    "spaced-groups": "erin ops, data",
    "any-group": "alice *",
    "any-user": "* ops",
    "star-in-list": "alice,*",
    "upper-case": "ALICE OPS",
    "dotted": "dave.lee",
    "on-its-own-line": "\n    alice\n  ",
    "tab": "alice\tops",
    "extra-commas": "alice,,bob,",
}


def acl_syntax() -> Table:
    asks = [Ask("a", user=name) for name in USERS]
    for name, text in ACLS.items():
        root = queue(
            "root", queue("a", aclSubmitApps=text), aclSubmitApps=" ", aclAdministerApps=" "
        )
        yield f"acl/{name}", Scenario(allocations(root), asks)
    closed = queue("a", aclSubmitApps="bob", aclAdministerApps="bob")
    yield "acl/root-open", Scenario(allocations(closed), asks)
    for tag in ["aclSubmitApps", "aclAdministerApps"]:
        xml = allocations(queue("root", closed, **{tag: " "}))
        yield f"acl/root-closes-only-{tag}", Scenario(xml, asks)


def rule_chain(rng: Random) -> Scenario:
    """Rules that may pass, then one that decides."""
    may_pass = [
        rule("specified"),
        rule("secondaryGroupExistingQueue"),
        *(rule(name, create="false") for name in RULES),
        rule("nestedUserQueue", rule("primaryGroup", create="false")),
        rule("nestedUserQueue", rule("secondaryGroupExistingQueue")),
        rule("nestedUserQueue", rule("specified", create="false")),
    ]
    decides = [
        *(rule(name) for name in ["user", "primaryGroup", "default", "reject"]),
        rule("default", queue="eng.batch"),
        rule("nestedUserQueue", rule("primaryGroup")),
        rule("nestedUserQueue", rule("default", queue="users")),
    ]
    rules = [*rng.sample(may_pass, rng.randint(1, 3)), rng.choice(decides)]
    declared = [xml for xml in (*DECLARED, queue("default")) if rng.random() < 0.8]
    requests = [*REQUESTS, *[None] * 8]
    asks = [Ask(rng.choice(requests), user=rng.choice(USERS)) for _ in range(12)]
    return Scenario(allocations(*declared, placement(*rules)), asks)


def acl_tree(rng: Random) -> Scenario:
    texts = ["alice", "bob,carol", " ops", " data,sales", "erin eng", " ", "*"]
    root = draw_tree(rng, 2)
    root.settings = {"aclSubmitApps": " ", "aclAdministerApps": rng.choice([" ", " ", "bob"])}
    for tree in root.walk()[1:]:
        for tag, chance in [("aclSubmitApps", 0.7), ("aclAdministerApps", 0.3)]:
            if rng.random() < chance:
                tree.settings[tag] = rng.choice(texts)
    targets = [f"{tree.path}.new" if tree.children else tree.path for tree in root.walk()]
    asks = [Ask(rng.choice(targets), user=rng.choice(USERS)) for _ in range(14)]
    return Scenario(allocations(root.xml()), asks)


# Limits and sharing

WEIGHTS = [0.5, 1, 1, 1.5, 2, 3, 4, 10]


@dataclass
class Workload:
    """A cluster that holds `slots` containers of one size with no fragments, and a queue tree."""

    rng: Random
    root: Tree
    nodes: list[Nodes]
    slots: int
    memory_mb: int
    vcores: int

    def ask(self, path: str, count: int, user: str = "alice") -> Ask:
        return Ask(path, count, user, self.memory_mb, self.vcores)

    def part(self, low: float, high: float) -> int:
        """A number of containers between two fractions of the cluster."""
        return max(1, int(self.slots * self.rng.uniform(low, high)))

    def room(self, low: float, high: float) -> str:
        count = self.part(low, high)
        return size(count * self.memory_mb, count * self.vcores)

    def percent(self) -> str:
        first, second = self.rng.randint(5, 60), self.rng.randint(5, 60)
        return self.rng.choice(
            [
                f"{first}%",
                f"{first}.5%",
                f"{first}% cpu, {second}% memory",
                f"memory-mb={first}%, vcores={second}%",
            ]
        )

    def some_queues(self) -> list[Tree]:
        """From one to about half of the queues below root."""
        queues = self.root.walk()[1:]
        return self.rng.sample(queues, self.rng.randint(1, (len(queues) + 1) // 2))

    def ample(self) -> list[Ask]:
        """An app in each leaf that could fill the cluster alone."""
        return [self.ask(leaf.path, self.slots) for leaf in self.root.leaves()]

    def crowd(self) -> list[Ask]:
        """Many apps of several users."""
        rng, leaves = self.rng, self.root.leaves()
        return [
            self.ask(rng.choice(leaves).path, self.part(0.05, 0.6), rng.choice(USERS[:3]))
            for _ in range(rng.randint(8, 16))
        ]

    def scenario(self, asks: list[Ask], *extra: str, **defaults: object) -> Scenario:
        self.rng.shuffle(asks)
        return Scenario(allocations(self.root.xml(), *extra, **defaults), asks, self.nodes)


def draw_workload(rng: Random, depths: Sequence[int] = (1, 2), policy: str = "") -> Workload:
    root = draw_tree(rng, rng.choice(depths))
    draw_policies(rng, root, policy or rng.choice(["fair", "drf"]))
    for tree in root.walk()[1:]:
        if rng.random() < 0.75:
            tree.settings["weight"] = rng.choice(WEIGHTS)
    memory_mb, vcores = rng.choice(
        [(1024, 1), (1024, 1), (2048, 1), (4096, 2), (512, 1), (1000, 3)]
    )
    # Some clusters have one resource to spare, so that the other one is dominant.
    spare_memory, spare_vcores = rng.choice([(1, 1), (1, 1), (1, 1), (1, 2), (2, 1)])
    per_node = rng.sample([4, 8, 10, 16], rng.choice([1, 1, 2]))
    wanted = rng.randint(80, 400) // len(per_node)
    nodes = [
        Nodes(
            memory_mb=slots * memory_mb * spare_memory,
            vcores=slots * vcores * spare_vcores,
            count=wanted // slots,
        )
        for slots in per_node
    ]
    total = sum(wanted // slots * slots for slots in per_node)
    return Workload(rng, root, nodes, total, memory_mb, vcores)


def particular_limits() -> Table:
    both = [Ask("a", 80), Ask("b", 80)]
    limited = {
        "zero-max": queue("a", maxResources=size(0, 0)),
        "zero-vcores": queue("a", maxResources=size(8192, 0)),
        "max-in-memory-only": queue("a", maxResources="memory-mb=8192"),
        "max-below-container": queue("a", maxResources=size(512, 1)),
        "max-between-containers": queue("a", maxResources=size(10000, 50)),
        "vcores-bind-under-fair": queue("a", maxResources=size(40960, 5)),
        "min-above-max": queue("a", minResources=size(20480, 20), maxResources=size(4096, 4)),
        "no-running-apps": queue("a", maxRunningApps=0),
        "negative-running-apps": queue("a", maxRunningApps=-1),
    }
    for name, xml in limited.items():
        yield f"particular/{name}", Scenario(allocations(xml, queue("b")), both)
    files = {
        "root-max": allocations(queue("root", queue("a"), queue("b"), maxResources="50%")),
        "default-max-caps-root": allocations(queueMaxResourcesDefault=size(20480, 20)),
        "default-apps-cap-root": allocations(queueMaxAppsDefault=1),
        "user-with-no-apps": allocations(user("alice", maxRunningApps=0)),
    }
    for name, xml in files.items():
        yield f"particular/{name}", Scenario(xml, both)
    oversized = [Ask("a", memory_mb=16385), Ask("a", vcores=17), Ask("a", memory_mb=16384)]
    yield "particular/larger-than-any-node", Scenario(allocations(queue("a")), oversized)


def max_absolute(rng: Random) -> Scenario:
    work = draw_workload(rng)
    for tree in work.some_queues():
        memory_bound = size(work.part(0.05, 0.4) * work.memory_mb, 10000)
        vcores_only = f"vcores={work.part(0.05, 0.4) * work.vcores}"
        both = work.room(0.05, 0.4)
        tree.settings["maxResources"] = rng.choice([both, both, memory_bound, vcores_only])
    return work.scenario(work.ample())


def max_percent(rng: Random) -> Scenario:
    work = draw_workload(rng)
    for tree in work.some_queues():
        tree.settings["maxResources"] = work.percent()
    return work.scenario(work.ample())


def child_max(rng: Random) -> Scenario:
    work = draw_workload(rng)
    asks = work.ample()[:2]
    for tree in work.root.walk():
        if tree.children:
            tree.settings["maxChildResources"] = rng.choice([work.room(0.02, 0.15), work.percent()])
            for name in rng.sample(["x", "y", "z.one", "z.two"], rng.randint(1, 3)):
                asks.append(work.ask(f"{tree.path}.{name}", work.slots))
    return work.scenario(asks)


def queue_apps(rng: Random) -> Scenario:
    work = draw_workload(rng)
    for tree in work.some_queues():
        tree.settings["maxRunningApps"] = rng.randint(1, 3)
    defaults = {"queueMaxAppsDefault": rng.randint(3, 8)} if rng.random() < 0.3 else {}
    return work.scenario(work.crowd(), **defaults)


def user_apps(rng: Random) -> Scenario:
    work = draw_workload(rng)
    if rng.random() < 0.5:
        work.some_queues()[0].settings["maxRunningApps"] = rng.randint(1, 3)
    names = rng.sample(USERS[:3], rng.randint(1, 2))
    users = [user(name, maxRunningApps=rng.randint(1, 4)) for name in names]
    defaults = {"userMaxAppsDefault": rng.randint(1, 3)} if rng.random() < 0.5 else {}
    return work.scenario(work.crowd(), *users, **defaults)


def max_allocation(rng: Random) -> Scenario:
    """Asks on both sides of the limit, in a cluster with room for all of them."""
    root = draw_tree(rng, 2)
    for tree in root.walk():
        if rng.random() < 0.5:
            limit = size(rng.choice([2048, 4096]), rng.choice([2, 4]))
            tree.settings["maxContainerAllocation"] = limit
    asks = [
        Ask(leaf.path, 2, memory_mb=rng.choice([2048, 2049, 4096]), vcores=rng.choice([1, 2, 3]))
        for leaf in root.leaves() * 2
    ]
    return Scenario(allocations(root.xml()), asks, [Nodes(memory_mb=16384, vcores=16, count=20)])


def particular_sharing() -> Table:
    def drf(*queues: str) -> str:
        return allocations(*queues, defaultQueueSchedulingPolicy="drf")

    one_node = [Nodes(memory_mb=184320, vcores=90, count=1)]
    shapes = [Ask("a", 90, memory_mb=4096), Ask("b", 90, vcores=3)]
    yield "particular/two-dominant-resources", Scenario(drf(), shapes, one_node)
    yield "particular/fair-ignores-vcores", Scenario(allocations(), shapes, one_node)
    cpu, memory = {"memory_mb": 0, "vcores": 1}, {"memory_mb": 2048, "vcores": 0}
    asks = [
        Ask(path, 90, "alice", **shape)
        for path, shape in [("a", cpu), ("b.cpu", cpu), ("b.memory", memory)]
    ]
    yield "particular/sibling-with-other-resource", Scenario(drf(), asks, one_node)
    asks = [*asks, Ask("c", 90, "alice", **cpu), Ask("d", 90, "alice", **memory)]
    yield "particular/saturated-resource", Scenario(drf(), asks, one_node)

    three = [Ask(name, 80) for name in "abc"]
    big = size(61440, 60)
    queues = {
        "shares-round-up": [queue("a"), queue("b"), queue("c")],
        "all-weights-zero": [queue(name, weight=0) for name in "abc"],
        "negative-weight": [queue("a", weight=-1), queue("b", weight=0), queue("c")],
        "extreme-weights": [queue("a", weight=0.001), queue("b", weight=1000), queue("c")],
        "minimums-exceed-cluster": [queue("a", minResources=big), queue("b", minResources=big)],
        "zero-weight-with-minimum": [queue("a", weight=0, minResources=size(10240, 10))],
        "minimum-in-memory-only": [queue("a", minResources="memory-mb=61440")],
        "minimum-in-vcores-only": [queue("a", minResources="vcores=60")],
    }
    for name, declared in queues.items():
        yield f"particular/{name}-fair", Scenario(allocations(*declared), three)
        yield f"particular/{name}-drf", Scenario(drf(*declared), three)


def flat(rng: Random) -> Scenario:
    work = draw_workload(rng, [1])
    return work.scenario(work.ample())


def nested(rng: Random) -> Scenario:
    work = draw_workload(rng, [2, 2, 3])
    return work.scenario(work.ample())


def idle(rng: Random) -> Scenario:
    work = draw_workload(rng, [1, 2, 3])
    work.some_queues()[0].settings["minResources"] = work.room(0.1, 0.4)
    asks = work.ample()
    return work.scenario(rng.sample(asks, rng.randint(1, len(asks) - 1)))


def small_demand(rng: Random) -> Scenario:
    work = draw_workload(rng)
    asks = [
        work.ask(leaf.path, rng.choice([0, *[work.part(0.01, 0.2)] * 3, *[work.slots] * 2]))
        for leaf in work.root.leaves()
    ]
    return work.scenario(asks)


def minimums(rng: Random) -> Scenario:
    work = draw_workload(rng)
    for tree in work.some_queues():
        tree.settings["minResources"] = work.room(0.1, 0.55)
    asks = [
        work.ask(leaf.path, work.slots if rng.random() < 0.8 else work.part(0.02, 0.2))
        for leaf in work.root.leaves()
    ]
    return work.scenario(asks)


def zero_weights(rng: Random) -> Scenario:
    work = draw_workload(rng)
    for tree in work.some_queues():
        tree.settings["weight"] = 0
        if rng.random() < 0.4:
            tree.settings["minResources"] = work.room(0.05, 0.2)
    leaves = work.root.leaves()
    modest = [
        work.ask(leaf.path, work.slots if leaf.settings.get("weight") == 0 else work.part(0, 0.2))
        for leaf in leaves
    ]
    return work.scenario(rng.choice([work.ample(), modest]))


def many_apps(rng: Random) -> Scenario:
    work = draw_workload(rng)
    return work.scenario(work.crowd())


def combined(rng: Random) -> Scenario:
    work = draw_workload(rng, [2, 3])
    for tree in work.some_queues():
        tree.settings["minResources"] = work.room(0.02, 0.15)
    for tree in work.some_queues():
        tree.settings["maxResources"] = work.room(0.15, 0.6)
    work.some_queues()[0].settings["maxRunningApps"] = rng.randint(1, 3)
    return work.scenario(work.crowd())


def mixed_shapes(rng: Random) -> Scenario:
    """CPU-heavy and memory-heavy containers, where holdings also depend on fragmentation."""
    root = draw_workload(rng, policy=rng.choice(["drf", "drf", "drf", "fair"])).root
    shapes = [(1024, 3), (1024, 2), (8192, 1), (6144, 1), (2048, 1)]
    asks = [
        Ask(leaf.path, 400, "alice", *rng.choice(shapes))
        for leaf in root.leaves()
        for _ in range(rng.randint(1, 2))
    ]
    rng.shuffle(asks)
    nodes = [Nodes(memory_mb=131072, vcores=64, count=rng.randint(3, 6))]
    return Scenario(allocations(root.xml()), asks, nodes)


# Family, kind, number of cases, and how to draw one.
DRAWS: list[tuple[str, str, int, Callable[[Random], Scenario]]] = [
    ("loading", "inheritance", 30, inheritance),
    ("placement", "rule-chain", 40, rule_chain),
    ("placement", "acl-tree", 20, acl_tree),
    ("limits", "max-absolute", 20, max_absolute),
    ("limits", "max-percent", 20, max_percent),
    ("limits", "child-max", 15, child_max),
    ("limits", "queue-apps", 15, queue_apps),
    ("limits", "user-apps", 15, user_apps),
    ("limits", "max-allocation", 12, max_allocation),
    ("sharing", "flat", 25, flat),
    ("sharing", "nested", 35, nested),
    ("sharing", "idle", 20, idle),
    ("sharing", "small-demand", 25, small_demand),
    ("sharing", "minimums", 30, minimums),
    ("sharing", "zero-weights", 20, zero_weights),
    ("sharing", "many-apps", 20, many_apps),
    ("sharing", "combined", 20, combined),
    ("sharing", "mixed-shapes", 35, mixed_shapes),
]
