"""Fine-tune DistilGPT2 to write dates in words, on packs in which only the answers count.

Needs transformers, and downloads the model. Another causal model may be named instead.
"""

import datetime
import sys

import torch
import transformers

import treetorch as tt


def examples(count):
    days = [datetime.date(1990, 1, 1) + datetime.timedelta(97 * n) for n in range(count)]
    return [f"In words, {day} is" for day in days], [f" {day.day} {day:%B %Y}." for day in days]


def loaders(tokenizer):
    """For training, and for held-out examples."""
    prompts, answers = (tt.Ragged.from_rows(tokenizer(x)["input_ids"]) for x in examples(160))
    prompts = prompts[:, -32:]
    ignored = tt.tree.map(lambda ids: torch.full_like(ids, -100), prompts)
    data = {
        "input_ids": tt.cat([prompts, answers], dim=1),
        "labels": tt.cat([ignored, answers], dim=1),
    }
    is_held_out = torch.arange(len(prompts)) % 8 == 0
    for rows in (~is_held_out, is_held_out):
        packs = tt.data.Packs(tt.data.Subset(data, rows), 64, pad={"labels": -100})
        yield tt.BatchLoader(packs, 3, shuffle=True)


@torch.no_grad()
def mean_loss(model, loader):
    """Over the tokens of the answers."""
    total = tokens = 0
    for batch in loader:
        inputs = batch.causal_lm()
        count = int((inputs["labels"] != -100).sum())
        total, tokens = total + count * model(**inputs).loss.item(), tokens + count
    return total / tokens


def main(name="distilbert/distilgpt2"):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    training, held_out = loaders(transformers.AutoTokenizer.from_pretrained(name))
    print(f"loss before: {mean_loss(model, held_out):.3f}")

    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-4, fused=True)
    for batch in training:
        model(**batch.causal_lm()).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print(f"loss after {len(training)} steps: {mean_loss(model.eval(), held_out):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
