"""Texts, padded `collate` in a worker, a Hugging Face model, `cat` and `uncollate`.

Takes the name or folder of a sequence classifier. The default one is a download of 268 MB.
"""

import functools
import sys

import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import treetorch as tt

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
REVIEWS = [
    ("A delight.", 1),
    ("Two hours of my life that I will never get back.", 0),
    ("The plot is thin, but the cast makes every scene worth watching.", 1),
    ("Dull.", 0),
    ("I laughed, I cried, and I bought a second ticket on the way out.", 1),
]


def main(name=MODEL):
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name).eval()
    samples = [{"inputs": tokenizer(text), "label": label, "text": text} for text, label in REVIEWS]
    pad = {"inputs": 0, "input_ids": tokenizer.pad_token_id}
    loader = DataLoader(
        samples, 2, num_workers=1, collate_fn=functools.partial(tt.collate, pad=pad)
    )

    results = []
    with torch.no_grad():
        for batch in loader:
            output = model(**batch["inputs"], labels=batch["label"], output_hidden_states=True)
            results.append({"output": output, "text": batch["text"], "size": tt.num_rows(batch)})
    joined = tt.cat(results, pad=0, scalars="stack")

    output, sizes = joined["output"], joined["size"]
    print(f"{type(output).__name__}, last hidden state {list(output.hidden_states[-1].shape)}")
    print(f"loss: {(output.loss * sizes).sum() / sizes.sum():.4f}")
    for row in tt.uncollate({"text": joined["text"], "scores": output.logits.softmax(1)}):
        score, label = row["scores"].max(0)
        print(f"{model.config.id2label[int(label)]} {score:.3f} {row['text']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
