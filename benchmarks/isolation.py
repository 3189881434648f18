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

    def run(pure, *counts):
        environment = {**os.environ, "TREETORCH_PURE": pure}
        return json.loads(subprocess.check_output([*command, *counts], env=environment))

    return *run("0", "1", str(threads)), *run("1", "1")


def _measure(module_name, case_name, rounds, *thread_counts):
    times = []
    for threads in thread_counts:
        torch.manual_seed(0)
        np.random.seed(0)
        # Made anew, since contenders that keep state have by now taken different numbers of steps.
        cases = importlib.import_module(module_name).cases()
        case = next(case for case in cases if case.name == case_name)
        torch.set_num_threads(int(threads))
        times.append(measure(case, int(rounds)))
    print(json.dumps(times))


if __name__ == "__main__":
    _measure(*sys.argv[1:])
