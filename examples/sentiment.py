"""Texts, padded `collate` in a worker, a Hugging Face model, `collect` and `uncollate`.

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
    # Texts of like length share a batch, and `collect` puts them back into their order.
    lengths = [len(sample["inputs"]["input_ids"]) for sample in samples]
    sampler = tt.data.BatchSampler(len(samples), 2, lengths=lengths)
    collate = functools.partial(tt.collate, pad=pad)
    loader = DataLoader(samples, batch_sampler=sampler, num_workers=1, collate_fn=collate)

    with torch.no_grad():
        outputs = (
            {**batch, "output": model(**batch["inputs"], output_hidden_states=True)}
            for batch in loader
        )
        joined = sampler.collect(outputs, pad=pad | {"output": 0})

    output = joined["output"]
    print(f"{type(output).__name__}, last hidden state {list(output.hidden_states[-1].shape)}")
    print(f"loss: {torch.nn.functional.cross_entropy(output.logits, joined['label']):.4f}")
    for row in tt.uncollate({"text": joined["text"], "scores": output.logits.softmax(1)}):
        score, label = row["scores"].max(0)
        print(f"{model.config.id2label[int(label)]} {score:.3f} {row['text']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
