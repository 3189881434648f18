"""Paths into a tree, and their spelling."""

import ast
from collections.abc import Hashable


class Attr(str):
    """A key that is reached with a dot. It equals the plain string."""

    __slots__ = ()


class Path(tuple[Hashable, ...]):
    """A tuple of keys that prints as one would type it: `['obs'].tokens[0]`."""

    __slots__ = ()

    def __str__(self) -> str:
        return "".join([spelt(key) for key in self])

    def dotted(self) -> str:
        return ".".join(map(str, self))

    def spellings(self) -> list[Hashable]:
        """The ways to name this path: its keys, as it prints, dotted, and a lone key by itself."""
        if not self:  # the empty string names a key, and not the root
            return [self]
        return [self, str(self), self.dotted(), *(self if len(self) == 1 else ())]


def spelt(key: Hashable) -> str:
    return f".{printable(key)}" if isinstance(key, Attr) else f"[{printable(repr(key))}]"


def printable(text: str) -> str:
    """Quoted, if it holds a line break or an escape that a terminal would act on."""
    return text if text.isprintable() else repr(text)


def parse_path(text: str) -> Path:
    """Undo `str(path)`. Gives the empty path if a key is not a literal."""
    keys: list[Hashable] = []
    try:
        step = ast.parse(f"root{text}", mode="eval").body
        while isinstance(step, ast.Attribute | ast.Subscript):
            if isinstance(step, ast.Attribute):
                keys.append(Attr(step.attr))
            else:
                keys.append(ast.literal_eval(step.slice))
            step = step.value
    except (SyntaxError, ValueError):
        return Path()
    return Path(reversed(keys))
