"""Real Lightning runs under DDP, for `test_frameworks.py`. Each rank writes what it saw."""

import dataclasses
import functools
import json
import sys
from pathlib import Path

import lightning
import torch
import torchmetrics
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import treetorch as tt

ROWS, BATCH_SIZE, EPOCHS = 22, 4, 3  # three steps an epoch on each of two ranks
EVALUATED_ROWS = 13
LENGTHS, WEIGHTS = [2 + row % 3 * 2 for row in range(ROWS)], [row % 2 for row in range(ROWS)]


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    row: torch.Tensor
    name: list
    ids: tt.Ragged


@dataclasses.dataclass(frozen=True)
class FrozenBatch(tt.TensorContainerMixin):
    x: torch.Tensor
    row: torch.Tensor
    name: list
    ids: tt.Ragged


def data(cls=Batch):
    rows = torch.arange(ROWS)
    ids = tt.Ragged.from_rows([[row] * length for row, length in enumerate(LENGTHS)])
    return cls(rows[:, None] / ROWS, rows, [str(row) for row in range(ROWS)], ids)


def batch_loader(cls=Batch):
    return tt.BatchLoader(data(cls), BATCH_SIZE, shuffle=True)


def data_loader(cls=Batch):
    dataset = tt.data.TreeDataset(data(cls))
    return DataLoader(dataset, BATCH_SIZE, shuffle=True, collate_fn=tt.collate)


def stateful_loader(cls=Batch):
    order = tt.data.BatchSampler(ROWS, lengths=LENGTHS, max_tokens=18, shuffle=True)
    dataset = tt.data.TreeDataset(data(cls))
    return StatefulDataLoader(dataset, batch_sampler=order, collate_fn=tt.collate)


def grouped_loader(cls=Batch):
    return tt.BatchLoader(data(cls), pad=0, group_by="ids", max_tokens=18, shuffle=True)


def jittered(batch, generator):
    return dataclasses.replace(batch, x=batch.x + torch.rand((), generator=generator))


def weighted_loader(cls=Batch):
    """A resumed run ends with the same weights only if its threads draw the same numbers."""
    lazy = dataclasses.replace(rows := data(cls), x=tt.data.Lazy(rows.x))
    return tt.BatchLoader(lazy, BATCH_SIZE, weights=WEIGHTS, transform=jittered, threads=2)


def sampled_loader(cls=Batch):
    order = tt.data.BatchSampler(ROWS, BATCH_SIZE, lengths=LENGTHS, shuffle=True)
    return DataLoader(tt.data.TreeDataset(data(cls)), batch_sampler=order, collate_fn=tt.collate)


SHARED_BY_A_SAMPLER = (stateful_loader, sampled_loader)
LOADERS = {
    make.__name__: make
    for make in (batch_loader, data_loader, grouped_loader, weighted_loader, *SHARED_BY_A_SAMPLER)
}
# With the steps before each: in an epoch, on its last batch, and after it.
CHECKPOINTS = {"step2": 2, "epoch0": 3, "step4": 4, "step6": 6, "epoch1": 6}


class Model(lightning.LightningModule):
    def __init__(self, make_loader):
        super().__init__()
        torch.manual_seed(0)
        self.linear = torch.nn.Linear(1, 1)
        self.make_loader = make_loader
        self.steps, self.evaluated = [], []

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch, _):
        assert isinstance(batch, Batch | FrozenBatch)
        assert batch.name == [str(row) for row in batch.row.tolist()]
        assert [ids[0] for ids in batch.ids] == batch.row.tolist()
        self.steps.append([self.current_epoch, batch.row.tolist()])
        return (self.linear(batch.x) - batch.x.sin()).square().mean()

    def validation_step(self, batch, _):
        self.evaluated += batch.row.tolist()

    test_step = validation_step

    def predict_step(self, batch, _):
        return batch

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.5)


def new_trainer(save_in=None, strategy="ddp", devices=2, **options):
    callbacks = []
    if save_in is not None:
        saving = {"dirpath": save_in, "save_top_k": -1, "auto_insert_metric_name": False}
        callbacks = [
            ModelCheckpoint(filename="step{step}", every_n_train_steps=1, **saving),
            ModelCheckpoint(filename="epoch{epoch}", **saving),
        ]
    return lightning.Trainer(
        accelerator="cpu",
        devices=devices,
        strategy=strategy,
        max_epochs=EPOCHS,
        callbacks=callbacks,
        logger=False,
        enable_checkpointing=bool(callbacks),
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )


def fit(make_loader, *, loader=None, checkpoint=None, **options):
    trainer, model = new_trainer(**options), Model(make_loader)
    if loader is not None:
        model.train_dataloader = lightning.LightningModule.train_dataloader.__get__(model)
    trainer.fit(model, loader, ckpt_path=checkpoint)
    return {"steps": model.steps, "weight": model.linear.weight.item()}


class Evaluated(Model):
    def __init__(self):
        super().__init__(batch_loader)
        self.mean = torchmetrics.MeanMetric()

    def validation_step(self, batch, _):
        super().validation_step(batch, _)
        self.mean.update(batch.row)
        self.log("mean", self.mean)
        # Lightning averages the ranks' row counts in their dtype, so 13 rows need a float.
        size = float(len(batch.row))
        self.log("logged", batch.row.float().mean(), batch_size=size, sync_dist=True)


def evaluate():
    """Of 13 rows, two steps of 6 would leave one to the first rank alone."""
    trainer, model = new_trainer(), Evaluated()
    loader = tt.BatchLoader(tt.index(data(), slice(EVALUATED_ROWS)), 6)
    trainer.fit(model, val_dataloaders=loader)
    model.evaluated.clear()
    [metrics] = trainer.validate(model, loader, verbose=False)
    trainer.test(model, loader, verbose=False)
    found = {"steps": model.steps, "rows": list(model.evaluated), "mean": metrics["mean"]}
    found["predicted"] = loader.collect(trainer.predict(model, loader)).name
    found["logged"] = metrics["logged"]
    sampled = sampled_loader()
    outputs = new_trainer(use_distributed_sampler=False).predict(model, sampled)
    return {**found, "sampled": sampled.batch_sampler.collect(outputs).name}


class Parallel(Model):
    def configure_model(self):
        pass


def tensor_parallel():
    def rows(**place):
        model = Parallel(lambda: tt.BatchLoader(data(), BATCH_SIZE, shuffle=True, **place))
        strategy = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2)
        try:
            new_trainer(strategy=strategy).fit(model)
        except ValueError as error:
            return str(error)
        return model.steps

    return {"default": rows(), "given": rows(rank=0, world_size=1)}


def run_all(folder):
    torch.seed()  # each rank draws another seed for it
    early = batch_loader()
    assert not torch.distributed.is_initialized()
    runs = {"built before the group": fit(None, loader=early), "evaluation": evaluate()}
    for name, make in LOADERS.items():
        train = functools.partial(fit, use_distributed_sampler=make not in SHARED_BY_A_SAMPLER)
        runs[name] = train(make, save_in=folder / name)
        runs[f"{name} rebuilt"] = train(make, reload_dataloaders_every_n_epochs=1)
        runs[f"{name} frozen"] = train(functools.partial(make, FrozenBatch))
        for saved in CHECKPOINTS:
            runs[f"{name} {saved}"] = train(make, checkpoint=folder / name / f"{saved}.ckpt")
    runs["tensor parallel"] = tensor_parallel()  # last, since its mesh stays
    (folder / f"rank{torch.distributed.get_rank()}.json").write_text(json.dumps(runs))


if __name__ == "__main__":
    run_all(Path(sys.argv[1]))
