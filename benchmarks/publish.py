"""Makes the docs' tables and chart from saved benchmark results.

    python -m benchmarks.publish NAME [RESULTS.json]

merges a run into docs/results/NAME.json, and then rewrites docs/speedups.svg and whatever stands
between `<!-- results: NAME TOPIC... -->` and `<!-- end -->` in the docs. A topic is the stem of a
benchmark's file. Runs named NAME-SETTING time the peers in other settings, and the tables show the
lowest speed-up among them. The run named avx2 gets a column beside those of cpu.
"""

import json
import math
import re
import sys
from pathlib import Path
from xml.sax.saxutils import escape

from benchmarks.records import Comparison, Timing, duration, megabytes

DOCS = Path(__file__).resolve().parent.parent / "docs"
CHARTED = ("test_bce", "test_many_labels", "test_adam", "test_adam_8bit", "test_sparse_adam")
# Candidates that get a column of their own, and do not count as the fastest peer.
SIDE_COLUMNS = {
    "DeepSpeedCPUAdam": "Over DeepSpeed",
    "catfast, eager": "Over its eager call",
    "catfast, sparse targets": "Over its sparse targets",
    "catfast, plain float32": "Over its own float32",
    "textbook loop, float32": "Over the textbook loop",
}


def saved(name: str) -> list[Comparison]:
    by_work: dict[str, Comparison] = {}
    for path in sorted((DOCS / "results").glob(f"{name}*.json")):
        for each in map(Comparison.from_dict, json.loads(path.read_text())["comparisons"]):
            by_work[each.work] = min(each, by_work.get(each.work, each), key=speedup)
    return list(by_work.values())


def merge(name: str, source: Path) -> None:
    results, path = json.loads(source.read_text()), DOCS / "results" / f"{name}.json"
    earlier = json.loads(path.read_text()) if path.exists() else results
    if earlier["machine"] != results["machine"]:
        sys.exit(f"{path} is from another set-up; delete it, or choose another name")
    by_work = {(c["work"], c["device"]): c for c in earlier["comparisons"] + results["comparisons"]}
    rows = ",\n".join(json.dumps(comparison) for comparison in by_work.values())
    path.write_text(
        f'{{"machine": {json.dumps(results["machine"])},\n"comparisons": [\n{rows}\n]}}\n'
    )


def fastest_peer(comparison: Comparison) -> Timing:
    peers = [timing for timing in comparison.timings[1:] if timing.name not in SIDE_COLUMNS]
    return min(peers, key=lambda timing: timing.median)


def speedup(comparison: Comparison) -> float:
    return comparison.speedup_over(fastest_peer(comparison))


def cells(comparison: Comparison, with_avx2: Comparison | None) -> dict[str, str]:
    ours, peer = comparison.timings[0], fastest_peer(comparison)
    row = {
        "Work": comparison.work,
        "catfast": duration(ours.median),
        "Fastest peer": f"{peer.name}, {duration(peer.median)}",
        "Speed-up": f"**{speedup(comparison):.2f}×**",
    }
    if with_avx2:
        row["Both with AVX2"] = f"{speedup(with_avx2):.2f}×"
    for timing in comparison.timings:
        if timing.name in SIDE_COLUMNS:
            row[SIDE_COLUMNS[timing.name]] = f"{comparison.speedup_over(timing):.2f}×"
    if ours.peak_bytes is not None and peer.peak_bytes is not None and peer.peak_bytes > 2**19:
        row["Peak memory (peer)"] = f"{megabytes(ours.peak_bytes)} ({megabytes(peer.peak_bytes)})"
    if comparison.bandwidth_share:
        row["Bandwidth"] = f"{comparison.bandwidth_share:.0%}"
    return row


def table(name: str, topics: list[str]) -> str:
    # Augmentation is compared with the step that it is part of, which is no peer.
    chosen = [c for c in saved(name) if c.topic in topics and not c.work.startswith("augmentation")]
    with_avx2 = {each.work: each for each in saved("avx2") if name == "cpu"}
    rows = [cells(comparison, with_avx2.get(comparison.work)) for comparison in chosen]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def chart(comparisons: list[Comparison]) -> str:
    """Bars of the speed-up over the fastest peer, on a logarithmic scale."""
    left, per_doubling, pitch, top = 400, 70, 18, 44
    bottom = top + pitch * len(comparisons)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 {bottom + 8}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="16" font-weight="bold">Speed-up over the fastest peer</text>',
    ]
    for doublings in range(6):
        x = left + doublings * per_doubling
        parts.append(f'<path d="M{x} {top - 4}V{bottom}" stroke="#ccc"/>')
        parts.append(f'<text x="{x}" y="{top - 9}" text-anchor="middle">{2**doublings}×</text>')
    for index, comparison in enumerate(comparisons):
        ratio = speedup(comparison)
        y, length = top + index * pitch, math.log2(ratio) * per_doubling
        label = escape(comparison.work)
        parts += [
            f'<text x="{left - 30}" y="{y + 11}" text-anchor="end">{label}</text>',
            f'<path d="M{left} {y + 7}h{length:.1f}" stroke="#2a6fb0" stroke-width="12"/>',
            f'<text x="{left + max(length, 0) + 5:.1f}" y="{y + 11}">{ratio:.1f}×</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def main(name: str, source: str = ".benchmarks/catfast.json") -> None:
    merge(name, Path(source))
    for page in DOCS.glob("*.md"):
        page.write_text(
            re.sub(
                r"(<!-- results: (\S+) (.+?) -->\n).*?(?=<!-- end -->)",
                lambda found: found[1] + table(found[2], found[3].split()),
                page.read_text(),
                flags=re.DOTALL,
            )
        )
    charted = [each for topic in CHARTED for each in saved("cpu") if each.topic == topic]
    variants = ("pos_weight", "bfloat16", "autocast", "derivative")
    (DOCS / "speedups.svg").write_text(
        chart([c for c in charted if not any(v in c.work for v in variants)])
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
