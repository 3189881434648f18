"""Save a tree with safetensors, which takes only a flat dict of tensors, and load it back."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

import treetorch as tt


@dataclass
class Layer:
    weight: Tensor
    activation: str


def new_model():
    return {"layers": [Layer(torch.randn(4, 8), "relu"), Layer(torch.randn(8, 2), "tanh")]}


def main():
    model = new_model()
    tensors, _ = tt.tree.partition(model, torch.is_tensor)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.safetensors"
        save_file(tt.tree.to_flat_dict(tensors), path)
        flat = load_file(path)
        # `like` gives the classes, and the leaves that are no tensors.
        restored = tt.tree.from_flat_dict(flat, like=new_model())
        tt.tree.assert_close(restored, model, rtol=0, atol=0)
    print("restored:", *flat)


if __name__ == "__main__":
    main()
