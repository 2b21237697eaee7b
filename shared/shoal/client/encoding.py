"""From messages to the bodies that carry them, each within the cluster's limits."""

from collections.abc import Iterable, Iterator
from hashlib import sha256

from pydantic_core import PydanticSerializationError, to_json

from shoal.errors import ShoalError
from shoal.messages.intake import MAX_MESSAGE_BYTES
from shoal.messages.requests import RequestMessage
from shoal.messages.task_sets import MAX_ARGUMENTS_BYTES, ExtendSet, SubmitSet, TaskSetMessage

BATCH_BYTES = 1024 * 1024
BATCH_MESSAGES = 2000
PIECE_BYTES = MAX_MESSAGE_BYTES // 2
ARGUMENT_OVERHEAD = 16
"""What the manager counts for each argument, besides its bytes."""
TOO_MANY_ARGUMENTS = (
    f"a set's arguments may take {MAX_ARGUMENTS_BYTES // 2**20} MiB, counting "
    f"{ARGUMENT_OVERHEAD} more bytes for each: split them over several sets"
)

Message = RequestMessage | TaskSetMessage


def encode(value: object) -> bytes:
    try:
        return to_json(value)
    except PydanticSerializationError as error:
        raise ShoalError(f"cannot be sent as UTF-8 JSON: {error}") from None


def line_of(message: Message) -> bytes:
    # Leaving defaults out lets a newer client talk to a cluster that lacks its newer fields.
    return encode({"type": message.type} | message.model_dump(exclude_defaults=True))


def batches(messages: Iterable[Message]) -> Iterator[bytes]:
    lines: list[bytes] = []
    size = 0
    for line in map(line_of, messages):
        if lines and (size + len(line) > BATCH_BYTES or len(lines) == BATCH_MESSAGES):
            yield b"[%b]" % b",".join(lines)
            lines, size = [], 0
        lines.append(line)
        size += len(line)
    if lines:
        yield b"[%b]" % b",".join(lines)


def in_pieces(task_set: SubmitSet) -> tuple[SubmitSet, list[ExtendSet]]:
    """The set and, if its arguments do not fit in one message, the messages that bring them."""
    arguments = task_set.arguments
    if not arguments or len(line := line_of(task_set)) <= MAX_MESSAGE_BYTES:
        return task_set, []
    if sum(len(each.encode()) + ARGUMENT_OVERHEAD for each in arguments) > MAX_ARGUMENTS_BYTES:
        raise ShoalError(TOO_MANY_ARGUMENTS)
    starts, size = [0], 0
    for position, argument in enumerate(arguments):
        length = len(to_json(argument)) + 1
        if (size := size + length) > PIECE_BYTES:
            starts.append(position)
            size = length
    pieces = [
        ExtendSet(set=task_set.set, offset=start, arguments=arguments[start:stop])
        for start, stop in zip(starts, [*starts[1:], len(arguments)], strict=True)
    ]
    # Without the digest, a set that differs only in its arguments would pass for a repeat.
    bare = {"arguments": (), "env": task_set.env | {"SHOAL_SUBMISSION": sha256(line).hexdigest()}}
    count = {} if task_set.array else {"count": task_set.indexes().size}
    return task_set.model_copy(update=bare | count), pieces
