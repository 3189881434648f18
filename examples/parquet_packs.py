"""Train a small Llama for one epoch on packs of a folder of Parquet files, on two ranks.

    torchrun --standalone --nproc-per-node=2 examples/parquet_packs.py FOLDER

Each rank decodes its own half of the row groups, and both take as many steps. If the folder is
empty, Python's help topics are written into it, in files of uneven sizes. Needs pyarrow and
transformers.
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torch.distributed as dist
import transformers

import treetorch as tt

END, LENGTH = 256, 128  # a token is a byte, and `END` follows each document


def write_files(folder):
    texts = [part for topic in topics.values() for part in topic.split("\n\n")][:1500]
    ids = pa.array([[*text.encode(), END] for text in texts], pa.list_(pa.int16()))
    table = pa.table({"text": texts, "input_ids": ids})
    folder.mkdir(parents=True, exist_ok=True)
    for number, rows in enumerate([slice(900), slice(900, 950), slice(950, None)]):
        pq.write_table(table[rows], folder / f"part-{number}.parquet", row_group_size=100)


def new_model():
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=END + 1, num_attention_heads=2, **sizes)
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(config)


def train(folder):
    documents = tt.data.Parquet(folder, ["input_ids"], shuffle_buffer=400)
    loader = tt.BatchLoader(tt.data.Packs(documents, LENGTH, long="split"), 8, shuffle=True)
    model = torch.nn.parallel.DistributedDataParallel(new_model())
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    losses, tokens, ranks = [], 0, dist.get_world_size()
    for batch in loader:
        inputs = batch.causal_lm()
        # Ranks have different numbers of labels, so each divides its sum by their mean.
        labels = tt.distributed.all_reduce((inputs["labels"] != -100).sum()) / ranks
        loss = model(**inputs, num_items_in_batch=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        tokens += int(batch.segments.count_nonzero())
    totals = tt.distributed.all_reduce({"first": losses[0], "last": losses[-1], "tokens": tokens})
    if dist.get_rank() == 0:
        print(f"first loss: {totals['first'] / ranks:.2f}, last loss: {totals['last'] / ranks:.2f}")
        print(f"tokens seen: {totals['tokens']}, in {len(loader)} steps on each of {ranks} ranks")


def main(folder):
    dist.init_process_group("gloo")
    if dist.get_rank() == 0 and not any(Path(folder).glob("**/*.parquet")):
        write_files(Path(folder))
    dist.barrier()
    train(folder)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
