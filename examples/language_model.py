"""Train a small GPT on Python's docstrings, in batches of like length, and save its predictions.

Needs transformers and datasets.
"""

import ast
import sys
import sysconfig
from pathlib import Path

import datasets
import pyarrow.parquet as pq
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer, Tokenizer

import treetorch as tt

VOCABULARY, LONGEST = 1024, 256
DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)


def docstrings():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    texts = (ast.get_docstring(node) for node in nodes if isinstance(node, DOCUMENTED))
    return list(dict.fromkeys(text for text in texts if text and " " in text))


def tokenised(texts):
    """A `Dataset` with the columns `text` and `input_ids`, and the tokenizer that made it."""
    pieces = ByteLevelBPETokenizer()
    pieces.train_from_iterator(texts, VOCABULARY, show_progress=False, special_tokens=["<pad>"])
    backend = Tokenizer.from_str(pieces.to_str())
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>")
    ids = tokenizer(texts, truncation=True, max_length=LONGEST)["input_ids"]
    return datasets.Dataset.from_dict({"text": texts, "input_ids": ids}), tokenizer


def train(model, dataset, pad_id, epochs):
    # The same tokens twice: they get another fill as labels, so the loss ignores the padding.
    dataset = dataset.add_column("labels", dataset["input_ids"][:])
    loader = tt.BatchLoader(
        tt.from_table(dataset),
        pad={"input_ids": pad_id, "labels": -100},
        group_by="input_ids",
        max_tokens=4096,
        shuffle=True,
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    tokens = padding = 0
    for _ in range(epochs):
        for batch in loader:
            # A causal model never looks at what follows a row, so it needs no mask.
            model(batch["input_ids"], labels=batch["labels"]).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            tokens += batch["labels"].numel()
            padding += int((batch["labels"] == -100).sum())
    print(f"{len(loader)} steps an epoch, percent padding: {100 * padding / tokens:.1f}")


@torch.no_grad()
def predict(model, dataset, pad_id):
    """For each token of each text, the most likely next one. The rows keep their order."""
    data = tt.from_table(dataset)
    data["length"] = data["input_ids"].lengths()
    loader = tt.BatchLoader(data, pad={"input_ids": pad_id}, group_by="input_ids", max_tokens=4096)
    outputs = []
    for batch in loader:
        guesses = model(batch["input_ids"]).logits.argmax(-1)
        outputs.append(tt.Ragged.from_padded(guesses, batch["length"]))
    return {**data, "prediction": loader.collect(outputs)}


def main(file="predictions.parquet", epochs=3):
    torch.manual_seed(0)
    dataset, tokenizer = tokenised(docstrings())
    parts = dataset.train_test_split(0.1, seed=0)
    sizes = {"n_positions": LONGEST, "n_embd": 64, "n_layer": 1, "n_head": 2}
    no_dropout = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    ends = {"bos_token_id": None, "eos_token_id": None}
    config = transformers.GPT2Config(vocab_size=VOCABULARY, **sizes, **no_dropout, **ends)
    model = transformers.GPT2LMHeadModel(config)
    train(model, parts["train"], tokenizer.pad_token_id, epochs)

    predictions = predict(model.eval(), parts["test"], tokenizer.pad_token_id)
    pq.write_table(tt.to_table(predictions), file)
    ids, guesses = predictions["input_ids"], predictions["prediction"]
    is_right = (guesses.values[:-1] == ids.values[1:])[ids.positions()[1:] > 0]
    print(f"percent of next tokens right: {100 * is_right.float().mean():.1f}")
    print(f"wrote {len(ids)} rows to {file}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
