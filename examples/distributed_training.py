"""Train with DDP, and evaluate each row exactly once.

torchrun --standalone --nproc-per-node 2 examples/distributed_training.py
"""

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn

import treetorch as tt


@torch.no_grad()
def evaluate(model, loader):
    return tt.cat({**batch, "logits": model(batch["x"])} for batch in loader)


def count(outputs):
    right = outputs["logits"].argmax(1) == outputs["y"]
    return {"right": right.sum(), "seen": len(right)}


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    x, y = tt.from_numpy(load_digits(return_X_y=True))
    data = {"x": x.float() / 16, "y": y, "row": torch.arange(len(y))}
    train, test = tt.split(data, [1438, 359])

    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    loader = tt.BatchLoader(train, 32, shuffle=True)
    for _ in range(10):
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(parallel(batch["x"]), batch["y"]).backward()
            optimizer.step()

    # The ranks may take different numbers of steps here, so the DDP wrapper stays out of it.
    own = evaluate(model, tt.BatchLoader(test, 50, uneven="exact"))
    outputs, totals = tt.distributed.all_gather(own), tt.distributed.all_reduce(count(own))

    alone = evaluate(model, tt.iter_batches(test, 50))
    tt.tree.assert_close(*(tt.index(x, x["row"].argsort()) for x in (outputs, alone)))
    tt.tree.assert_close(totals, count(alone))
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks agree with one process on {totals['seen']} rows")
        print(f"test accuracy: {totals['right'] / totals['seen']:.1%}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
