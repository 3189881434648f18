"""Pickles name only public things, so that moving code makes no new format."""

import inspect
from typing import Any


def name_publicly(*modules: dict[str, Any]) -> None:
    """Pickle stores a class or a function by its module. Make that the one users import."""
    for module in modules:
        for exported in map(module.get, module["__all__"]):
            if inspect.isclass(exported):
                for name in vars(exported):
                    # A static method, such as `Ragged.from_rows`, is pickled by itself.
                    if inspect.isfunction(method := getattr(exported, name, None)):
                        method.__module__ = module["__name__"]
            if callable(exported):
                exported.__module__ = module["__name__"]


class PickledPlainly:
    """Pickles plain data in place of its own attributes. Those of a subclass go as they are."""

    _own_attributes: tuple[str, ...]

    def _stored(self) -> dict[str, Any]:
        raise NotImplementedError

    def _restore(self, stored: dict[str, Any]) -> None:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        others = {k: v for k, v in vars(self).items() if k not in self._own_attributes}
        return {**others, "treetorch": self._stored()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # The `__getstate__` of a subclass may have given all attributes as they were.
        if "treetorch" in state:
            self._restore(vars(self).pop("treetorch"))
