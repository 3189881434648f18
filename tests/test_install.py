"""The package works when installed outside the checkout."""

import shutil
import subprocess

import pytest
from helpers import ROOT, run_python

USE = """
import importlib.resources, sys
sys.path.insert(0, sys.argv[1])
import torch, treetorch as tt
print(tt.__file__.startswith(sys.argv[1]), (importlib.resources.files(tt) / "py.typed").is_file())
print(tt.num_rows(tt.cat(tt.iter_batches({"x": torch.ones(5)}, 2))))
"""


def as_wheel(source):
    run_python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", source / "dist", source)
    return next((source / "dist").glob("*.whl"))


def as_git_url(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=test"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_installed(package, tmp_path):
    source, target = tmp_path / "source", tmp_path / "target"
    shutil.copytree(ROOT / "treetorch", source / "treetorch")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    run_python("-m", "pip", "install", "--no-deps", "--target", target, package(source))
    assert run_python("-c", USE, target).split() == ["True", "True", "5"]
