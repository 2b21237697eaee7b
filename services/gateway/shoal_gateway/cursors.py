"""A place in an event topic, as text that a client hands back: `v1:allocations:0=12,1=40`."""

import re
from collections.abc import Mapping, Sequence

from shoal.topics import Stream
from shoal_gateway.errors import ApiError

_CURSOR = re.compile(r"v1:([a-z-]+):((?:\d{1,4}=\d{1,18},)*\d{1,4}=\d{1,18})", re.ASCII)


def encode(positions: Mapping[Stream, int]) -> str:
    places = ",".join(f"{stream.partition}={offset}" for stream, offset in positions.items())
    return f"v1:{next(iter(positions)).topic}:{places}"


def decode(cursor: str, streams: Sequence[Stream]) -> dict[Stream, int]:
    """Where to read each of the streams from. The cursor may cover others too."""
    match = _CURSOR.fullmatch(cursor.strip())
    if not match:
        raise ApiError(400, "cursor: must be `start`, `now`, or a cursor that a gateway gave")
    places = (place.split("=") for place in match[2].split(","))
    offsets = {int(partition): int(offset) for partition, offset in places}
    if any(stream.topic != match[1] or stream.partition not in offsets for stream in streams):
        raise ApiError(400, "cursor: was taken for another topic, app or set")
    return {stream: offsets[stream.partition] for stream in streams}
