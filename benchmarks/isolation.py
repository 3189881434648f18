"""Each case in a process of its own, so that no figure depends on what ran before."""

import importlib
import json
import os
import subprocess
import sys

import numpy as np
import torch

from .harness import measure


def measure_in_new_processes(module, case, rounds, threads):
    """The times on one thread, on `threads`, and on one without the extensions."""
    print(f"timing {case.name}", file=sys.stderr)
    command = [sys.executable, "-m", __spec__.name, module.__name__, case.name, str(rounds)]

    def run(pure, count):
        # pyarrow and polars take their numbers of threads from these, when they are imported.
        threads = dict.fromkeys(["OMP_NUM_THREADS", "POLARS_MAX_THREADS"], str(count))
        environment = {**os.environ, "TREETORCH_PURE": pure, **threads}
        return json.loads(subprocess.check_output([*command, str(count)], env=environment))

    return run("0", 1), run("0", threads), run("1", 1)


def measure_in_checkout(checkout, module, case, rounds):
    """The times on one thread, with the versions that another checkout has in its venv."""
    command = [checkout / ".venv/bin/python", "-m", __spec__.name, module.__name__, case.name]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output([*command, str(rounds), "1"], cwd=checkout, env=environment)
    return json.loads(printed)


def _measure(module_name, case_name, rounds, threads):
    torch.manual_seed(0)
    np.random.seed(0)
    cases = importlib.import_module(module_name).cases()
    case = next(case for case in cases if case.name == case_name)
    torch.set_num_threads(int(threads))
    print(json.dumps(measure(case, int(rounds))))


if __name__ == "__main__":
    _measure(*sys.argv[1:])
