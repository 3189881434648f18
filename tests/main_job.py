"""What the package is for, in a few calls. It needs only what the package itself depends on."""

import dataclasses
import sys

import torch
from torch.utils.data import DataLoader

import treetorch as tt


@dataclasses.dataclass
class Data:
    x: torch.Tensor
    ids: tt.Ragged
    name: list


class Plain:
    def __init__(self, x):
        self.x = x


def run(workers=0):
    rows = [[n] * (n % 3) for n in range(10)]
    data = Data(torch.arange(10.0), tt.Ragged.from_rows(rows), list("abcdefghij"))
    padded = torch.tensor([row + [-1] * (2 - len(row)) for row in rows])
    shards = tt.data.Shards(tt.split(data, 4))
    for source, threads in ((data, 0), (shards, 1)):
        loader = tt.BatchLoader(source, 4, shuffle=True, pad=-1, threads=threads)
        found = loader.collect(list(loader), pad=-1)
        assert found.name == data.name and found.x.equal(data.x) and found.ids.equal(padded)
    dataset = tt.data.TreeDataset(data)
    found = tt.cat(DataLoader(dataset, 4, collate_fn=tt.collate, num_workers=workers))
    assert found.ids.padded(-1).equal(padded)
    assert tt.collate(rows, pad=-1).equal(padded)
    assert tt.to(data, torch.float64, floating_only=True).x.dtype == torch.float64
    assert tt.to(torch.tensor([512]), torch.bfloat16).item() == 512
    assert tt.assign_([torch.zeros(2)], 1, [3.0])[0].tolist() == [0, 3]
    assert tt.index(torch.eye(3).to_sparse(), [2]).to_dense().tolist() == [[0, 0, 1]]
    windows = tt.iter_batches(tt.data.Windows(data.x, 9), 2)
    assert next(windows).equal(data.x.unfold(0, 9, 1))
    tt.register(Plain)
    assert tt.func.grad(lambda p: p.x.square().sum())(Plain(data.x)).x.equal(2 * data.x)
    tt.unregister(Plain)
    assert tt.tree.leaves([Plain(1)])[0].x == 1


if __name__ == "__main__":
    run()
    extensions = {"treetorch._tree.compiled_walk", "treetorch._arrays.kernels.compiled"}
    if "--compiled" in sys.argv and (missing := extensions - set(sys.modules)):
        sys.exit(f"These extensions were not built: {sorted(missing)}")
