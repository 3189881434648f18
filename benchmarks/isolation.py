"""Each case in a process of its own, so that no figure depends on what ran before."""

import importlib
import json
import subprocess
import sys

import numpy as np
import torch

from .harness import measure


def measure_in_new_process(module, case, rounds):
    """The times on one thread, and on the default number."""
    print(f"timing {case.name}", file=sys.stderr)
    command = [sys.executable, "-m", __spec__.name, module.__name__, case.name, str(rounds)]
    return json.loads(subprocess.check_output(command))


def _measure(module_name, case_name, rounds):
    torch.manual_seed(0)
    np.random.seed(0)
    cases = importlib.import_module(module_name).cases()
    case = next(case for case in cases if case.name == case_name)
    times = []
    for threads in (1, torch.get_num_threads()):
        torch.set_num_threads(threads)
        times.append(measure(case, int(rounds)))
    print(json.dumps(times))


if __name__ == "__main__":
    _measure(*sys.argv[1:])
