"""GPUs are devices. Each is a resource of its node, `gpu#0` and up, beside the total `gpu`.

So whatever adds, holds or clears room needs to know nothing about them.
"""

from collections.abc import Mapping

from shoal.quantities import Amounts

GPU = "gpu"
WHOLE = 1000
DEVICES = tuple(f"{GPU}#{index}" for index in range(1024))
"""A node's further GPUs are not used."""


def with_devices(capacity: Amounts) -> Amounts:
    total = capacity.get(GPU, 0)
    starts = zip(DEVICES, range(0, total, WHOLE), strict=False)
    return capacity | {name: min(WHOLE, total - start) for name, start in starts}


def without_devices(room: Mapping[str, int]) -> Amounts:
    return {name: amount for name, amount in room.items() if "#" not in name}


def footprint(amounts: Amounts, gpus: tuple[int, ...]) -> Amounts:
    """What an allocation on these devices takes of its node."""
    if not gpus:
        return amounts
    return amounts | {DEVICES[index]: min(amounts[GPU], WHOLE) for index in gpus}


def free_parts(room: Mapping[str, int]) -> list[int]:
    """What is free of each device."""
    parts = []
    for name in DEVICES:
        if name not in room:
            break
        parts.append(room[name])
    return parts


def usable(room: Amounts) -> Amounts:
    """The room, with `gpu` cut to the most that one allocation could get of it."""
    if GPU not in room:
        return room
    parts = free_parts(room)
    return room | {GPU: min(room[GPU], WHOLE * parts.count(WHOLE) or max(parts, default=0))}


def has_room(room: Amounts, amounts: Amounts) -> bool:
    if GPU in amounts:
        room = usable(room)
    for name, amount in amounts.items():  # noqa: SIM110 - all() takes twice as long
        if room.get(name, 0) < amount:
            return False
    return True


def fullest_devices(room: Amounts, amount: int) -> tuple[int, ...]:
    """The devices for an amount that fits: the first idle ones, or the fullest for a fraction."""
    each = min(amount, WHOLE)
    fitting = sorted((part, index) for index, part in enumerate(free_parts(room)) if part >= each)
    return tuple(index for _, index in fitting[: devices_for(amount)])


def devices_for(amount: int) -> int:
    return -(-amount // WHOLE)
