"""The values of a `fair-scheduler.xml`, from YARN's spelling to Shoal's.

Each reader takes an element's text. It raises ValueError with the cause, and calls `warn` where
the text does not do what it seems to.
"""

import re
from collections.abc import Callable
from typing import TypeAlias

from shoal.config.limits import OTHERS
from shoal.quantities import resource_name

Warn: TypeAlias = Callable[[str], None]

_NAMES = {"memory-mb": "memory", "vcores": "cpu", "yarn.io/gpu": "gpu"}
_POLICY_PACKAGE = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.policies."
_POLICIES = {
    "fair": "fair",
    "fifo": "fifo",
    "drf": "drf",
    f"{_POLICY_PACKAGE}fairsharepolicy": "fair",
    f"{_POLICY_PACKAGE}fifopolicy": "fifo",
    f"{_POLICY_PACKAGE}dominantresourcefairnesspolicy": "drf",
}

_WHOLE = re.compile(r"[+-]?\d{1,19}", re.ASCII)
_DECIMAL = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d{1,2})?)[fd]?", re.ASCII | re.I)
_PERCENT = r"(\d+(?:\.\d+)?)\.? ?%"
_AMOUNT = r"(\d+)(\.\d*)? ?(mb|vcores)[a-z]*"
_ONE_PERCENTAGE = re.compile(_PERCENT, re.ASCII)
_TWO_PERCENTAGES = re.compile(rf"{_PERCENT} ?(cpu|memory) ?, ?{_PERCENT} ?(cpu|memory)", re.ASCII)
_TWO_AMOUNTS = re.compile(rf"{_AMOUNT}(?: ?[,;] ?| ){_AMOUNT}", re.ASCII)
_KEYED = re.compile(r" ?([^ =]+) ?= ?(\d+)(?:(\.\d+)? ?(%))? ?", re.ASCII)
_MAX_VALUE_LENGTH = 4096


def _trimmed(text: str) -> str:
    if not (words := " ".join(text.split())):
        raise ValueError("has no value: give one, or remove the element")
    if len(words) > _MAX_VALUE_LENGTH:
        raise ValueError(f"has more than {_MAX_VALUE_LENGTH} characters")
    return words


def _whole(text: str, what: str, negative: str, warn: Warn) -> int:
    if not _WHOLE.fullmatch(text := _trimmed(text)):
        raise ValueError(f"must be {what}, not {text[:40]!r}")
    if int(text) < 0:
        warn(f"is negative, which counts as 0: {negative}")
    return max(int(text), 0)


def _decimal(text: str) -> float:
    if not (match := _DECIMAL.fullmatch(text := _trimmed(text))):
        raise ValueError(f"must be a number such as 0.5, not {text[:40]!r}")
    return float(match[1])


def app_limit(text: str, warn: Warn) -> int:
    return _whole(text, "a whole number", "no app runs. For no limit, remove it", warn)


def seconds(text: str, warn: Warn) -> int:
    return _whole(text, "a whole number of seconds", "at once. For never, remove it", warn)


def weight(text: str, warn: Warn) -> float:
    if (number := _decimal(text)) < 0:
        warn("is negative, which counts as 0")
    return max(0.0, number)


def threshold(text: str, warn: Warn) -> float:
    number = _decimal(text)
    if (within := min(max(0.0, number), 1.0)) != number:
        warn(f"is not between 0 and 1, and counts as {within:g}")
    return within


def boolean(text: str, warn: Warn) -> bool:
    if (word := _trimmed(text).lower()) not in ("true", "false"):
        warn(f"is {word[:40]!r}, which counts as false: write true or false")
    return word == "true"


def policy(text: str, warn: Warn) -> str:
    if (word := _trimmed(text)).lower() not in _POLICIES:
        raise ValueError(f"must be fair, fifo or drf, not {word[:120]!r}")
    return _POLICIES[word.lower()]


def default_policy(text: str, warn: Warn) -> str:
    if (word := policy(text, warn)) == "fifo":
        raise ValueError("cannot be fifo: set that on each queue that should have it")
    return word


def acl(text: str, warn: Warn) -> dict[str, list[str]]:
    """Users, one space, then groups. The spacing is kept, as it decides who is let in."""
    first, _, second = text.partition(" ")
    if "*" in (first.strip(), second.strip()):
        return {"users": ["*"]}
    users, groups = (
        [name for item in half.split(",") if (name := item.strip())] for half in (first, second)
    )
    if "*" in users + groups:
        warn("has * in a list, where it matches no one: for everyone, write * alone")
        users, groups = ([name for name in names if name != "*"] for names in (users, groups))
    if any(len(name.split()) > 1 for name in users + groups):
        warn("has a name with a space in it: write users, one space, then groups, as in a,b c,d")
    elif groups and (first.rstrip().endswith(",") or (first and not users)):
        warn(f"reads {groups[0][:40]!r} as a group, since groups start at the first space")
    return {"users": users, "groups": groups}


def resources(text: str, warn: Warn) -> dict[str, str]:
    """Any of the five syntaxes. A resource that it does not name is left out."""
    text = _trimmed(text).lower().rstrip(", ")
    if "=" in text:
        return _keyed(text, warn)
    if match := _ONE_PERCENTAGE.fullmatch(text):
        return {OTHERS: f"{match[1]}%"}
    if (match := _TWO_PERCENTAGES.fullmatch(text)) and match[2] != match[4]:
        return {match[2]: f"{match[1]}%", match[4]: f"{match[3]}%"}
    if (match := _TWO_AMOUNTS.fullmatch(text)) and match[3] != match[6]:
        if any((fraction or "").strip(".0") for fraction in (match[2], match[5])):
            warn("has a fraction, which is dropped")
        amounts = {match[3]: match[1], match[6]: match[4]}
        return {"cpu": amounts["vcores"], "memory": f"{amounts['mb']}Mi"}
    example = "50%, or 50% cpu, 25% memory" if "%" in text else "4096 mb, 2 vcores"
    raise ValueError(f"cannot be {text[:60]!r}: write it like {example}")


def minimum(text: str, warn: Warn) -> dict[str, str]:
    limit = resources(text, warn)
    if "%" in text:
        warn("is a percentage, which YARN takes for zero and Shoal guarantees")
    return limit


def largest_allocation(text: str, warn: Warn) -> dict[str, str] | None:
    limit = resources(text, warn)
    if "%" in text:
        warn("is ignored, as it is a percentage: write it like 4096 mb, 2 vcores")
        return None
    return limit


def _keyed(text: str, warn: Warn) -> dict[str, str]:
    limit = {}
    for part in text.split(","):
        if not (match := _KEYED.fullmatch(part)):
            raise ValueError(
                f"cannot have {part.strip()[:60]!r}: write whole numbers without units, "
                "like memory-mb=4096, vcores=2"
            )
        key, number, fraction, percent = match.groups("")
        if key == "memory":
            raise ValueError("names memory, which has no unit: write memory-mb")
        if not percent and "%" in text:
            raise ValueError("mixes percentages and amounts: use one or the other")
        if (name := _NAMES.get(key) or resource_name(key)) in limit:
            warn(f"names {key} twice, and the last counts")
        limit[name] = number + fraction + (percent or ("Mi" if name == "memory" else ""))
    return limit
