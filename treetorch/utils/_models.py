"""Helpers for modules."""

from torch import nn

from .._engine.errors import brief


def get_total_parameters(model: nn.Module) -> int:
    """The number of trainable parameters. Tied ones count once.

    Examples:
        >>> tt.utils.get_total_parameters(torch.nn.Linear(3, 2))
        8
    """
    _check_module("get_total_parameters", model)
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def flatten_parameters(model: nn.Module) -> None:
    """Call `flatten_parameters` on every RNN in `model`, so that cuDNN finds one block."""
    _check_module("flatten_parameters", model)
    for module in model.modules():
        if isinstance(module, nn.RNNBase):
            module.flatten_parameters()


def _check_module(verb: str, model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{verb}: expected a torch.nn.Module, got {brief(model)}.")
