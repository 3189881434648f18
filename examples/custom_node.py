"""A masked tensor, registered once and then moved, collated, batched and differentiated."""

import torch

import treetorch as tt


class Masked:
    def __init__(self, values, mask, unit):
        self.values, self.mask, self.unit = values, mask, unit

    def mean(self):
        return (self.values * self.mask).sum() / self.mask.sum()


tt.register(
    Masked,
    lambda x: ((x.values, x.mask), x.unit, ("values", "mask")),
    lambda unit, children: Masked(*children, unit),
)


def main():
    samples = [Masked(torch.arange(n) + 1.0, torch.arange(n) != 1, "kg") for n in (3, 1, 2, 3)]
    data = tt.collate(samples, pad={"values": 0, "mask": False})
    data = tt.to(data, torch.float64, floating_only=True)
    print(tt.describe(data))
    print("batch means:", [round(batch.mean().item(), 2) for batch in tt.iter_batches(data, 2)])
    print("gradient:", tt.func.grad(Masked.mean)(tt.index(data, 0)).values.tolist())
    # torch has learned of the class too.
    print("row means:", torch.func.vmap(Masked.mean)(data).tolist())


if __name__ == "__main__":
    main()
