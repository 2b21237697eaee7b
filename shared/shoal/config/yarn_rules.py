"""YARN's `<queuePlacementPolicy>`, as Shoal's placement rules."""

from functools import partial

from shoal.config import yarn_values
from shoal.config.document import Items, Place, Remark, Section
from shoal.config.xml_file import Element
from shoal.validation import nearest

_NESTED = "nestedUserQueue"
_RULES = {
    "specified": "specified",
    "user": "user",
    "primaryGroup": "primary_group",
    "secondaryGroupExistingQueue": "secondary_group",
    _NESTED: "user",
    "default": "default",
    "reject": "reject",
}

DEFAULT_RULES = ({"rule": "specified"}, {"rule": "user"}, {"rule": "default"})
"""YARN's two, and a third for what YARN never sees: a request without a user."""


def read_rules(policy: Element, remarks: list[Remark]) -> Items:
    """The rules, refused wherever YARN refuses them."""
    rules = Items()
    for element in policy.children:
        if rules and _always_decides(rules[-1]):
            raise element.place.error(
                f"this rule can never be reached: the one on line "
                f"{rules.places[len(rules) - 1].line} always decides. "
                'Remove this one, or give that one create="false"'
            )
        rules.add(_rule(element, remarks), element.place)
    if not rules:
        raise policy.place.error("<queuePlacementPolicy> has no <rule>: add one, or remove it")
    if not _always_decides(rules[-1]):
        raise policy.children[-1].place.error(
            'the last rule may not decide: follow it with <rule name="default"/> '
            'or <rule name="reject"/>'
        )
    return rules


def _always_decides(rule: Section) -> bool:
    if rule["rule"] in ("specified", "secondary_group", "reject"):
        return bool(rule["rule"] == "reject")
    return rule.get("create", True) and ("parent" not in rule or _always_decides(rule["parent"]))


def _rule(element: Element, remarks: list[Remark]) -> Section:
    place, attributes = element.place, element.attributes
    if not (name := attributes.get("name", "").strip()):
        raise place.error(f"<{element.tag[:60]}> needs a name, such as specified or default")
    if name not in _RULES:
        raise place.error(f"unknown rule {name[:60]!r}; did you mean {nearest(name, _RULES)!r}?")
    if element.tag != "rule":
        remarks.append((place, f"<{element.tag[:60]}> is read as <rule>"))
    remarks += element.unknown_attributes("name", "create", "queue")

    rule = Section()
    rule.put("rule", _RULES[name], place)
    if create := attributes.get("create", "").strip():
        warn = partial(_about_create, place, remarks)
        rule.put("create", yarn_values.boolean(create, warn), place)
    if queue := attributes.get("queue"):
        if name != "default":
            remarks.append((place, "queue is ignored: only the rule default takes one"))
        elif not all(level.strip() for level in queue.split(".")):
            remarks.append((place, f"{queue[:60]!r} is no queue name, so root.default is used"))
        else:
            rule.put("queue", queue, place)

    if element.children:
        *ignored, inner = element.children
        remarks += [(e.place, "this rule is ignored: the last inner one counts") for e in ignored]
        if inner.attributes.get("name") == _NESTED:
            raise inner.place.error(f"{_NESTED} cannot be inside another rule")
        rule.put("parent", _rule(inner, remarks), inner.place)
    elif name == _NESTED:
        raise place.error(f"{_NESTED} needs a <rule> inside it, which yields the parent queue")
    return rule


def _about_create(place: Place, remarks: list[Remark], message: str) -> None:
    remarks.append((place, f"create {message}"))
