"""Giving each public class and function the name that users import it by."""

import inspect
from typing import Any


def name_publicly(*modules: dict[str, Any]) -> None:
    """Pickle stores a class or a function by its module, so code can then move freely."""
    for module in modules:
        for exported in map(module.get, module["__all__"]):
            if inspect.isclass(exported):
                for name in vars(exported):
                    # A static method, such as `Ragged.from_rows`, is pickled by itself.
                    if inspect.isfunction(method := getattr(exported, name, None)):
                        method.__module__ = module["__name__"]
            if callable(exported):
                exported.__module__ = module["__name__"]
