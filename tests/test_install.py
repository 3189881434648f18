"""The package works when installed outside the checkout, with a compiler and without."""

import json
import re
import shutil
import subprocess
import sysconfig

import pytest
from helpers import ROOT, run_python

from treetorch._tree.torch_private import PROBED_RELEASES

COMPILER = sysconfig.get_config_var("CC")  # None on Windows, where setuptools looks for one
EXTENSION = ".so" if COMPILER else ".pyd"
needs_compiler = pytest.mark.skipif(
    bool(COMPILER) and not shutil.which(COMPILER.split()[0]), reason="needs a C compiler"
)
can_hide_compiler = pytest.mark.skipif(not COMPILER, reason="this platform does not read CC")

LIBRARIES = [sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
USE = """
import importlib.resources, sys
sys.path[:0] = sys.argv[1:]
import treetorch as tt, main_job
main_job.run()
files = [m.__file__ for name, m in sys.modules.items() if name.startswith("treetorch.")]
print(all(file.startswith(sys.argv[1]) for file in files))
print((importlib.resources.files(tt) / "py.typed").is_file())
print(tt.COMPILED)
"""


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.delenv("TREETORCH_PURE", raising=False)
    # What is checked is that it builds and runs. Optimising and caching bytecode only take time.
    monkeypatch.setenv("CFLAGS", "-O0 -g0")
    monkeypatch.setenv("PIP_COMPILE", "0")
    source = tmp_path / "source"
    built = shutil.ignore_patterns(f"*{EXTENSION}", "__pycache__")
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
    assert install_and_use(package(source), tmp_path / "target") == ["True", "True", "True"]
    walk, kernels = (tmp_path / "target").rglob(f"*{EXTENSION}")
    assert b"libtorch" not in walk.read_bytes() + kernels.read_bytes()


@can_hide_compiler
def test_installed_without_a_compiler(source, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    assert install_and_use(source, tmp_path / "target") == ["True", "True", "False"]


@can_hide_compiler
def test_a_wheel_to_publish_is_not_built_without_its_extensions(source, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    monkeypatch.setenv("CIBUILDWHEEL", "1")
    with pytest.raises(AssertionError):
        as_wheel(source)
    assert not list(source.rglob("*.whl"))


def test_the_check_of_a_wheel_fails_without_the_extensions(monkeypatch):
    monkeypatch.setenv("TREETORCH_PURE", "1")
    with pytest.raises(AssertionError, match="These extensions were not built"):
        run_python(ROOT / "tests" / "main_job.py", "--compiled")


def test_the_manual_names_the_versions_that_are_run():
    matrix = json.loads((ROOT / ".ci" / "versions.json").read_text())
    page = (ROOT / "docs" / "limits.md").read_text()
    named = re.findall(r"^\| (3\.\d+) \| (\S+) \| (\S+) \|", page, re.MULTILINE)
    assert named == [(row["python"], row["torch"], row["numpy"]) for row in matrix]
    assert tuple(row["torch"] for row in matrix) == PROBED_RELEASES
