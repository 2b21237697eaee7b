"""Which queue a request goes to, and who may use a queue. Rules mean what they do in YARN."""

from shoal.config.model import DEFAULT_QUEUE, MAX_QUEUE_DEPTH, ROOT, Acl, PlacementRule
from shoal.config.tree import QueueSpec, QueueTree, full_name
from shoal.validation import nearest
from shoal_router.refusal import RefusalError

__all__ = ["RefusalError", "check_submit", "leaf_named", "may_administer", "move_target", "place"]


def place(tree: QueueTree, requested: str | None, user: str | None) -> QueueSpec:
    """The leaf for a new request. Raises `RefusalError`."""
    spec = leaf_named(tree, _choose(tree, requested, user))
    check_submit(tree, spec, user)
    return spec


def move_target(tree: QueueTree, requested: str, user: str | None) -> QueueSpec:
    """A declared leaf, or a dynamic one that a request by this user could have made."""
    if tree.find(requested) is None:
        chosen = _choose(tree, requested, user)
        if full_name(chosen).casefold() != full_name(requested).casefold():
            raise _unknown(tree, requested)
    return leaf_named(tree, requested)


def leaf_named(tree: QueueTree, name: str) -> QueueSpec:
    """The declared leaf of this name, or the dynamic one that it makes."""
    _check_spelling(name)
    spec = tree.resolve(name)
    if not spec.leaf:
        raise RefusalError("not_leaf", f"queue: {spec.name} is a parent, and only leaves hold apps")
    if leaf := next((above for above in spec.lineage() if above.leaf and above is not spec), None):
        raise RefusalError(
            "not_leaf", f"queue: {spec.name} cannot be made beneath the leaf {leaf.name}"
        )
    return spec


def check_submit(tree: QueueTree, spec: QueueSpec, user: str | None) -> None:
    if not any(
        _admits(tree, queue.submit, user) or _admits(tree, queue.administer, user)
        for queue in spec.lineage()
    ):
        raise RefusalError("forbidden", f"queue: {who(user)} may not submit to {spec.name}")


def may_administer(tree: QueueTree, spec: QueueSpec, user: str | None) -> bool:
    return any(_admits(tree, queue.administer, user) for queue in spec.lineage())


def who(user: str | None) -> str:
    return "a message without a user" if user is None else f"the user {user!r}"


def _choose(tree: QueueTree, requested: str | None, user: str | None) -> str:
    if tree.config.placement is None:
        if requested is not None and tree.find(requested) is None:
            raise _unknown(tree, requested)
        return requested or DEFAULT_QUEUE
    for rule in tree.config.placement:
        if name := _apply(tree, rule, requested, user):
            return name
    wanted = "no queue" if requested is None else f"the queue {requested!r}"
    raise RefusalError(
        "unknown_queue", f"queue: no placement rule takes {who(user)} that names {wanted}"
    )


def _apply(
    tree: QueueTree, rule: PlacementRule, requested: str | None, user: str | None
) -> str | None:
    """The name that the rule yields, or None if it passes."""
    match rule.rule:
        case "reject":
            raise RefusalError("forbidden", f"queue: the placement rules reject {who(user)}")
        case "specified":
            if requested is None or requested == "default":
                return None
            _check_spelling(requested)
            names = [full_name(requested)]
        case "default":
            names = [full_name(rule.queue or DEFAULT_QUEUE)]
        case _:
            parent = _apply(tree, rule.parent, requested, user) if rule.parent else ROOT
            if parent is None or user is None or ((spec := tree.find(parent)) and spec.leaf):
                return None
            groups = _groups(tree, user)
            own = {"user": (user,), "primary_group": groups[:1], "secondary_group": groups}
            names = [f"{parent}.{name.strip().replace('.', '_dot_')}" for name in own[rule.rule]]
    creates = rule.create and rule.rule != "secondary_group"
    return next((name for name in names if creates or tree.find(name)), None)


def _check_spelling(name: str) -> None:
    parts = full_name(name).split(".")
    if any(not part or part != part.strip() for part in parts):
        raise RefusalError(
            "invalid", f"queue: {name!r} has a level that is empty, or begins or ends with a space"
        )
    if len(parts) - 1 > MAX_QUEUE_DEPTH:
        raise RefusalError("invalid", f"queue: may be nested {MAX_QUEUE_DEPTH} deep at most")


def _unknown(tree: QueueTree, name: str) -> RefusalError:
    # Without `root.`, which every name shares and which would swamp a short one.
    leaves = {spec.name.partition(".")[2]: spec.name for spec in tree if spec.leaf}
    meant = leaves[nearest(full_name(name).partition(".")[2], leaves)]
    return RefusalError("unknown_queue", f"queue: there is no {name!r}; did you mean {meant!r}?")


def _groups(tree: QueueTree, user: str | None) -> tuple[str, ...]:
    known = None if user is None else tree.config.users.get(user)
    return known.groups if known else ()


def _admits(tree: QueueTree, acl: Acl, user: str | None) -> bool:
    return (
        "*" in acl.users
        or "*" in acl.groups
        or user in acl.users
        or any(group in acl.groups for group in _groups(tree, user))
    )
