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
    return loader.collect({"y": batch["y"], "logits": model(batch["x"])} for batch in loader)


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    x, y = tt.from_numpy(load_digits(return_X_y=True))
    data = {"x": x.float() / 16, "y": y}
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

    outputs = evaluate(parallel, tt.BatchLoader(test, 50))
    if dist.get_rank() == 0:
        alone = evaluate(model, tt.BatchLoader(test, 50, world_size=1))
        tt.tree.assert_close(outputs, alone)
        right = outputs["logits"].argmax(1) == outputs["y"]
        print(f"{dist.get_world_size()} ranks agree with one process on {len(right)} rows")
        print(f"test accuracy: {right.float().mean():.1%}")
    dist.barrier()  # a rank that exits straight after a collective can abort in gloo
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
