"""YARN's `fair-scheduler.xml`, as the settings that `shoal.yaml` would give."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from shoal.config import yarn_values as values
from shoal.config.document import Items, Remark, Section
from shoal.config.model import ROOT
from shoal.config.xml_file import Element, parse_xml
from shoal.config.yarn_rules import DEFAULT_RULES, read_rules
from shoal.validation import nearest


class _Setting(NamedTuple):
    field: str
    """Where it goes, with a dot between levels."""
    read: Callable[[str, values.Warn], object]


_LEGACY_TIMEOUT = "fairSharePreemptionTimeout"
_FILE_TIMEOUT = "defaultFairSharePreemptionTimeout"

_FILE_SETTINGS = {
    "userMaxAppsDefault": _Setting("max_running_apps_per_user", values.app_limit),
    "queueMaxAppsDefault": _Setting("queue_defaults.max_running_apps", values.app_limit),
    "queueMaxResourcesDefault": _Setting("queue_defaults.max", values.resources),
    "defaultQueueSchedulingPolicy": _Setting("queue_defaults.policy", values.default_policy),
    "defaultQueueSchedulingMode": _Setting("queue_defaults.policy", values.default_policy),
    "defaultMinSharePreemptionTimeout": _Setting("preemption.min_share_after", values.seconds),
    _FILE_TIMEOUT: _Setting("preemption.fair_share_after", values.seconds),
    _LEGACY_TIMEOUT: _Setting("preemption.fair_share_after", values.seconds),
    "defaultFairSharePreemptionThreshold": _Setting("preemption.threshold", values.threshold),
}
_QUEUE_SETTINGS = {
    "weight": _Setting("weight", values.weight),
    "minResources": _Setting("min", values.minimum),
    "maxResources": _Setting("max", values.resources),
    "maxChildResources": _Setting("child_max", values.resources),
    "maxContainerAllocation": _Setting("largest_allocation", values.largest_allocation),
    "maxRunningApps": _Setting("max_running_apps", values.app_limit),
    "schedulingPolicy": _Setting("policy", values.policy),
    "schedulingMode": _Setting("policy", values.policy),
    "minSharePreemptionTimeout": _Setting("preemption.min_share_after", values.seconds),
    "fairSharePreemptionTimeout": _Setting("preemption.fair_share_after", values.seconds),
    "fairSharePreemptionThreshold": _Setting("preemption.threshold", values.threshold),
    "allowPreemptionFrom": _Setting("preemptable", values.boolean),
    "aclSubmitApps": _Setting("submit", values.acl),
    "aclAdministerApps": _Setting("administer", values.acl),
}
_USER_SETTINGS = {"maxRunningApps": _QUEUE_SETTINGS["maxRunningApps"]}
_QUEUE_TAGS = ("queue", "pool")
_FILE_TAGS = (*_FILE_SETTINGS, *_QUEUE_TAGS, "user", "queuePlacementPolicy")

_NO_MASTERS = "Shoal has no application masters"
_NO_RESERVATIONS = "Shoal has no advance reservations"
_HADOOP_1 = "it is from Hadoop 1, and YARN ignores it too; use <{}>"
_MEANINGLESS = {
    "maxAMShare": _NO_MASTERS,
    "queueMaxAMShareDefault": _NO_MASTERS,
    "reservation": _NO_RESERVATIONS,
    "reservation-agent": _NO_RESERVATIONS,
    "reservation-planner": _NO_RESERVATIONS,
    "reservation-policy": _NO_RESERVATIONS,
    "aclSubmitReservations": _NO_RESERVATIONS,
    "aclListReservations": _NO_RESERVATIONS,
    "aclAdministerReservations": _NO_RESERVATIONS,
    "poolMaxJobsDefault": _HADOOP_1.format("queueMaxAppsDefault"),
    "userMaxJobsDefault": _HADOOP_1.format("userMaxAppsDefault"),
    "defaultPoolSchedulingMode": _HADOOP_1.format("defaultQueueSchedulingPolicy"),
    "maxRunningJobs": _HADOOP_1.format("maxRunningApps"),
    "minMaps": _HADOOP_1.format("minResources"),
    "minReduces": _HADOOP_1.format("minResources"),
    "maxMaps": _HADOOP_1.format("maxResources"),
    "maxReduces": _HADOOP_1.format("maxResources"),
    "minShare": "it is Spark's, and YARN ignores it too; use <minResources>",
    "xi:include": "other files are not read, by YARN either; paste its content here",
}


@dataclass(slots=True)
class Allocations:
    settings: Section
    """It always has `preemption`, for whoever turns that on."""
    has_timeout: bool
    remarks: list[Remark]


def read_allocations(content: bytes, path: Path) -> Allocations:
    return _Reader().file(parse_xml(content, path))


class _Reader:
    def __init__(self) -> None:
        self._remarks: list[Remark] = []
        self._has_timeout = False
        self._queues: dict[str, Section] = {}
        """By full name, since a queue that is declared again takes more settings."""

    def file(self, top: Element) -> Allocations:
        if top.tag != "allocations":
            raise top.place.error(f"expected <allocations>, not <{top.tag[:60]}>")
        settings = Section()
        overridden = any(element.tag == _FILE_TIMEOUT for element in top.children)
        for element in top.children:
            if element.tag == "user":
                self._user(element, settings)
            elif element.tag == "queuePlacementPolicy":
                self._put(settings, "placement", read_rules(element, self._remarks), element)
            elif element.tag == _LEGACY_TIMEOUT and overridden:
                self._warn(element, f"is ignored, as <{_FILE_TIMEOUT}> is given")
            elif element.tag not in _QUEUE_TAGS:
                self._setting(element, settings, _FILE_SETTINGS, _FILE_TAGS)

        root = self._root([e for e in top.children if e.tag in _QUEUE_TAGS])
        settings.put("queues", root.pop("queues", []), top.place)
        settings.put("root", root, top.place)
        settings.setdefault("placement", DEFAULT_RULES)
        settings.section("queue_defaults", top.place).setdefault("policy", "fair")
        preemption = settings.section("preemption", top.place)
        preemption.setdefault("threshold", 0.5)
        preemption["between_apps"] = True
        return Allocations(settings, self._has_timeout, self._remarks)

    def _root(self, queues: list[Element]) -> Section:
        root = Section()
        for element in queues:
            if _name(element).casefold() != ROOT:
                self._child(element, root, ROOT)
            elif len(queues) > 1:
                raise element.place.error("root has a queue beside it: move the others inside it")
            else:
                self._fill(element, root, ROOT)
        root.pop("parent", None)
        return root

    def _child(self, element: Element, parent: Section, parent_name: str) -> None:
        name = _name(element)
        if queue := self._queues.get(full_name := f"{parent_name}.{name}"):
            first = queue.places["name"].line
            self._warn(element, f"declares {full_name!r} again, and is merged with line {first}")
        else:
            queue = self._queues[full_name] = Section()
            queue.put("name", name, element.place)
            parent.setdefault("queues", Items()).add(queue, element.place)
        self._fill(element, queue, full_name)

    def _fill(self, element: Element, queue: Section, full_name: str) -> None:
        self._remarks += element.unknown_attributes("name", "type")
        if (kind := element.attributes.get("type")) == "parent":
            queue["parent"] = True
        elif kind is not None:
            self._warn(element, f'has type={kind[:40]!r}, which is ignored: only "parent" counts')
        for child in element.children:
            if child.tag in _QUEUE_TAGS:
                self._child(child, queue, full_name)
            else:
                self._setting(child, queue, _QUEUE_SETTINGS, [*_QUEUE_SETTINGS, *_QUEUE_TAGS])

    def _user(self, element: Element, settings: Section) -> None:
        self._remarks += element.unknown_attributes("name")
        if not (name := element.attributes.get("name", "").strip()):
            self._warn(element, "is ignored, as it has no name")
            return
        user = settings.section("users", element.place).section(name, element.place)
        for child in element.children:
            self._setting(child, user, _USER_SETTINGS, _USER_SETTINGS)

    def _setting(
        self, element: Element, into: Section, known: dict[str, _Setting], tags: Iterable[str]
    ) -> None:
        if element.tag not in known:
            self._warn(element, f"is ignored: {_why_unknown(element.tag, tags)}")
            return
        field, read = known[element.tag]
        try:
            value = read(element.text, lambda message: self._warn(element, message))
        except ValueError as error:
            raise element.place.error(f"<{element.tag}> {error}") from None
        self._remarks += element.unknown_attributes()
        for child in element.children:
            self._warn(child, f"is ignored, with what follows it inside <{element.tag}>")
        section, _, key = field.rpartition(".")
        self._put(into.section(section, element.place) if section else into, key, value, element)
        self._has_timeout |= read is values.seconds

    def _put(self, section: Section, key: str, value: object, element: Element) -> None:
        if key in section:
            self._warn(element, f"replaces the one on line {section.places[key].line}")
        section.put(key, value, element.place)

    def _warn(self, element: Element, message: str) -> None:
        self._remarks.append((element.place, f"<{element.tag[:60]}> {message}"))


def _name(queue: Element) -> str:
    if not (name := queue.attributes.get("name", "").strip()):
        raise queue.place.error(f'<{queue.tag}> needs a name, as in <{queue.tag} name="etl">')
    return name


def _why_unknown(tag: str, valid_here: Iterable[str]) -> str:
    if tag in _MEANINGLESS:
        return _MEANINGLESS[tag]
    if tag in _QUEUE_SETTINGS:
        return "it belongs inside a <queue>"
    if tag in _FILE_TAGS:
        return "it belongs directly inside <allocations>"
    return f"there is no such element; did you mean <{nearest(tag, valid_here)}>?"
