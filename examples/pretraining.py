"""Pre-train a small Llama on a mix of code and prose, stop, and resume on another world size.

    torchrun --standalone --nproc-per-node=2 examples/pretraining.py FOLDER 20
    python examples/pretraining.py FOLDER 40

Each run goes on from the checkpoint in the folder, up to that step. Needs transformers.
"""

import itertools
import os
import sys
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import torch.distributed as dist
import transformers

import treetorch as tt

END, LENGTH, PACKS_A_STEP = 256, 128, 8  # a token is a byte, and `END` follows each document


def write_token_files(folder):
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    prose = [part.encode() for topic in topics.values() for part in topic.split("\n\n\n")]
    for name, texts in {"code": map(Path.read_bytes, modules), "prose": prose}.items():
        documents = [np.array([*text, END], np.uint16) for text in texts]
        np.concatenate(documents).tofile(folder / f"{name}.bin")


def packs_of(file):
    tokens = np.memmap(file, np.uint16, "r")
    documents = tt.Ragged(tokens, np.append(0, np.flatnonzero(tokens == END) + 1))
    return tt.data.Packs({"input_ids": documents}, LENGTH, fit="cut")


def loader_of(folder, world_size):
    sources = [packs_of(folder / "code.bin"), packs_of(folder / "prose.bin")]
    mix = tt.data.Mix(sources, [0.7, 0.3])
    return tt.BatchLoader(mix, PACKS_A_STEP // world_size, seed=0)


def new_model():
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=END + 1, num_attention_heads=2, **sizes)
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(config)


def train(folder, last_step, rank, world_size):
    model, loader = new_model(), loader_of(folder, world_size)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    parts, file, step = [model, optimizer, loader], folder / "checkpoint.pt", 0
    if file.exists():
        step, states = torch.load(file)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)
    shared = torch.nn.parallel.DistributedDataParallel(model) if world_size > 1 else model

    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for step, batch in zip(range(step + 1, last_step + 1), batches, strict=False):  # noqa: B020
        inputs = batch.causal_lm()
        # Ranks have different numbers of labels, so each divides its sum by their mean.
        labels = tt.distributed.all_reduce((inputs["labels"] != -100).sum()) / world_size
        loss = shared(**inputs, num_items_in_batch=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        loss = tt.distributed.all_reduce(loss.detach()) / world_size
        if rank == 0 and step % 5 == 0:
            print(f"loss at step {step}: {loss:.4f}")
    if rank == 0:
        torch.save([step, [part.state_dict() for part in parts]], file)


def main(folder, last_step):
    rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    folder = Path(folder)
    if rank == 0 and not (folder / "prose.bin").exists():
        folder.mkdir(parents=True, exist_ok=True)
        write_token_files(folder)
    if world_size > 1:
        dist.init_process_group("gloo")
        dist.barrier()
    train(folder, int(last_step), rank, world_size)
    if world_size > 1:
        dist.barrier()
        dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:3])
