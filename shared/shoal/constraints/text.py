"""YARN's text form of a constraint. This module brings in lark, so it is imported on first use.

The grammar finds only groups and lists of items. An item is a keyword by its place alone, so that
a tag may be called `in`, or `role=db`.
"""

import re
from functools import lru_cache
from typing import get_args

from lark import Lark, Token, Tree, UnexpectedToken
from pydantic import ValidationError

from shoal.constraints.limits import MAX_DEPTH
from shoal.constraints.model import (
    MAX_TAG_COUNT,
    NAMED_NAMESPACES,
    NODE,
    RACK,
    AllOf,
    AnyOf,
    Constraint,
    Label,
    Namespace,
    TagCount,
)
from shoal.validation import explain, nearest

_GRAMMAR = r"""
?start: group | items
group: ITEM "(" _COLONS? start (_COLONS start)* _COLONS? ")"
items: _COMMAS? ITEM (_COMMAS ITEM)* _COMMAS?
ITEM: /[^\s,:()]([^,:()]*[^\s,:()])?/
_COMMAS: /,[\s,]*/
_COLONS: /:[\s:]*/
%ignore /\s+/
"""
_parser = Lark(_GRAMMAR, parser="lalr", lexer="basic")

_OPERATORS = ("in", "notin", "cardinality")
_DEFAULT_PREFIX = "rm.yarn.io/"
_SOURCE_TAG = re.compile(r"\s*(?!(?i:and|or)\b)[^\s,:()]+\(\d+\)")
_INTEGER = re.compile(r"[+-]?[0-9]{1,10}")


class TextError(ValueError):
    def __init__(self, offset: int | None, cause: str) -> None:
        super().__init__(f"column {(offset or 0) + 1}: {cause}")


@lru_cache(maxsize=1024)
def parse(text: str) -> Constraint:
    if _SOURCE_TAG.match(text):
        raise TextError(0, "leave out `tag(n),`: the request's `tags` and `count` say that")
    try:
        return _expression(_parser.parse(text), 1)
    except UnexpectedToken as error:
        if error.token.type == "$END":
            missing = "')'" if text.count("(") > text.count(")") else "a condition"
            raise TextError(len(text), f"{missing} is missing") from None
        stray_colon = error.token.type == "_COLONS"
        hint = "; join conditions as in and(a:b) or or(a:b)" if stray_colon else ""
        raise TextError(error.token.start_pos, f"unexpected {error.token[:40]!r}{hint}") from None


def _expression(tree: Tree[Token], depth: int) -> Constraint:
    first, *rest = (child for child in tree.children if isinstance(child, Token))
    if depth > MAX_DEPTH:
        raise TextError(first.start_pos, f"is nested more than {MAX_DEPTH} deep")
    if tree.data == "group":
        if first.lower() not in ("and", "or"):
            raise TextError(first.start_pos, f"expected 'and' or 'or', not {first[:40]!r}")
        parts = [_expression(part, depth + 1) for part in tree.children if isinstance(part, Tree)]
        return AllOf(all=parts) if first.lower() == "and" else AnyOf(any=parts)
    try:
        return _attribute(first, rest) if "=" in first else _counts(first, rest)
    except ValidationError as error:
        raise TextError(first.start_pos, explain(error)) from None


def _attribute(first: Token, more: list[Token]) -> Label:
    left, _, value = first.partition("=")
    name = left.removesuffix("!").strip().removeprefix(_DEFAULT_PREFIX)
    start = first.start_pos or 0
    if not name or name[-1] in "<>!":
        raise TextError(start, "expected label=value or label!=value")
    values = [(value, start + len(left) + 1), *((str(v), v.start_pos or 0) for v in more)]
    for text, offset in values:
        if not text:
            raise TextError(offset, "a value is missing")
        if "=" in text:
            raise TextError(
                offset + text.index("="), "a second '='; join conditions as in and(a:b)"
            )
    return Label(label=name, values=[v.strip() for v, _ in values], negate=left.endswith("!"))


def _counts(operator: Token, items: list[Token]) -> Constraint:
    kind = operator.lower()
    if kind not in _OPERATORS:
        raise TextError(
            operator.start_pos,
            f"expected in, notin, cardinality, and(, or( or label=value, not {operator[:40]!r}",
        )
    if not items:
        raise TextError(operator.end_pos, "a scope is missing, such as node or rack")
    scope, *tags = items
    least, most = (1, None) if kind == "in" else (0, 0)
    if kind == "cardinality":
        if len(tags) < 3:
            raise TextError(items[-1].end_pos, "expected cardinality,scope,tag,min,max")
        *tags, low, high = tags
        least, most = max(0, _integer(low)), _integer(high)
        if most < least:
            raise TextError(high.start_pos, f"the max {most} is less than the min {least}")
    # YARN lets `in,node` pass. With any other word, it is the scope that was forgotten.
    if not tags and scope.lower() not in (NODE, RACK):
        raise TextError(scope.end_pos, f"expected a scope and a tag, as in {kind},node,db")
    most = None if most == MAX_TAG_COUNT else most
    leaves = [TagCount(scope=str(scope), min=least, max=most, **_tag(tag)) for tag in tags]
    return leaves[0] if len(leaves) == 1 else AllOf(all=leaves)


def _integer(item: Token) -> int:
    if not _INTEGER.fullmatch(item) or abs(int(item)) > MAX_TAG_COUNT:
        raise TextError(
            item.start_pos, f"expected a whole number up to {MAX_TAG_COUNT}, not {item[:40]!r}"
        )
    return int(item)


def _tag(item: Token) -> dict[str, str]:
    prefix, slash, tag = item.rpartition("/")
    if not slash:
        return {"tag": str(item)}
    namespace, _, of = prefix.partition("/")
    if namespace not in get_args(Namespace):
        hint = nearest(namespace, get_args(Namespace))
        raise TextError(
            item.start_pos, f"unknown namespace {namespace[:40]!r}; did you mean {hint!r}?"
        )
    named = namespace in NAMED_NAMESPACES
    if not tag or bool(of) != named:
        raise TextError(item.start_pos, f"expected {namespace}/{'name/' if named else ''}tag")
    return {"tag": tag, "namespace": namespace} | ({"of": of} if of else {})
