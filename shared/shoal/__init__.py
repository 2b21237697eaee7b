"""Shoal: a federated, event-driven cluster scheduler.

The names in `__all__` are the public interface; every module below but `shoal.task` is internal.
They load on first use, so that importing a contract brings in no I/O library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shoal.client.answers import AppState, ClusterStatus, Explanation, SetStatus
    from shoal.client.asynchronous import Client
    from shoal.client.blocking import (
        BlockingClient,
        BlockingEventStream,
        BlockingRequestHandle,
        BlockingSetHandle,
    )
    from shoal.client.errors import GatewayError, RejectedError, UnavailableError
    from shoal.client.handles import RequestHandle, SetHandle
    from shoal.client.logs import LogPiece
    from shoal.client.streams import EventStream
    from shoal.client.usage import UsageReport, UsageRow
    from shoal.errors import ShoalError
    from shoal.messages.events import Allocation, AllocationEvent, Promoted
    from shoal.messages.requests import (
        Cancel,
        Gang,
        Members,
        Move,
        Promote,
        Release,
        SchedulingRequest,
        Sync,
        Why,
    )
    from shoal.messages.task_sets import (
        CancelSet,
        ExtendSet,
        LaunchTask,
        RerunSet,
        ResizeSet,
        SubmitSet,
        TaskEvent,
        TellSet,
    )
    from shoal.resolver import SubClusterResolver, UnknownNameError

__all__ = [
    "Allocation",
    "AllocationEvent",
    "AppState",
    "BlockingClient",
    "BlockingEventStream",
    "BlockingRequestHandle",
    "BlockingSetHandle",
    "Cancel",
    "CancelSet",
    "Client",
    "ClusterStatus",
    "EventStream",
    "Explanation",
    "ExtendSet",
    "Gang",
    "GatewayError",
    "LaunchTask",
    "LogPiece",
    "Members",
    "Move",
    "Promote",
    "Promoted",
    "RejectedError",
    "Release",
    "RequestHandle",
    "RerunSet",
    "ResizeSet",
    "SchedulingRequest",
    "SetHandle",
    "SetStatus",
    "ShoalError",
    "SubClusterResolver",
    "SubmitSet",
    "Sync",
    "TaskEvent",
    "TellSet",
    "UnavailableError",
    "UnknownNameError",
    "UsageReport",
    "UsageRow",
    "Why",
]

_HOMES = {
    "shoal.client.answers": ("AppState", "ClusterStatus", "Explanation", "SetStatus"),
    "shoal.client.usage": ("UsageReport", "UsageRow"),
    "shoal.client.asynchronous": ("Client",),
    "shoal.client.blocking": (
        "BlockingClient",
        "BlockingEventStream",
        "BlockingRequestHandle",
        "BlockingSetHandle",
    ),
    "shoal.client.errors": ("GatewayError", "RejectedError", "UnavailableError"),
    "shoal.client.handles": ("RequestHandle", "SetHandle"),
    "shoal.client.logs": ("LogPiece",),
    "shoal.client.streams": ("EventStream",),
    "shoal.errors": ("ShoalError",),
    "shoal.messages.events": ("Allocation", "AllocationEvent", "Promoted"),
    "shoal.messages.requests": (
        "Cancel",
        "Gang",
        "Members",
        "Move",
        "Promote",
        "Release",
        "SchedulingRequest",
        "Sync",
        "Why",
    ),
    "shoal.messages.task_sets": (
        "CancelSet",
        "ExtendSet",
        "LaunchTask",
        "RerunSet",
        "ResizeSet",
        "SubmitSet",
        "TaskEvent",
        "TellSet",
    ),
    "shoal.resolver": ("SubClusterResolver", "UnknownNameError"),
}

if not TYPE_CHECKING:  # A checker that saw it would accept any misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'shoal' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
