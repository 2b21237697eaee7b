"""YARN's `<queuePlacementPolicy>`, as Shoal's placement rules."""

from collections.abc import Sequence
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


def read_rules(policy: Element, remarks: list[Remark]) -> Sequence[object]:
    """The rules, refused where YARN finds their order or their nesting wrong."""
    if not (elements := _rules_in(policy, remarks)):
        remarks.append((policy.place, "<queuePlacementPolicy> is ignored, as it has no <rule>"))
        return DEFAULT_RULES
    rules = Items()
    for element in elements:
        if rules and _always_decides(rules[-1]):
            raise element.place.error(
                f"this rule can never be reached: the one on line "
                f"{rules.places[len(rules) - 1].line} always decides. "
                'Remove this one, or give that one create="false"'
            )
        rules.add(_rule(element, remarks), element.place)
    if not _always_decides(rules[-1]):
        raise elements[-1].place.error(
            'the last rule may not decide: follow it with <rule name="default"/> '
            'or <rule name="reject"/>'
        )
    return rules


def _rules_in(element: Element, remarks: list[Remark]) -> list[Element]:
    remarks += [
        (child.place, f"<{child.tag[:60]}> is ignored: did you mean <rule>?")
        for child in element.children
        if child.tag != "rule"
    ]
    return [child for child in element.children if child.tag == "rule"]


def _always_decides(rule: Section) -> bool:
    if rule["rule"] in ("specified", "secondary_group", "reject"):
        return bool(rule["rule"] == "reject")
    return rule.get("create", True) and ("parent" not in rule or _always_decides(rule["parent"]))


def _rule(element: Element, remarks: list[Remark], *, nested: bool = False) -> Section:
    place, attributes = element.place, element.attributes
    if not (name := attributes.get("name", "").strip()):
        raise place.error("<rule> needs a name, such as specified or default")
    if name not in _RULES:
        raise place.error(f"unknown rule {name[:60]!r}; did you mean {nearest(name, _RULES)!r}?")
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

    inside = _rules_in(element, remarks)
    if nested:
        remarks += [(e.place, "this rule is ignored: rules nest only one deep") for e in inside]
    elif inside:
        *ignored, inner = inside
        remarks += [(e.place, "this rule is ignored: the last inner one counts") for e in ignored]
        if inner.attributes.get("name") == _NESTED:
            raise inner.place.error(f"{_NESTED} cannot be inside another rule")
        rule.put("parent", _rule(inner, remarks, nested=True), inner.place)
    elif name == _NESTED:
        raise place.error(f"{_NESTED} needs a <rule> inside it, which yields the parent queue")
    return rule


def _about_create(place: Place, remarks: list[Remark], message: str) -> None:
    remarks.append((place, f"create {message}"))
