"""Writing an allocation file, and drawing a tree of queues for one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random


def element(tag: str, children: Sequence[str], **attributes: str | None) -> str:
    """An element with one child a line. Indenting would change ACL text that spans lines."""
    start = tag + "".join(f' {k}="{v}"' for k, v in attributes.items() if v is not None)
    return "\n".join([f"<{start}>", *children, f"</{tag}>"]) if children else f"<{start}/>"


def tags(**settings: object) -> list[str]:
    return [f"<{tag}>{value}</{tag}>" for tag, value in settings.items()]


def allocations(*children: str, **settings: object) -> str:
    return element("allocations", [*tags(**settings), *children]) + "\n"


def queue(name: str, *children: str, **settings: object) -> str:
    return element("queue", [*tags(**settings), *children], name=name)


def parent(name: str, **settings: object) -> str:
    return element("queue", tags(**settings), name=name, type="parent")


def user(name: str, **settings: object) -> str:
    return element("user", tags(**settings), name=name)


def rule(name: str, *inner: str, create: str | None = None, queue: str | None = None) -> str:
    return element("rule", inner, name=name, create=create, queue=queue)


def placement(*rules: str) -> str:
    return element("queuePlacementPolicy", rules)


def size(memory_mb: int, vcores: int) -> str:
    return f"{memory_mb} mb, {vcores} vcores"


@dataclass
class Tree:
    """A queue whose settings are still being drawn."""

    path: str
    children: list["Tree"]
    settings: dict[str, object] = field(default_factory=dict)

    def walk(self) -> list["Tree"]:
        return [self, *(below for child in self.children for below in child.walk())]

    def leaves(self) -> list["Tree"]:
        return [tree for tree in self.walk() if not tree.children]

    def xml(self) -> str:
        name = self.path.rpartition(".")[2]
        return queue(name, *(child.xml() for child in self.children), **self.settings)


def draw_tree(rng: Random, depth: int, path: str = "root") -> Tree:
    """A tree whose first branch has the given depth; the others may be shallower."""
    if depth == 0:
        return Tree(path, [])
    names = rng.sample("abcdef", rng.randint(2, 5 if (depth, path) == (1, "root") else 3))
    depths = [depth - 1, *(rng.randrange(depth) for _ in names[1:])]
    children = [draw_tree(rng, d, f"{path}.{name}") for name, d in zip(names, depths, strict=True)]
    return Tree(path, children)


def draw_policies(rng: Random, tree: Tree, policy: str) -> None:
    """Give the queue this policy, and its descendants any that YARN allows below it."""
    tree.settings["schedulingPolicy"] = policy
    for child in tree.children:
        allowed = ["drf", "drf", "fair"] if policy == "drf" else ["fair", "fair"]
        draw_policies(rng, child, rng.choice(allowed if child.children else [*allowed, "fifo"]))
