"""Moving modules, and keeping their optimizers in step."""

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from .._arrays.dtypes import check_survives
from .._tree.conversion import Conversion
from .._tree.errors import Fault
from .._tree.graph import Graph
from .._tree.paths import Attr
from .._tree.torch_private import module_converter
from .target import ADVICE_ON_CASTS, Target


def check_module(module: nn.Module, target: Target) -> None:
    """`Module.to` casts complex tensors too. That cannot be undone, so this comes first."""
    if target.dtype is None or target.floating_only:
        return
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if tensor.is_complex():
            try:
                check_survives(tensor, target.dtype, ADVICE_ON_CASTS)
            except Fault as fault:
                fault.prepend(map(Attr, name.split(".")))
                raise


def move_modules(modules: list[nn.Module], optimizers: list[Optimizer], target: Target) -> None:
    # Between some devices, torch makes new parameters instead of changing the old ones.
    successors: dict[Tensor, Tensor] = {}
    for module in modules:
        before = dict(module.named_parameters())
        _move_module(module, target)
        successors.update({old: module.get_parameter(name) for name, old in before.items()})
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            for position, old in enumerate(group["params"]):
                parameter = group["params"][position] = successors.get(old, old)
                if old in optimizer.state:
                    state = optimizer.state[parameter] = optimizer.state.pop(old)
                    follow = _Follow(parameter, state, group, casts=target.dtype is not None)
                    Graph(follow, in_place=True).run(state)


def _move_module(module: nn.Module, target: Target) -> None:
    options = {name: value for name, value in target.cast.items() if name != "copy"}
    tensors = [*module.parameters(), *module.buffers()]
    if not (target.floating_only and "dtype" in options and any(map(Tensor.is_complex, tensors))):
        module.to(**options)
        return
    dtype = options.pop("dtype")  # which `Module.to` would give the complex tensors too
    convert = module_converter(module)
    module.to(**options)
    convert(lambda x: x.to(dtype) if x.is_floating_point() else x)


class _Follow(Conversion):
    """Takes an optimizer's `state` for one parameter to where that now is."""

    def __init__(
        self, parameter: Tensor, state: dict[str, object], group: dict[str, object], *, casts: bool
    ) -> None:
        self.parameter = parameter
        self.step = state.get("step")
        self.is_step_on_device = group.get("capturable") or group.get("fused")
        # Unasked, a cast would round the float32 state that some keep for half parameters.
        self.casts = casts

    def convert(self, leaf: object) -> object:
        if not isinstance(leaf, Tensor):
            return leaf
        model = self.parameter
        if leaf is self.step:
            return leaf.to(model.device) if self.is_step_on_device else leaf
        is_alike = (leaf.is_floating_point() and model.is_floating_point()) or (
            leaf.is_complex() and model.is_complex()
        )
        dtype = model.dtype if self.casts and is_alike else leaf.dtype
        # A fused step pairs the elements of a parameter and its state as they lie in memory.
        is_dense = leaf.layout is model.layout is torch.strided
        if is_dense and leaf.shape == model.shape and leaf.stride() != model.stride():
            return torch.empty_like(model, dtype=dtype).copy_(leaf)
        return leaf.to(model.device, dtype)
