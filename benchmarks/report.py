"""The results as Markdown tables and a chart."""

import dataclasses
import re
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import NullLocator

from .harness import LIMIT, OURS, Case

DOCS = Path(__file__).parent.parent / "docs"


@dataclasses.dataclass
class Result:
    case: Case
    one_thread: dict[str, float]
    default_threads: dict[str, float]
    interpreted: dict[str, float]

    def fastest_peer(self, times):
        return min(self.case.peers, key=times.get)

    def speedup(self, times):
        return times[self.fastest_peer(times)] / times[OURS]


def duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= scale or unit == "µs":
            return f"{seconds / scale:.3g}\N{NO-BREAK SPACE}{unit}".replace("1e+03", "1000")


def table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def speed_row(result):
    times = result.one_thread
    return [
        result.case.name,
        duration(times[OURS]),
        result.fastest_peer(times),
        f"**{result.speedup(times):.2f}x**",
        f"{result.speedup(result.default_threads):.2f}x",
        f"{result.speedup(result.interpreted):.2f}x",
    ]


def speed_table(results):
    header = ["Work", "Time", "Fastest peer", "Speed-up", "All threads", "Interpreted"]
    return table(header, map(speed_row, results))


def detail_row(result):
    times = result.one_thread
    rest = [name for name in times if name not in (OURS, LIMIT, result.fastest_peer(times))]
    return [
        result.case.name,
        f"{times[OURS] / times[LIMIT]:.2f}x" if LIMIT in times else "",
        ", ".join(f"{name} {times[name] / times[OURS]:.1f}x" for name in rest),
    ]


def detail_table(results):
    return table(["Work", "Time over bare torch", "Speed-up over others"], map(detail_row, results))


def oldest_table(measured):
    rows = []
    for case, usual, times in measured:
        fastest = min(case.peers, key=times.get)
        cells = [f"{times[peer] / times[OURS]:.2f}x {peer}" for peer in (usual, fastest)]
        rows.append([case.name, duration(times[OURS]), *cells])
    return table(["Work", "Time", "Against the usual peer", "Against the fastest"], rows)


def padding_table(shares):
    return table(["Order", "Padding"], [[name, f"{share:.1%}"] for name, share in shares.items()])


def size(nbytes):
    unit, scale = ("MiB", 2**20) if nbytes >= 2**20 else ("KiB", 2**10)
    return f"{nbytes / scale:.0f}\N{NO-BREAK SPACE}{unit}"


def cost_table(title, costs):
    rows = [[name, duration(time), size(peak)] for name, (time, peak) in costs.items()]
    return table([title, "Time", "Peak memory"], rows)


def scale_table(ordering):
    times = {
        "Making a loader that groups ten million rows by length": ordering[0],
        "The first batch of its epoch": ordering[1],
    }
    return table(["Work", "Time"], [[name, duration(time)] for name, time in times.items()])


def mapped_table(mapped):
    rows = [[f"`{name}`", *map(duration, times)] for name, times in mapped.items()]
    return table(["Data", "`BatchLoader`", "A spawned worker, with its start"], rows)


def loop_table(times):
    alone = times.pop(LIMIT)
    names = {OURS: "`BatchLoader(transform=..., threads=1)`"}
    rows = [[names.get(n, n), duration(t), f"{t / alone:.2f}x"] for n, t in times.items()]
    return table(["Loop", "Time", "Over its steps alone"], rows)


def cold_table(cold):
    rows = [
        [work, duration(own := times.pop(OURS)), *[f"{time / own:.2f}x" for time in times.values()]]
        for work, times in cold.items()
    ]
    peers = [f"Speed-up over {peer}" for peer in next(iter(cold.values()))]
    return table(["Work", "Time", *peers], rows)


def others_table(results):
    def speedup(times, name):
        return f"{times[name] / times[OURS]:.2f}x"

    rows = [
        [one.case.name, name, speedup(one.one_thread, name), speedup(one.default_threads, name)]
        for one in results
        for name in one.case.others
    ]
    return table(["Work", "Contender", "Speed-up", "All threads"], rows)


def workers_table(workers):
    rows = [[count, *map(size, sizes)] for count, sizes in workers.items()]
    return table(["Rows", "`copy=False`", "The copy"], rows)


def files_table(epochs):
    rows = [
        [name, f"{stored / 1e9:.2f} GB", f"{count:,}", duration(time), size(most)]
        for name, (stored, count, time, most) in epochs.items()
    ]
    return table(["Data", "Files", "Rows", "Time", "Most memory"], rows)


def fixed_cost_table(costs):
    cells = [(f"`{verb}`", duration(time)) for verb, time in costs.items()]
    rows = [sum(cells[start : start + 4], ()) for start in range(0, len(cells), 4)]
    return table(["Verb", "Time"] * 4, rows)


def growth_table(growth):
    rows = [
        [
            name,
            duration(small.seconds),
            f"{large.seconds / small.seconds:.1f}x",
            f"{large.bare_seconds / small.bare_seconds:.1f}x",
            f"{small.peak / 2**20:.0f} MiB",
            f"{large.peak / 2**20:.0f} MiB",
        ]
        for name, (small, large) in growth.items()
    ]
    header = ["Work", "Time", "At ten times", "Bare torch at ten times"]
    return table([*header, "Peak extra memory", "At ten times"], rows)


def draw_chart(results):
    speedups = [result.speedup(result.one_thread) for result in results]
    labels = [f"{r.case.name} ({r.fastest_peer(r.one_thread)})" for r in results]
    figure, axes = plt.subplots(figsize=(10, 0.27 * len(results) + 1), layout="constrained")
    colours = ["#2a6fb0" if speedup >= 1 else "#c4442e" for speedup in speedups]
    bars = axes.barh(labels, [speedup - 1 for speedup in speedups], left=1, color=colours)
    axes.bar_label(bars, [f"{speedup:.2f}x" for speedup in speedups], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(*speedups, 1) / 1.7, max(speedups) * 1.7))
    axes.set_ylim(len(results) - 0.4, -0.6)
    ticks = (0.2, 0.5, 1, 2, 5, 10, 20)
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.tick_params(labelsize=8)
    axes.set_xlabel("Speed-up over the fastest peer, one thread")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speedups.png", dpi=110)


def write_docs(sections):
    """Replace what stands between `<!-- name -->` and `<!-- end -->` in the performance page."""
    page = DOCS / "performance.md"
    text = page.read_text()
    for name, content in sections.items():
        block = f"<!-- {name} -->\n\n{content}\n\n<!-- end -->"
        text = re.sub(f"<!-- {name} -->.*?<!-- end -->", block, text, count=1, flags=re.DOTALL)
    page.write_text(text)
