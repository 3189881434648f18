"""Real Accelerate runs on two processes, for `test_frameworks.py`. Each rank writes what it saw."""

import dataclasses
import functools
import json
import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import DataLoaderConfiguration
from torch.utils.data import DataLoader

import treetorch as tt

BATCH_SIZE, EPOCHS = 4, 3
ROWS, EVALUATED_ROWS = 24, 21  # three steps an epoch on each rank, of which two accumulate
LENGTHS, WEIGHTS = [3, 6] * (ROWS // 2), [0, 1] * (ROWS // 2)
CHECKPOINTS = [(0, 2), (1, 2), (1, 3)]  # an epoch, and the steps done in it


@dataclasses.dataclass
class Batch:
    x: torch.Tensor
    row: torch.Tensor
    name: list


def new_loader(count, **options):
    rows = torch.arange(count)
    data = Batch(rows[:, None] / count, rows, [str(row) for row in range(count)])
    return DataLoader(tt.data.TreeDataset(data), collate_fn=tt.collate, **options)


def sampled(**options):
    return {"batch_sampler": tt.data.BatchSampler(ROWS, rank=0, world_size=1, **options)}


ORDERS = {
    "shuffled": lambda: {"batch_size": BATCH_SIZE, "shuffle": True},
    "grouped": lambda: sampled(lengths=LENGTHS, max_tokens=18, shuffle=True),
    "weighted": lambda: sampled(batch_size=BATCH_SIZE, weights=WEIGHTS),
}


def new_accelerator():
    config = DataLoaderConfiguration(use_seedable_sampler=True, data_seed=3)
    return Accelerator(cpu=True, gradient_accumulation_steps=2, dataloader_config=config)


def train(folder, order, *, resume_from=None):
    accelerator = new_accelerator()
    torch.manual_seed(0)
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
    loader = new_loader(ROWS, **ORDERS[order]())
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    first_epoch, done = resume_from or (0, 0)
    if resume_from:
        accelerator.load_state(folder / f"{order} {first_epoch}-{done}")
    steps = []
    for epoch in range(first_epoch, EPOCHS):
        loader.set_epoch(epoch)
        batches = accelerator.skip_first_batches(loader, done) if done else loader
        for batch in batches:
            batch = tt.to(batch, accelerator.device)
            assert batch.name == [str(row) for row in batch.row.tolist()]
            with accelerator.accumulate(model):
                accelerator.backward((model(batch.x) - batch.x.sin()).square().mean())
                optimizer.step()
                optimizer.zero_grad()
            steps.append([epoch, batch.row.tolist(), accelerator.sync_gradients])
            done += 1
            if accelerator.sync_gradients and not resume_from:
                accelerator.save_state(folder / f"{order} {epoch}-{done}")
        done = 0
    accelerator.wait_for_everyone()
    return {"steps": steps, "weight": accelerator.unwrap_model(model).weight.item()}


def evaluate():
    accelerator = new_accelerator()
    tensors, objects = [], []
    for batch in accelerator.prepare(new_loader(EVALUATED_ROWS, batch_size=BATCH_SIZE)):
        tensors.append(accelerator.gather_for_metrics({"row": batch.row}))
        objects += accelerator.gather_for_metrics(tt.uncollate(batch), use_gather_object=True)
    return {"rows": tt.cat(tensors)["row"].tolist(), "names": tt.collate(objects).name}


def prepared_batch_loader():
    loader = tt.BatchLoader(torch.arange(ROWS), BATCH_SIZE, shuffle=True)
    return torch.cat(list(new_accelerator().prepare(loader))).tolist()


def rows_or_error(sampler, dispatch_batches=False, in_each_step=lambda: None, **options):
    config = DataLoaderConfiguration(dispatch_batches=dispatch_batches)
    loader = DataLoader(torch.arange(16), batch_sampler=sampler, **options)
    rows = []
    try:
        for batch in Accelerator(cpu=True, dataloader_config=config).prepare(loader):
            in_each_step()
            rows += batch.tolist()
    except ValueError as error:
        return str(error)
    return rows


def unprepared():
    new_accelerator()
    sampler = tt.data.BatchSampler(16, 4, shuffle=True)
    return sampler.collect(DataLoader(torch.arange(16), batch_sampler=sampler)).tolist()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    new_accelerator()
    new_sampler, whole = functools.partial(tt.data.BatchSampler, 16), {"rank": 0, "world_size": 1}
    saved = new_sampler(4, **whole)
    runs = {
        "shared twice": [
            rows_or_error(new_sampler(4)),
            rows_or_error(new_sampler(4), num_workers=1),
            rows_or_error(new_sampler(4), dispatch_batches=True),
        ],
        "dispatched": rows_or_error(new_sampler(4, **whole), dispatch_batches=True),
        "drop_last": rows_or_error(new_sampler(5, drop_last=True, **whole)),
        "state": rows_or_error(saved, in_each_step=saved.state_dict),
        "unprepared": unprepared(),
        "evaluation": evaluate(),
        "BatchLoader": prepared_batch_loader(),
    }
    for order in ORDERS:
        runs[order] = train(folder, order)
        for epoch, done in CHECKPOINTS:
            runs[f"{order} {epoch}-{done}"] = train(folder, order, resume_from=(epoch, done))
    (folder / f"rank{torch.distributed.get_rank()}.json").write_text(json.dumps(runs))
    torch.distributed.destroy_process_group()
