"""Each example runs, as a user would run it."""

import importlib
import re

import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from helpers import ROOT, needs_tracing, run_python
from tiny_bert import new_model, new_tokenizer

import treetorch as tt

EXAMPLES = ROOT / "examples"
ON_TWO_RANKS = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
ON_TWO_RANKS += ["--nproc-per-node=2"]


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(name, *arguments):
        importlib.import_module(name).main(*arguments)
        return capsys.readouterr().out

    return run


def number_after(label, output):
    return float(re.search(rf"{label}: ([\d.]+)", output)[1])


def test_digits(run):
    output = run("digits")
    assert number_after("test accuracy", output) > 95
    assert "float32[360, 10]" in output
    assert f"compiled build: {tt.COMPILED}" in output


@needs_tracing
def test_functional_mlp(run):
    output = run("functional_mlp")
    assert number_after("test accuracy", output) > 90
    assert "first layer unchanged: True" in output


def test_per_sample_gradients(run):
    assert number_after("largest norm", run("per_sample_gradients")) == 1


def test_ensemble(run):
    output = run("ensemble")
    assert number_after("outside the data", output) > 3 * number_after("inside the data", output)


def test_ppo(run):
    output = run("ppo")
    assert number_after("first 30 episodes", output) < 40
    assert number_after("last 30 episodes", output) > 120


def test_custom_node(run):
    assert run("custom_node").splitlines()[-3:] == [
        "batch means: [1.67, 1.67]",
        "gradient: [0.5, 0.0, 0.5]",
        "row means: [2.0, 1.0, 1.0, 2.0]",
    ]


def test_save_and_load(run):
    assert run("save_and_load") == "restored: 2 layers at step 1000\n"


def test_sentiment_on_a_tiny_model(run, tmp_path):
    model, tokenizer = new_model(), new_tokenizer()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    output = run("sentiment", tmp_path)
    texts, labels = zip(*importlib.import_module("sentiment").REVIEWS, strict=True)
    inputs = tokenizer(list(texts), padding=True, return_tensors="pt")
    loss = model(**inputs, labels=torch.tensor(labels)).loss.item()
    assert number_after("loss", output) == pytest.approx(loss, abs=1e-4)
    assert tuple(line.split(maxsplit=2)[2] for line in output.splitlines()[2:]) == texts


def test_distributed_training():
    output = run_python(*ON_TWO_RANKS, EXAMPLES / "distributed_training.py")
    assert "2 ranks agree with one process on 359 rows" in output
    assert number_after("test accuracy", output) > 85


def test_language_model(run, tmp_path):
    output = run("language_model", tmp_path / "predictions.parquet", 1)
    assert number_after("percent padding", output) < 10
    assert number_after("next tokens right", output) > 3  # chance is 0.1
    table = pq.read_table(tmp_path / "predictions.parquet").to_pylist()
    assert f"wrote {len(table)} rows" in output and len({row["length"] for row in table}) > 50
    assert all(len(row["prediction"]) == len(row["input_ids"]) == row["length"] for row in table)


def test_fine_tuning(run):
    try:
        transformers.AutoConfig.from_pretrained("distilbert/distilgpt2")
    except OSError:
        pytest.skip("needs to download distilbert/distilgpt2")
    output = run("fine_tuning")
    assert number_after("loss before", output) > 3 and number_after("steps", output) < 0.3


def test_pretraining_on_two_ranks_resumes_on_one(run, tmp_path):
    stopped = run_python(*ON_TWO_RANKS, EXAMPLES / "pretraining.py", tmp_path / "stopped", 10)
    resumed = run("pretraining", tmp_path / "stopped", 25)
    unbroken = run("pretraining", tmp_path / "unbroken", 25)
    assert "step 15" not in stopped and "step 10" not in resumed
    losses = [
        [number_after(f"step {step}", output) for step in range(5, 26, 5)]
        for output in (stopped + resumed, unbroken)
    ]
    assert losses[0] == pytest.approx(losses[1], abs=2e-3) and losses[0][-1] < losses[0][0] - 1


def test_forecasting(run):
    output = run("forecasting")
    assert number_after("model", output) < 0.6 < 2 < number_after("mean of the past", output)
    assert f"over {12 * (70 - 7 + 1)} windows" in output


def test_augmentation_resumes_within_an_epoch_to_the_same_losses(run, tmp_path):
    stopped = run("augmentation", tmp_path / "stopped", 60)
    assert 0 < torch.load(tmp_path / "stopped/checkpoint.pt")[1]["loader"]["position"] < 1000
    resumed = run("augmentation", tmp_path / "stopped", 300)
    unbroken = run("augmentation", tmp_path / "unbroken", 300)
    assert stopped.splitlines()[:-1] + resumed.splitlines() == unbroken.splitlines()
    assert "step 60" not in resumed and number_after("test accuracy", unbroken) > 90


def test_tabular(run, tmp_path):
    output = run("tabular", tmp_path)
    assert (
        number_after("error of the model", output) < number_after("error of the mean", output) / 3
    )
    predictions = pq.read_table(tmp_path / "predictions.parquet")
    given = pyarrow.csv.read_csv(tmp_path / "rentals.csv")
    assert predictions["day"].equals(given["day"]) and predictions["docks"].equals(given["docks"])
    assert predictions["docks"].null_count > 100


def test_packs_of_parquet_files_on_two_ranks(tmp_path):
    output = run_python(*ON_TWO_RANKS, EXAMPLES / "parquet_packs.py", tmp_path)
    assert number_after("last loss", output) < number_after("first loss", output) - 1.5
    lengths = tt.from_table(pq.read_table(tmp_path))["input_ids"].lengths()
    assert number_after("tokens seen", output) == lengths.sum()
