"""Run the tests with each set of versions in versions.json. Its Pythons must be on the PATH."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VERSIONS = {row["python"]: row for row in json.loads((ROOT / ".ci" / "versions.json").read_text())}
PYTEST = ["-m", "pytest", "--quiet", "--numprocesses=auto", "--maxprocesses=8", "--dist=loadgroup"]


def interpreter(version):
    if version == "{}.{}".format(*sys.version_info):
        return sys.executable
    return shutil.which(f"python{version}") or sys.exit(f"python{version} is not on the PATH.")


def copy_of_the_checkout(folder):
    """Each Python compiles the extensions in a copy of its own. Its venv stays between runs."""
    for old in folder.glob("*"):
        if old.name != ".venv":
            (shutil.rmtree if old.is_dir() else os.remove)(old)
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def passes(python, torch, numpy, pytest_arguments):
    folder = copy_of_the_checkout(ROOT / "build" / "matrix" / python)
    own = folder / ".venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    pins = [f"torch=={torch}.*", f"numpy=={numpy}.*"]
    commands = [
        [interpreter(python), "-m", "venv", ".venv"],
        [own, "-m", "pip", "install", "--quiet", *pins],
        [own, "-m", "pip", "install", "--quiet", "--editable", ".[test]", *pins],
        [own, "tests/main_job.py", "--compiled"],
        [own, *PYTEST, *pytest_arguments],
    ]
    environment = {**os.environ, "OMP_WAIT_POLICY": "passive"}
    return not any(subprocess.call(command, cwd=folder, env=environment) for command in commands)


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--python", choices=VERSIONS, help="run just the set with this Python")
    options, rest = parser.parse_known_args()
    rows = [VERSIONS[options.python]] if options.python else list(VERSIONS.values())
    outcomes = [passes(**row, pytest_arguments=rest) for row in rows]
    for row, has_passed in zip(rows, outcomes, strict=True):
        print("passed" if has_passed else "FAILED", *(f"{k} {v}" for k, v in row.items()), sep=", ")
    sys.exit(not all(outcomes))


if __name__ == "__main__":
    main()
