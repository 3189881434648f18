from concurrent.futures import ThreadPoolExecutor

import pytest
import ranks
import torch
import torch.distributed as dist
from helpers import group_of_one_rank, needs_cuda, run_python, tree_error

import treetorch as tt
from treetorch._distributed.collectives import transport_device


@pytest.mark.parametrize("size", [2, 3])
def test_real_processes(size, tmp_path):
    def run(rank):
        return run_python(ranks.__file__, rank, size, tmp_path / "store").split()

    with ThreadPoolExecutor(size) as pool:
        for words in pool.map(run, range(size)):
            assert all(check.__name__ in words for check in ranks.CHECKS)


@needs_cuda
@pytest.mark.parametrize("backend", ["nccl", "cuda:nccl", None])
def test_nccl(backend, tmp_path):
    output = tt.to(ranks.output_of(torch.arange(3)), "cuda")
    totals = {"on_gpu": torch.ones(2, device="cuda"), "on_cpu": torch.tensor(3), "seen": 4}
    with group_of_one_rank(tmp_path, backend):
        tt.tree.assert_close(tt.distributed.all_gather(output), output)
        tt.tree.assert_close(tt.distributed.all_reduce(totals), totals)


@pytest.mark.parametrize(
    ("config", "device"), [("cpu:gloo,cuda:nccl", "cpu"), ("cuda:nccl", "cuda:3")]
)
def test_buffers_go_where_the_group_has_a_backend(config, device, monkeypatch):
    monkeypatch.setattr(dist, "get_backend_config", lambda group: config)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    assert transport_device(None) == torch.device(device)


def test_a_group_made_without_naming_a_backend(tmp_path):
    with group_of_one_rank(tmp_path):
        assert tt.distributed.all_reduce(tt.distributed.all_gather(torch.ones(1))).tolist() == [1]


def test_without_a_group_both_return_the_values_of_their_input():
    output = ranks.output_of(torch.arange(3))
    tt.tree.assert_close(tt.distributed.all_gather(output), output)
    for op in ("sum", "mean", "min", "max"):
        totals = {"loss": torch.tensor(0.5), "seen": 3, "name": "a"}
        assert tt.distributed.all_reduce(totals, op) == totals


def test_without_a_group_bad_input_is_refused_all_the_same():
    tree_error(lambda: tt.distributed.all_gather([torch.tensor(1)]), "all_reduce", path=(0,))
    with pytest.raises(ValueError, match="op must be one of"):
        tt.distributed.all_reduce(1, "median")
