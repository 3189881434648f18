"""Moving modules, and keeping their optimizers in step."""

from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from .._engine.rewrite import Rewriter
from .target import Target


def move_modules(modules: list[nn.Module], optimizers: list[Optimizer], target: Target) -> None:
    options = {name: value for name, value in target.cast.items() if name != "copy"}
    # Between some devices, torch makes new parameters instead of changing the old ones.
    successors: dict[Tensor, Tensor] = {}
    for module in modules:
        before = dict(module.named_parameters())
        module.to(**options)
        successors.update({old: module.get_parameter(name) for name, old in before.items()})
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            for position, old in enumerate(group["params"]):
                parameter = group["params"][position] = successors.get(old, old)
                if old in optimizer.state:
                    state = optimizer.state[parameter] = optimizer.state.pop(old)
                    _follow(state, parameter, group, casts=target.dtype is not None)


def _follow(
    state: dict[str, Any], parameter: Tensor, group: dict[str, Any], *, casts: bool
) -> None:
    step = state.get("step")
    is_step_on_device = group.get("capturable") or group.get("fused")

    def move(_: Rewriter, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor) or (leaf is step and not is_step_on_device):
            return leaf
        # Unasked, a cast would round the float32 state that some keep for half parameters.
        is_cast = casts and leaf is not step and leaf.is_floating_point()
        dtype = parameter.dtype if is_cast and parameter.is_floating_point() else None
        return leaf.to(parameter.device, dtype)

    Rewriter(move, in_place=True).run(state)
