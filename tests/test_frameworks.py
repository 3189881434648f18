"""Under Lightning, Accelerate and `Trainer`, each row is trained on once an epoch, and resumed."""

import functools
import json

import accelerate_runs
import lightning_runs
import pytest
import torch
from helpers import run_python, tree_error
from lightning import LightningModule
from lightning import Trainer as LightningTrainer
from tiny_bert import TEXTS, new_model, new_tokenizer
from torch.utils.data import DataLoader
from transformers import (
    BertForTokenClassification,
    DataCollatorForTokenClassification,
    Trainer,
    TrainingArguments,
)

import treetorch as tt

# One worker runs them all, so that each set of processes starts once.
pytestmark = pytest.mark.xdist_group("frameworks")


def by_rank(folder):
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in (0, 1)]


def assert_each_row_as_often_as_it_should(ranks, run, rows):
    orders = [
        [
            row
            for rank in ranks
            for step in rank[run]["steps"]
            if step[0] == epoch
            for row in step[1]
        ]
        for epoch in range(3)
    ]
    for order in orders:
        if "weighted" in run:  # the even rows weigh nothing
            assert len(order) == rows and all(row % 2 for row in order)
        else:
            assert sorted(order) == list(range(rows))
    assert len(set(map(tuple, orders))) == 3


def assert_resumes(ranks, whole, resumed, steps_before):
    for rank in ranks:
        assert rank[resumed]["steps"] == rank[whole]["steps"][steps_before:]
        assert rank[resumed]["weight"] == rank[whole]["weight"]


@pytest.fixture(scope="module")
def lightning(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lightning")
    run_python(lightning_runs.__file__, folder)
    return by_rank(folder)


@pytest.mark.parametrize("loader", lightning_runs.LOADERS)
def test_lightning_trains_on_each_row_once_an_epoch(lightning, loader):
    assert_each_row_as_often_as_it_should(lightning, loader, lightning_runs.ROWS)
    for variant in ("rebuilt", "frozen"):
        assert_resumes(lightning, loader, f"{loader} {variant}", 0)


def test_a_loader_may_be_built_before_lightning_starts_its_processes(lightning):
    assert_resumes(lightning, "batch_loader", "built before the group", 0)


def test_lightning_validates_tests_and_predicts_as_one_process_would(lightning):
    rows = list(range(lightning_runs.EVALUATED_ROWS))
    for number, rank in enumerate(lightning):
        found = rank["evaluation"]
        assert found["steps"] == rank["batch_loader"]["steps"]
        assert found["rows"] == rows[number::2] * 2
        assert found["mean"] == sum(rows) / len(rows)
        assert found["predicted"] == list(map(str, rows))
        assert found["sampled"] == list(map(str, range(lightning_runs.ROWS)))
        assert found["logged"] == found["mean"]


def test_ranks_that_share_a_model_under_lightning_must_be_given_their_rank(lightning):
    first, second = (rank["tensor parallel"] for rank in lightning)
    assert "data_parallel=1" in first["default"] and "Pass rank=" in first["default"]
    assert first == second and len(first["given"]) == 6 * lightning_runs.EPOCHS


class OnOneProcess(lightning_runs.Model):
    def __init__(self, workers, saves_the_sampler):
        self.sampler = tt.data.BatchSampler(lightning_runs.ROWS, 8, shuffle=True, seed=0)
        dataset = tt.data.TreeDataset(lightning_runs.data())
        options = {"collate_fn": tt.collate, "num_workers": workers}
        super().__init__(lambda: DataLoader(dataset, batch_sampler=self.sampler, **options))
        self.saves_the_sampler = saves_the_sampler

    def on_save_checkpoint(self, checkpoint):
        checkpoint["sampler"] = self.sampler.state_dict()

    def on_load_checkpoint(self, checkpoint):
        if self.saves_the_sampler:
            self.sampler.load_state_dict(checkpoint["sampler"])


def steps_of(model, checkpoint=None, **options):
    trainer = lightning_runs.new_trainer(strategy="auto", devices=1, **options)
    trainer.fit(model, ckpt_path=checkpoint)
    return model.steps


@pytest.mark.parametrize("workers", [0, 1])
def test_lightning_resumes_a_data_loader_exactly_from_the_samplers_state(workers, tmp_path):
    whole = steps_of(OnOneProcess(workers, True), save_in=tmp_path)
    for name, steps in lightning_runs.CHECKPOINTS.items():
        assert steps_of(OnOneProcess(workers, True), tmp_path / f"{name}.ckpt") == whole[steps:]
    if workers:
        with pytest.raises(ValueError, match=r"before epoch 1 was chosen.*on_save_checkpoint"):
            steps_of(OnOneProcess(workers, False), tmp_path / "epoch0.ckpt")


def test_lightning_overfits_one_batch_or_raises():
    def model(shuffle):
        return lightning_runs.Model(
            lambda: tt.BatchLoader(lightning_runs.data(), 2, shuffle=shuffle)
        )

    steps = steps_of(model(False), overfit_batches=1, limit_val_batches=0)
    assert [rows for _, rows in steps] == [[0, 1]] * lightning_runs.EPOCHS
    with pytest.raises(ValueError, match="in a new order each epoch unless shuffle=False"):
        steps_of(model(True), overfit_batches=1, limit_val_batches=0)


@pytest.mark.parametrize("loader", lightning_runs.LOADERS)
@pytest.mark.parametrize(("checkpoint", "steps"), lightning_runs.CHECKPOINTS.items())
def test_lightning_resumes_exactly(lightning, loader, checkpoint, steps):
    if loader in ("data_loader", "sampled_loader") and steps % 3:
        # The manual says so: torch's DataLoader has no state, whatever its collate_fn.
        [(_, rows), *_] = lightning[0][f"{loader} {checkpoint}"]["steps"]
        assert rows in [rows for _, rows in lightning[0][loader]["steps"][:steps]]
    else:
        assert_resumes(lightning, loader, f"{loader} {checkpoint}", steps)


@pytest.fixture(scope="module")
def accelerate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("accelerate")
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    run_python("-m", "torch.distributed.run", *options, accelerate_runs.__file__, folder)
    return by_rank(folder)


@pytest.mark.parametrize("order", accelerate_runs.ORDERS)
def test_accelerate_trains_on_each_row_once_and_steps_on_the_last_batch(accelerate, order):
    assert_each_row_as_often_as_it_should(accelerate, order, accelerate_runs.ROWS)
    for rank in accelerate:
        assert [stepped for *_, stepped in rank[order]["steps"]] == [False, True, True] * 3


@pytest.mark.parametrize("order", accelerate_runs.ORDERS)
@pytest.mark.parametrize(("epoch", "done"), accelerate_runs.CHECKPOINTS)
def test_accelerate_resumes_exactly(accelerate, order, epoch, done):
    assert_resumes(accelerate, order, f"{order} {epoch}-{done}", 3 * epoch + done)


def test_a_sampler_does_not_let_accelerate_share_its_rows_again(accelerate):
    for rank in accelerate:
        assert all("Pass rank=0, world_size=1" in error for error in rank["shared twice"])
        assert rank["unprepared"] == list(range(16))
    assert sorted(accelerate[0]["dispatched"] + accelerate[1]["dispatched"]) == list(range(16))


def test_accelerate_repeats_no_row_of_a_sampler_that_drops(accelerate):
    assert accelerate[0]["drop_last"] + accelerate[1]["drop_last"] == list(range(10))


def test_a_samplers_state_is_refused_while_accelerate_draws_ahead(accelerate):
    assert all("resume with skip_first_batches" in rank["state"] for rank in accelerate)


def test_gather_for_metrics_returns_each_row_once(accelerate):
    rows = list(range(accelerate_runs.EVALUATED_ROWS))
    for rank in accelerate:
        assert rank["evaluation"] == {"rows": rows, "names": list(map(str, rows))}


def test_accelerate_does_not_share_a_batch_loaders_rows_twice(accelerate):
    rows = accelerate[0]["BatchLoader"] + accelerate[1]["BatchLoader"]
    assert sorted(rows) == list(range(accelerate_runs.ROWS))


def test_the_trainer_of_transformers_has_the_losses_of_its_own_collator(tmp_path):
    tokenizer = new_tokenizer()
    samples = [dict(tokenizer(text)) for text in TEXTS * 2]
    for sample in samples:
        sample["labels"] = [token % 2 for token in sample["input_ids"]]

    def losses(collator):
        torch.manual_seed(0)
        model = BertForTokenClassification(new_model().config)
        options = {"per_device_train_batch_size": 3, "learning_rate": 0.01, "logging_steps": 1}
        arguments = TrainingArguments(tmp_path, use_cpu=True, save_strategy="no", **options)
        trainer = Trainer(model, arguments, data_collator=collator, train_dataset=samples)
        trainer.train()
        return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]

    expected = losses(DataCollatorForTokenClassification(tokenizer))
    pad = {(): 0, "input_ids": tokenizer.pad_token_id, "labels": -100}
    assert losses(functools.partial(tt.collate, pad=pad)) == expected
    assert len(set(expected)) == 9
    tree_error(lambda: losses(functools.partial(tt.collate, pad=0)), "'labels': -100")


class Logging(LightningModule):
    def validation_step(self, batch, _):
        self.log("y", batch["y"].mean())


def quiet_trainer(**options):
    shown = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    return LightningTrainer(accelerator="cpu", **shown, **options)


@pytest.mark.parametrize("join", [tt.Ragged.from_rows, tt.Column])
def test_lightning_weights_what_is_logged_by_the_rows(join):
    data = {"ids": join([torch.ones(n) for n in (9, 1, 1, 1)]), "y": torch.tensor([1.0, 1, 0, 0])}
    [logged] = quiet_trainer().validate(Logging(), tt.BatchLoader(data, 2), verbose=False)
    assert logged["y"] == 0.5


def test_lightning_casts_a_ragged_and_leaves_the_batch_as_it_was():
    class Checking(LightningModule):
        def predict_step(self, batch, _):
            return batch["frames"].values.dtype, batch["frames"].offsets.tolist()

    batch = {"frames": tt.Ragged(torch.ones(300), [0, 257, 300])}
    loader = DataLoader([batch], batch_size=None)
    found = quiet_trainer(precision="bf16-true").predict(Checking(), loader)
    assert found == [(torch.bfloat16, [0, 257, 300])]
    assert batch["frames"].values.dtype == torch.float32
