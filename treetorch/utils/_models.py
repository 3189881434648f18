"""Helpers for modules."""

from torch import nn

from .._tree.errors import BadArgument, brief, verb


@verb
def get_total_parameters(model: nn.Module) -> int:
    """The number of trainable parameters. Tied ones count once.

    Examples:
        >>> tt.utils.get_total_parameters(torch.nn.Linear(3, 2))
        8
    """
    _check_module(model)
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


@verb
def flatten_parameters(model: nn.Module) -> None:
    """Call `flatten_parameters` on every RNN in `model`, so that cuDNN finds one block."""
    _check_module(model)
    for module in model.modules():
        if isinstance(module, nn.RNNBase):
            module.flatten_parameters()


def _check_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise BadArgument(TypeError, f"expected a torch.nn.Module, got {brief(model)}.")
