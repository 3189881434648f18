"""Moving modules, and keeping their optimizers in step."""

from torch import Tensor, nn
from torch.optim import Optimizer

from .._tree.conversion import Conversion
from .._tree.graph import Graph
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
                    follow = _Follow(parameter, state, group, casts=target.dtype is not None)
                    Graph(follow, in_place=True).run(state)


class _Follow(Conversion):
    """Takes an optimizer's `state` for one parameter to where that now is."""

    def __init__(
        self, parameter: Tensor, state: dict[str, object], group: dict[str, object], *, casts: bool
    ) -> None:
        self.parameter = parameter
        self.step = state.get("step")
        self.is_step_on_device = group.get("capturable") or group.get("fused")
        # Unasked, a cast would round the float32 state that some keep for half parameters.
        self.dtype = parameter.dtype if casts and parameter.is_floating_point() else None

    def convert(self, leaf: object) -> object:
        if not isinstance(leaf, Tensor) or (leaf is self.step and not self.is_step_on_device):
            return leaf
        is_cast = leaf is not self.step and leaf.is_floating_point()
        return leaf.to(self.parameter.device, self.dtype if is_cast else None)
