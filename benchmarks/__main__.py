"""Time every verb beside its peers, and print the tables."""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import torch

import treetorch as tt

from . import (
    batching,
    buffers,
    costs,
    hdf5,
    joining,
    loaders,
    mapping,
    replay,
    report,
    sequences,
    shards,
    tables,
    transforms,
    views,
)
from .isolation import measure_in_checkout, measure_in_new_processes

PACKAGES = ("torch", "optree", "numpy", "delu", "tensordict", "lightning-fabric", "jax")
PACKAGES += ("transformers", "datasets", "grain", "trl", "h5py", "pyarrow", "polars", "pandas")
THREADS = torch.get_num_threads()  # the extras lower it
EPOCH_SIZES = (10**6, 10**9, 10**12)
# Each is a table of docs/performance.md.
PARTS = {
    "verbs": (batching, sequences, shards, buffers, joining, loaders, mapping),
    "views": (views,),
    "steps": (replay, transforms),
    "feeding": (hdf5,),
    "tables": (tables,),
}
# What is measured with the oldest torch too: a module, some of its cases, and the usual peer.
OLDEST = (
    (batching, "^shuffled epoch, (200|16|10)", "index_select by hand"),
    (sequences, "text, batch 32$", "pad_sequence by hand"),
    (shards, "shards of tabular", "the same in one tree"),
    (joining, "^collate, 256 nested samples of tensors", "default_collate"),
)


def setting():
    with open("/proc/cpuinfo") as lines:
        names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
        processor = next(names, platform.machine())
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return (
        f"{processor}, {os.cpu_count()} cores ({THREADS} threads by default), "
        f"{gpu}. Python {platform.python_version()}, {packages}."
    )


def compare(part, pattern, rounds):
    return [
        report.Result(case, *measure_in_new_processes(module, case, rounds, THREADS))
        for module in PARTS[part]
        for case in module.cases()
        if re.search(pattern, case.name)
    ]


def printed_by(module):
    return json.loads(subprocess.check_output([sys.executable, "-m", f"benchmarks.{module}"]))


def real_data():
    torch.set_num_threads(1)
    return {
        "padding": report.padding_table(sequences.padding_shares()),
        "start": report.cost_table(
            "Rows", {f"{n:,}": batching.start_of_an_epoch(n) for n in EPOCH_SIZES}
        ),
        "scale": report.scale_table(sequences.seconds_to_order(10_000_000)),
    }


def feeding():
    return {
        "loop": report.loop_table(printed_by("training")),
        "cold": report.cold_table(printed_by("cold")),
        "mapped": report.mapped_table(printed_by("mapped")),
    }


def large_tables(results):
    measured = printed_by("large_tables")
    return {
        "tables against others": report.others_table(results),
        "workers": report.workers_table(measured["workers"]),
        "large tables": report.files_table(measured["epochs"]),
    }


def with_oldest_torch(checkout, rounds):
    times = [
        (case, peer, measure_in_checkout(checkout, module, case, rounds))
        for module, pattern, peer in OLDEST
        for case in module.cases()
        if re.search(pattern, case.name)
    ]
    return {"oldest": report.oldest_table(times)}


def print_costs(rounds):
    torch.set_num_threads(1)
    ours, base = map(costs.import_times(rounds).get, ("treetorch", "torch"))
    print(
        f"\n`import treetorch` takes {ours:.2f} s, and `import torch` {base:.2f} s.",
        report.fixed_cost_table(costs.fixed_costs()),
        report.growth_table(costs.growth()),
        sep="\n\n",
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--part", choices=PARTS, help="run just one of the tables")
    parser.add_argument(
        "--only", default="", help="run just the cases whose name matches this regex"
    )
    parser.add_argument(
        "--oldest", type=Path, help="a checkout whose .venv has the oldest torch, to run cases in"
    )
    parser.add_argument("--write-docs", action="store_true", help="update docs/performance.md")
    options = parser.parse_args()
    if not tt.COMPILED:
        parser.error("the extensions are not in use, and the benchmark compares both builds.")
    if options.write_docs and (options.part or options.only or not options.oldest):
        parser.error("the manual's figures come from one whole run, with --oldest.")
    show({"setting": setting()}, options)
    for part in [options.part] if options.part else PARTS:
        run(part, options)
    if options.oldest:
        show(with_oldest_torch(options.oldest.resolve(), options.rounds), options)


def show(sections, options):
    print(*sections.values(), sep="\n\n", end="\n\n", flush=True)
    if options.write_docs:
        report.write_docs(sections)


def run(part, options):
    results = compare(part, options.only, options.rounds)
    if not results:
        return
    sections = {part: report.speed_table(results)}
    has_extras = part == "verbs" and not options.only
    if has_extras:
        sections.update(real_data())
    if part == "views" and not options.only:
        sections["views at scale"] = report.cost_table("Work", views.at_scale())
    if part == "feeding" and not options.only:
        sections.update(feeding())
    if part == "tables" and not options.only:
        sections.update(large_tables(results))
    show(sections, options)
    print(report.detail_table(results), end="\n\n")
    if has_extras and options.write_docs:
        report.draw_chart(results)
    if has_extras:
        print_costs(options.rounds)


if __name__ == "__main__":
    main()
