"""Placement by trying everything, on clusters small enough for that.

It reads the structured form of constraints by itself, and keeps no index: every question is
answered from the plain list of what runs.
"""

from dataclasses import dataclass, field
from itertools import combinations, permutations


@dataclass
class Running:
    request: dict
    node: dict
    resources: dict
    gpus: tuple = ()
    guaranteed: bool = True
    id: str = field(default="", compare=False)


def label(node, name):
    return {"node": node["name"], "rack": node["rack"], **node["labels"]}.get(name)


def leaves(rule):
    if "tag" in rule:
        yield rule
    for part in rule.get("all", []) + rule.get("any", []):
        yield from leaves(part)
    for choice in rule.get("fallback", []):
        yield from leaves(choice.get("constraint", {}))


def counts(leaf, owner, other):
    """Whether the owner's leaf counts allocations of the other request."""
    return leaf["tag"] in other.get("tags", []) and {
        "self": owner["app"] == other["app"],
        "not-self": owner["app"] != other["app"],
        "all": True,
        "app-id": other["app"] == leaf.get("of"),
        "app-tag": leaf.get("of") in other.get("app_tags", []),
    }.get(leaf["namespace"])


def near(leaf, owner, node, running):
    scope = leaf["scope"]
    return sum(
        1
        for each in running
        if counts(leaf, owner, each.request) and label(each.node, scope) == label(node, scope)
    )


def holds(rule, node, waited, judge):
    if "tag" in rule:
        return label(node, rule["scope"]) is not None and judge(rule)
    if "label" in rule:
        return (label(node, rule["label"]) in rule["values"]) != rule["negate"]
    if "fallback" in rule:
        opened = (choice for choice in rule["fallback"] if choice["after"] <= waited)
        return any(holds(choice.get("constraint", {}), node, waited, judge) for choice in opened)
    if "any" in rule:
        return any(holds(part, node, waited, judge) for part in rule["any"])
    return all(holds(part, node, waited, judge) for part in rule.get("all", []))


def allows(request, node, waited, running):
    def judge(leaf):
        found = near(leaf, request, node, running)
        first = counts(leaf, request, request) and not any(
            counts(leaf, request, each.request) for each in running
        )
        return (found >= leaf.get("min", 0) or first) and found <= leaf.get("max", found)

    lists = {"nodes": "node", "racks": "rack", "gpu_models": "gpu_model"}
    listed = all(label(node, name) in request[key] for key, name in lists.items() if key in request)
    return listed and holds(request.get("constraint", {}), node, waited, judge)


def offended(newcomer, running, *, by_any_leaf=False):
    """The running allocations whose maximums held without the newcomer, and fail with it."""
    found = []
    for each in running:
        others, rule = [o for o in running if o is not each], each.request.get("constraint", {})

        def within(leaf, among, each=each):
            return near(leaf, each.request, each.node, among) <= leaf.get("max", len(among))

        def kept(rule, among, each=each):
            return holds(rule, each.node, float("inf"), lambda part: within(part, among))

        joined = [*others, newcomer]
        if by_any_leaf:
            broken = any(
                near(leaf, each.request, each.node, [newcomer]) and not within(leaf, joined)
                for leaf in leaves(rule)
            )
        else:
            broken = kept(rule, others) and not kept(rule, joined)
        if broken:
            found.append(each)
    return found


def has_room(newcomer, running):
    here = [newcomer, *(each for each in running if each.node is newcomer.node)]
    cpus = sum(each.resources.get("cpu", 0) for each in here)
    devices = [
        sum(min(1, each.resources["gpu"]) for each in here if index in each.gpus)
        for index in newcomer.gpus
    ]
    return cpus <= newcomer.node["resources"]["cpu"] and all(used <= 1 for used in devices)


def making_way(each, request):
    """Opportunistic work gives up its room, unless the request wants to be near it."""
    wishes = (leaf for leaf in leaves(request.get("constraint", {})) if leaf.get("min"))
    if each.guaranteed or any(counts(leaf, request, each.request) for leaf in wishes):
        return each
    return Running(each.request, each.node, {})


def places(request, resources, nodes, waited, running):
    """Every way to add one allocation that is beyond doubt."""
    for node in nodes:
        if allows(request, node, waited, running):
            devices = range(node["resources"].get("gpu", 0))
            for gpus in combinations(devices, int(-(-resources.get("gpu", 0) // 1))):
                newcomer = Running(request, node, resources, gpus)
                if has_room(newcomer, running) and not offended(
                    newcomer, running, by_any_leaf=True
                ):
                    yield newcomer


def least(request):
    """The sizes that must start together."""
    gang = request.get("gang")
    if gang is None:
        return [request["resources"]]
    sizes = [part["resources"] for part in gang.get("members", []) for _ in range(part["count"])]
    return sizes + [request["resources"]] * (gang.get("min", request["count"]) - len(sizes))


def can_start(request, sizes, nodes, waited, running):
    def search(sizes, nodes, running):
        return not sizes or any(
            search(sizes[1:], nodes, [*running, newcomer])
            for newcomer in places(request, sizes[0], nodes, waited, running)
        )

    groups = [nodes]
    if within := request.get("gang", {}).get("within"):
        values = {label(node, within) for node in nodes} - {None}
        groups = [[node for node in nodes if label(node, within) == value] for value in values]
    orders = {repr(order): order for order in permutations(sizes)}.values()
    return any(search(order, group, running) for group in groups for order in orders)
