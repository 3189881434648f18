"""Save a tree with safetensors, which takes only flat dicts of tensors and text, and load it."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

import treetorch as tt


@dataclass
class Layer:
    weight: Tensor
    activation: str


def new_state():
    layers = [Layer(torch.randn(4, 8), "relu"), Layer(torch.randn(8, 2), "tanh")]
    return {"layers": layers, "step": 0}


def save(tree, path):
    """The leaves that are no tensors, such as the step, go into the file's header as JSON."""
    tensors, others = tt.tree.partition(tt.tree.to_flat_dict(tree), Tensor)
    header = {"leaves": json.dumps(tt.tree.to_flat_dict(others))}
    save_file(tt.tree.to_flat_dict(tensors), path, metadata=header)


def load(path, like):
    """`like` gives the classes."""
    with safe_open(path, "pt") as file:
        others = json.loads(file.metadata()["leaves"])
    return tt.tree.from_flat_dict({**load_file(path), **others}, like)


def main():
    state = {**new_state(), "step": 1000}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "state.safetensors"
        save(state, path)
        restored = load(path, like=new_state())
        tt.tree.assert_close(restored, state, rtol=0, atol=0)
    print(f"restored: {len(restored['layers'])} layers at step {restored['step']}")


if __name__ == "__main__":
    main()
