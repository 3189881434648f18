"""The package works when installed outside the checkout, with a compiler and without."""

import shutil
import subprocess
import sysconfig

import pytest
from helpers import ROOT, run_python

needs_compiler = pytest.mark.skipif(
    not shutil.which(sysconfig.get_config_var("CC").split()[0]), reason="needs a C compiler"
)

LIBRARIES = [sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
USE = """
import importlib.resources, sys
sys.path[:0] = sys.argv[1:]
import torch, treetorch as tt
files = [m.__file__ for name, m in sys.modules.items() if name.startswith("treetorch.")]
print(all(file.startswith(sys.argv[1]) for file in files))
print((importlib.resources.files(tt) / "py.typed").is_file())
print(tt.num_rows(tt.cat(tt.iter_batches({"x": torch.ones(5)}, 2))), tt.COMPILED)
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.delenv("TREETORCH_PURE", raising=False)
    # What is checked is that it builds and runs. Optimising and caching bytecode only take time.
    monkeypatch.setenv("CFLAGS", "-O0 -g0")
    monkeypatch.setenv("PIP_COMPILE", "0")
    source = tmp_path / "source"
    built = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "treetorch", source / "treetorch", ignore=built)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    return source


def as_wheel(source):
    run_python("-m", "build", "--wheel", source)
    return next((source / "dist").glob("*.whl"))


def as_sdist(source):
    run_python("-m", "build", "--sdist", source)
    return next((source / "dist").glob("*.tar.gz"))


def as_git_url(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=test"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return f"git+{source.as_uri()}"


def install_and_use(package, target):
    run_python("-m", "pip", "install", "--no-deps", "--no-cache-dir", "--target", target, package)
    # With `-S`, an editable install of the checkout cannot lend its extension.
    return run_python("-S", "-c", USE, target, *LIBRARIES).split()


@needs_compiler
@pytest.mark.parametrize("package", [as_wheel, as_sdist, as_git_url])
def test_installed(package, source, tmp_path):
    assert install_and_use(package(source), tmp_path / "target") == ["True", "True", "5", "True"]
    walk, kernels = (tmp_path / "target").rglob("*.so")
    assert b"libtorch" not in walk.read_bytes() + kernels.read_bytes()


def test_installed_without_a_compiler(source, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    assert install_and_use(source, tmp_path / "target") == ["True", "True", "5", "False"]
