"""A scenario: a configuration with a timeline, read from its file and played on a `Cluster`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, ValidationError, model_validator

from shoal.config.document import overlay, place_of
from shoal.config.load import build_config, read_yaml
from shoal.config.model import Config, Nodes
from shoal.control import Drain, Undrain, control_record
from shoal.errors import ShoalError
from shoal.quantities import Duration, describe_duration
from shoal.topics import Layout, Outgoing, Stream, Topic
from shoal.validation import Input, Name, at, lower_case, nearest, problems
from shoal_sim.cluster import Cluster, input_topic
from shoal_sim.measures import Measures, capacity_of
from shoal_sim.stand_ins import Agents, Apps

_ACTIONS = ("publish", "configure", "drain", "undrain")
_SETUP_KEYS = (*Config.model_fields, "agents")


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _as_drain(value: object) -> object:
    return value if isinstance(value, dict) else {"nodes": value}


NodeNames = Annotated[tuple[Name, ...], BeforeValidator(_as_list)]


class Drained(Input):
    nodes: NodeNames = ()
    sub_clusters: NodeNames = ()

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if not (self.nodes or self.sub_clusters):
            raise ValueError("name some nodes or sub_clusters")
        return self


class DrainEntry(Drained):
    reason: str = ""
    deadline: Duration | None = None
    """From the entry's time."""


class Entry(Input):
    at: Duration
    publish: dict[str, Any] | str | None = None
    """A message, or the text of a record for the requests topic."""
    run_for: Duration | None = None
    configure: dict[str, Any] | None = None
    """Keys of the configuration, or `agents`, each replaced whole. Null removes one."""
    drain: Annotated[DrainEntry, BeforeValidator(_as_drain)] | None = None
    undrain: Annotated[Drained, BeforeValidator(_as_drain)] | None = None

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if sum(getattr(self, action) is not None for action in _ACTIONS) != 1:
            raise ValueError(f"an entry takes exactly one of {', '.join(_ACTIONS)}")
        if self.run_for is not None and self.publish is None:
            raise ValueError("run_for goes with publish")
        return self


class _Script(Input):
    timeline: tuple[Entry, ...] = ()
    until: Duration


class _Agents(Input):
    agents: tuple[Nodes, ...] = ()


class Setup(NamedTuple):
    config: Config
    agents: tuple[Nodes, ...]

    @property
    def nodes(self) -> tuple[Nodes, ...]:
        return self.config.nodes + self.agents


class Publish(NamedTuple):
    message: dict[str, Any] | str
    run_for: float | None


Action = Publish | Setup | Drain | Undrain


@dataclass(frozen=True, slots=True)
class Scenario:
    setup: Setup
    timeline: list[tuple[float, Action]]
    """In order of time, and then as written."""
    until: float
    warnings: list[str]


def load_scenario(path: Path) -> Scenario:
    return build_scenario(read_yaml(path), path)


def build_scenario(data: dict[str, Any], path: Path) -> Scenario:
    """Every mistake is found here, before anything runs. Bad messages are left to the cores."""
    try:
        return _Reader(data, path).scenario()
    except ValidationError as error:
        raise _located(error, data, path) from None


def _located(error: ValidationError, data: dict[str, Any], path: Path) -> ShoalError:
    lines = (place_of(data, where, path).says(at(where, why)) for where, why in problems(error))
    return ShoalError("\n".join(lines))


class _Reader:
    def __init__(self, data: dict[str, Any], path: Path) -> None:
        self._data, self._path = data, path
        self._warnings: list[str] = []
        self._refuse_unknown(data, (*_SETUP_KEYS, *_Script.model_fields))
        self._script = _Script.model_validate(_pick(data, *_Script.model_fields))
        self._nodes_are_agents = "agents" not in data and any(
            isinstance(entry.publish, dict) and lower_case(entry.publish.get("type")) == "submit"
            for entry in self._script.timeline
        )

    def scenario(self) -> Scenario:
        keys = _pick(self._data, *_SETUP_KEYS)
        first = setup = self._setup(keys)
        until = self._script.until
        timeline: list[tuple[float, Action]] = []
        for index, entry in sorted(enumerate(self._script.timeline), key=lambda e: e[1].at):
            action: Action
            if entry.configure is not None:
                changes = self._data["timeline"][index]["configure"]
                self._refuse_unknown(changes, _SETUP_KEYS)
                keys = _pick(overlay(keys, changes), *_SETUP_KEYS)
                action = setup = self._setup(keys)
            elif entry.drain is not None:
                wait = entry.drain.deadline
                action = Drain(
                    nodes=self._node_names(entry.drain.nodes, setup, index),
                    sub_clusters=self._sub_clusters(entry.drain.sub_clusters, setup, index),
                    reason=entry.drain.reason,
                    deadline=None if wait is None else entry.at + wait,
                )
            elif entry.undrain is not None:
                action = Undrain(
                    nodes=self._node_names(entry.undrain.nodes, setup, index),
                    sub_clusters=self._sub_clusters(entry.undrain.sub_clusters, setup, index),
                )
            else:
                assert entry.publish is not None
                action = Publish(entry.publish, entry.run_for)
            if entry.at > until:
                place = place_of(self._data, ("timeline", index), self._path)
                late = f"this entry comes after until ({describe_duration(until)}), so never plays"
                self._warnings.append(place.says(late))
            timeline.append((entry.at, action))
        return Scenario(first, timeline, until, list(dict.fromkeys(self._warnings)))

    def _refuse_unknown(self, data: dict[str, Any], known: tuple[str, ...]) -> None:
        for key in data:
            if key not in known:
                cause = f"unknown field {key[:60]!r}; did you mean {nearest(key, known)!r}?"
                raise place_of(data, [key], self._path).error(cause)

    def _setup(self, keys: dict[str, Any]) -> Setup:
        config, warnings = build_config(_pick(keys, *Config.model_fields), self._path)
        self._warnings += warnings
        try:
            agents = _Agents.model_validate(_pick(keys, "agents")).agents
        except ValidationError as error:
            raise _located(error, keys, self._path) from None
        try:
            Config(nodes=config.nodes + agents)
        except ValidationError as error:
            raise place_of(keys, ["agents"], self._path).error(problems(error)[0][1]) from None
        if self._nodes_are_agents:
            return Setup(config.model_copy(update={"nodes": ()}), config.nodes + agents)
        return Setup(config, agents)

    def _node_names(self, patterns: tuple[str, ...], setup: Setup, index: int) -> list[str]:
        place = place_of(self._data, ("timeline", index), self._path)
        known = {name for group in setup.nodes for name in group.names()}
        try:
            groups = [Nodes(name=pattern, resources={}) for pattern in patterns]
        except ValidationError as error:
            raise place.error(problems(error)[0][1]) from None
        for group in groups:
            if group.count > len(known) or not known.issuperset(group.names()):
                raise place.error(f"{group.name!r} names a node that the scenario does not have")
        return [name for group in groups for name in group.names()]

    def _sub_clusters(self, names: tuple[str, ...], setup: Setup, index: int) -> list[str]:
        if unknown := sorted(set(names) - {group.sub_cluster for group in setup.nodes}):
            place = place_of(self._data, ("timeline", index), self._path)
            raise place.error(f"{unknown[0]!r} is a sub-cluster that the scenario does not have")
        return list(names)


def _pick(data: dict[str, Any], *keys: str) -> dict[str, Any]:
    """The entries under these keys that have a value, still knowing their lines."""
    picked = overlay({}, data)
    for key in data:
        if key not in keys or data[key] is None:
            del picked[key]
    return picked


class Player:
    """A scenario's cluster with its stand-ins, at time 0. `cluster.run_until` plays it."""

    def __init__(
        self,
        scenario: Scenario,
        seed: int = 0,
        *,
        check_journals: bool = False,
        stop_takes: float = 0,
    ) -> None:
        setups = [scenario.setup, *(a for _, a in scenario.timeline if isinstance(a, Setup))]
        sub_clusters = {group.sub_cluster for setup in setups for group in setup.nodes}
        # One router, so that the messages of one instant are served as the timeline orders them.
        layout = Layout(app_partitions=1, sub_cluster_partitions=max(1, len(sub_clusters)))
        self.cluster = Cluster(scenario.setup.config, layout, seed, check_journals=check_journals)
        self._apps = Apps(self.cluster)
        self._agents = Agents(self.cluster, stop_takes)
        self._agents.declare(scenario.setup.agents)
        self.cluster.run_until(0)
        for time, action in scenario.timeline:
            self.cluster.at(time, partial(self._act, action))

    def publish(self, message: dict[str, Any], run_for: float | None) -> None:
        if run_for is not None:
            is_request = input_topic(message) is Topic.REQUESTS
            (self._apps if is_request else self._agents).expect(message, run_for)
        self.cluster.publish(message)

    def _act(self, action: Action) -> None:
        match action:
            case Publish(message=str(text)):
                self.cluster.append(Outgoing(Stream(Topic.REQUESTS), None, text.encode()))
            case Publish(message=dict(message), run_for=run_for):
                self.publish(message, run_for)
            case Setup():
                self.cluster.configure(action.config)
                self._agents.declare(action.agents)
            case Drain() | Undrain():
                self.cluster.append(control_record(action))


def play(scenario: Scenario, seed: int = 0) -> Cluster:
    cluster = Player(scenario, seed).cluster
    cluster.run_until(scenario.until)
    return cluster


def measure(scenario: Scenario, played: Cluster) -> Measures:
    setups = [(0.0, scenario.setup)]
    setups += [(t, a) for t, a in scenario.timeline if isinstance(a, Setup) and t <= scenario.until]
    capacity = [(time, capacity_of(setup.nodes)) for time, setup in setups]
    return Measures(played.sent, played.events, capacity, setups[-1][1].config, scenario.until)
