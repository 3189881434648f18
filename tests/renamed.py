"""Runs the main job as if torch or optree had renamed each of the private names in `sys.argv`.

A library goes on working after it has renamed something, so a name is hidden from treetorch alone.
"""

import importlib
import inspect
import os
import pkgutil
import sys
import traceback
import types

import optree  # noqa: F401
import torch
import torch._dynamo  # so that no child has to import it


def is_asked_by_treetorch():
    modules = (frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(sys._getframe(2)))
    return next(name for name in modules if name not in ("pkgutil", __name__)).startswith(
        "treetorch"
    )


def hide_in_module(module, name):
    class Hiding(type(module)):
        def __getattribute__(self, wanted):
            if wanted == name and is_asked_by_treetorch():
                raise AttributeError(name)
            return super().__getattribute__(wanted)

    module.__class__ = Hiding


def hide_in_class(cls, name):
    original = inspect.getattr_static(cls, name)

    class Hiding:
        def __get__(self, instance, owner):
            if is_asked_by_treetorch():
                raise AttributeError(name)
            return original.__get__(instance, owner)

    setattr(cls, name, Hiding())


def hide(name):
    module, _, path = name.partition(":")
    if not path:
        sys.modules[module] = None
        return
    parent, _, last = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{parent}")
    if isinstance(owner, types.ModuleType):
        hide_in_module(owner, last)
    else:
        hide_in_class(owner if isinstance(owner, type) else type(owner), last)


def run(case):
    names = [] if case == "version" else sorted(set(case.split()), key=lambda x: x[-1] == ":")
    if case == "version":  # a release whose memory was never probed
        torch.__version__ = type(torch.__version__)(torch.__version__.replace("2.", "2.0", 1))
    modules = dict(sys.modules)
    for name in names:
        hide(name)
    private = importlib.import_module("treetorch._tree.torch_private")
    assert all(private.find(name) is None for name in names)
    assert names or private.find_dispatch_keys() is None
    sys.modules.update(modules)
    importlib.import_module("main_job").run(workers=1)


if __name__ == "__main__":
    for case in sys.argv[1:]:
        if os.fork() == 0:
            run(case)
            print(case, flush=True)
            os._exit(0)
        assert os.wait()[1] == 0, case
