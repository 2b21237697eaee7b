"""From the body of a request to records of the public input topics."""

from typing import get_args

from pydantic_core import to_json

from shoal.messages.intake import BadMessageError, Intake
from shoal.messages.requests import RequestMessage
from shoal.messages.task_sets import TaskSetMessage
from shoal.topics import Outgoing, Stream, Topic
from shoal.validation import Input, lower_case
from shoal_gateway.errors import ApiError

MAX_MESSAGES = 10_000

_INTAKES = {
    Topic.REQUESTS: Intake[Input](RequestMessage, "app"),
    Topic.TASK_SETS: Intake[Input](TaskSetMessage, "set"),
}
_ONLY_ABOUT_SETS = tuple(
    kind
    for model in get_args(TaskSetMessage)
    if (kind := model.model_fields["type"].default) != "cancel"
)


def records_of(body: object) -> list[Outgoing]:
    """One message or a list of them. A single bad one refuses them all."""
    messages = body if isinstance(body, list) else [body]
    if len(messages) > MAX_MESSAGES:
        raise ApiError(413, f"at most {MAX_MESSAGES} messages may be published at once")
    records = []
    for number, message in enumerate(messages, 1):
        try:
            records.append(_record(message))
        except BadMessageError as error:
            where = f"message {number}: " if len(messages) > 1 else ""
            raise ApiError(400, f"{where}{error}") from None
    return records


def _record(message: object) -> Outgoing:
    topic, value = _topic(message), to_json(message)
    name, fields = _INTAKES[topic].address(value)
    _INTAKES[topic].validate(fields)
    return Outgoing(Stream(topic), name.encode(), value)


def _topic(message: object) -> Topic:
    about_set = isinstance(message, dict) and (
        lower_case(message.get("type")) in _ONLY_ABOUT_SETS
        or ("set" in message and "app" not in message)
    )
    return Topic.TASK_SETS if about_set else Topic.REQUESTS
