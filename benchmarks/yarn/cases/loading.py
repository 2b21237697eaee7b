"""Files that YARN loads or refuses, and the settings that it reads from them."""

from collections.abc import Sequence
from random import Random

from cases.allocation_file import (
    allocations,
    draw_tree,
    element,
    parent,
    placement,
    queue,
    rule,
    size,
    tags,
    user,
)
from cases.scenario import Ask, Scenario, Table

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
