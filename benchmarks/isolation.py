"""Each case in a process of its own, so that no figure depends on what ran before."""

import functools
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
    run = functools.partial(_in_new_process, module, case, rounds)
    return run(), run(threads=threads), run(pure="1")


def measure_in_checkout(checkout, module, case, rounds):
    """The times on one thread, with the versions that another checkout has in its venv."""
    python = checkout / ".venv/bin/python"
    return _in_new_process(module, case, rounds, python=python, folder=checkout)


def _in_new_process(module, case, rounds, threads=1, pure="0", python=sys.executable, folder=None):
    command = [python, "-m", __spec__.name, module.__name__, case.name, str(rounds), str(threads)]
    # pyarrow and polars take their numbers of threads from these, when they are imported.
    counts = dict.fromkeys(["OMP_NUM_THREADS", "POLARS_MAX_THREADS"], str(threads))
    environment = {**os.environ, "TREETORCH_PURE": pure, **counts}
    return json.loads(subprocess.check_output(command, cwd=folder, env=environment))


def _measure(module_name, case_name, rounds, threads):
    torch.manual_seed(0)
    np.random.seed(0)
    cases = importlib.import_module(module_name).cases()
    case = next(case for case in cases if case.name == case_name)
    torch.set_num_threads(int(threads))
    print(json.dumps(measure(case, int(rounds))))


if __name__ == "__main__":
    _measure(*sys.argv[1:])
