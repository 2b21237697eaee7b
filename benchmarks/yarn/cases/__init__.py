"""Cases for the YARN oracle: tables of particular files, then seeded random ones."""

from collections.abc import Callable
from random import Random

from cases.limits import (
    child_max,
    max_absolute,
    max_allocation,
    max_percent,
    particular_limits,
    queue_apps,
    user_apps,
)
from cases.loading import documents, inheritance, resource_syntax, structures, values
from cases.placement import (
    acl_syntax,
    acl_tree,
    nested_rules,
    odd_policies,
    rule_chain,
    single_rules,
)
from cases.scenario import GROUPS, App, Case, Scenario
from cases.sharing import (
    combined,
    flat,
    idle,
    many_apps,
    minimums,
    mixed_shapes,
    nested,
    particular_sharing,
    small_demand,
    zero_weights,
)

SEED = 1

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
