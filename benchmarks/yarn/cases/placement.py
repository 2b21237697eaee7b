"""Placement rules and ACLs."""

from random import Random

from cases.allocation_file import allocations, draw_tree, parent, placement, queue, rule
from cases.scenario import USERS, Ask, Scenario, Table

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
