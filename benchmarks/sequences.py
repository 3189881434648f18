"""Epochs over real text, whose rows differ in length."""

import functools
import os
import time

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import DataCollatorWithPadding
from transformers.trainer_pt_utils import LengthGroupedSampler

import treetorch as tt
from examples.language_model import docstrings, tokenised

from .batching import arranged_for_a_loader, generator
from .harness import Case

BATCH_SIZE = 32


@functools.cache
def corpus():
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    dataset, tokenizer = tokenised(docstrings())
    labels = [len(text) % 2 for text in dataset["text"]]
    return dataset.remove_columns("text").add_column("labels", labels), tokenizer


def cases():
    dataset, tokenizer = corpus()
    tokenizer.model_input_names = ["input_ids"]  # so that nobody makes a mask
    collator = DataCollatorWithPadding(tokenizer)
    data = tt.to(tt.from_table(dataset), torch.int64)  # as the collator gives them
    rows, labels = [row.clone() for row in data["input_ids"]], data["labels"]
    fill, arranged = tokenizer.pad_token_id, arranged_for_a_loader(data)

    def positions():
        return torch.randperm(len(rows), generator=generator()).split(BATCH_SIZE)

    def ours():
        pad = {"input_ids": fill}
        return iter(tt.BatchLoader(arranged, BATCH_SIZE, shuffle=True, seed=0, pad=pad))

    def by_hand():
        for wanted in positions():
            ids = pad_sequence([rows[row] for row in wanted.tolist()], True, fill)
            yield {"input_ids": ids, "labels": labels[wanted]}

    lengths, all_labels = data["input_ids"].lengths().numpy(), labels.numpy()
    values, starts = data["input_ids"].values.numpy(), data["input_ids"].offsets.numpy()
    matrix = data["input_ids"].padded(fill).numpy()

    def with_numpy(pad):
        order = torch.randperm(len(rows), generator=generator()).numpy()
        for start in range(0, len(order), BATCH_SIZE):
            wanted = order[start : start + BATCH_SIZE]
            ids, y = pad(wanted, lengths.take(wanted)), all_labels.take(wanted)
            yield {"input_ids": torch.from_numpy(ids), "labels": torch.from_numpy(y)}

    def by_places(wanted, sizes):
        columns = np.arange(sizes.max())
        ids = values.take(starts.take(wanted)[:, None] + columns, mode="clip")
        return np.where(columns < sizes[:, None], ids, fill)

    def from_a_matrix(wanted, sizes):
        return matrix[wanted, : sizes.max()]

    def with_datasets():
        # Its fastest use: one lookup a batch, as lists.
        return (collator(dataset[wanted.tolist()]) for wanted in positions())

    name = f"shuffled, padded epoch of text, batch {BATCH_SIZE}"
    loops = {"pad_sequence by hand": by_hand, "NumPy by hand": lambda: with_numpy(by_places)}
    yield Case(name, ours, loops)
    # This one takes the memory of the longest row for every row.
    padded_first = {"NumPy, all rows padded beforehand": lambda: with_numpy(from_a_matrix)}
    yield Case(f"{name}, against one matrix", ours, padded_first)
    yield Case(f"{name}, of a Dataset", ours, {"datasets, DataCollatorWithPadding": with_datasets})


def padding_shares(epochs=5):
    """For each order, the part of the corpus's padded batches that is padding."""
    lengths = tt.from_table(corpus()[0])["input_ids"].lengths()

    def share(epoch):
        batches = [lengths[rows] for _ in range(epochs) for rows in epoch()]
        return 1 - epochs * int(lengths.sum()) / sum(len(x) * int(x.max()) for x in batches)

    def ours(*size, **options):
        sampler = tt.data.BatchSampler(len(lengths), *size, shuffle=True, seed=0, **options)
        return share(lambda: sampler)

    theirs = LengthGroupedSampler(BATCH_SIZE, lengths=lengths.tolist(), generator=generator())
    return {
        f"Shuffled, batch {BATCH_SIZE}": ours(BATCH_SIZE),
        f"transformers' `LengthGroupedSampler`, batch {BATCH_SIZE}": share(
            lambda: torch.tensor(list(theirs)).split(BATCH_SIZE)
        ),
        f"`group_by`, batch {BATCH_SIZE}": ours(BATCH_SIZE, lengths=lengths),
        "`group_by`, `max_tokens=4096`": ours(lengths=lengths, max_tokens=4096),
    }


def seconds_to_order(rows):
    """To make a sampler over that many of the corpus's lengths, and then to start an epoch."""
    lengths = tt.from_table(corpus()[0])["input_ids"].lengths()
    lengths = lengths[torch.randint(len(lengths), (rows,), generator=generator())]
    start = time.perf_counter()
    sampler = tt.data.BatchSampler(rows, lengths=lengths, max_tokens=4096, shuffle=True)
    made = time.perf_counter()
    next(iter(sampler))
    return made - start, time.perf_counter() - made
