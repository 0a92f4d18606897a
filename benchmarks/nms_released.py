"""NMS against release 0.1.0, each in processes of its own that take turns."""

import json
from collections.abc import Iterator

from benchmarks import released
from benchmarks.harness import Row, Settings

# Boxes, classes and options. The first group has the rows of docs/performance.md.
_NO_SLOWER = (
    (10, 1, {}), (300, 1, {}), (300, 1, {"beta": 0.6}), (300, 20, {}), (1000, 1, {}),
    (1000, 80, {}), (5000, 1, {}), (10_000, 5, {}), (30_000, 1, {}), (30_000, 80, {}),
    (1000, 1, {"variant": "weighted"}), (1000, 1, {"variant": "score_penalty"}),
    (1000, 1, {"variant": "score_penalty_distance"}),
)  # fmt: skip
_WITHIN_15_PERCENT = (
    *((1000, 1, {"kind": kind}) for kind in ("iou", "giou", "ciou")),
    (5000, 1, {"beta": 0.6}),
    (30_000, 80, {"max_num": 100}),
)
# It prints, for each case, the best time per image and a checksum of what was kept.
_SCRIPT = """
import json, sys, time, torch
from mmdet_diou.ops import nms, suppress
from tests.ops.references import candidates

torch.set_num_threads(1)
clock, results = getattr(time, sys.argv[1]), []
for layout, count, classes, options in json.loads(sys.argv[2]):
    seeds = range(min(50, max(1, 10_000 // count)))
    images = [candidates(layout, count, classes, seed) for seed in seeds]
    images = [(b, s, 0.45, labels if classes > 1 else None) for b, s, labels in images]
    function, times = suppress if "variant" in options else nms, []
    for _ in range(12):
        start = clock()
        found = [function(*image, **options) for image in images]
        times.append((clock() - start) / len(images))
    kept = [each[2] if "variant" in options else each for each in found]
    results.append([min(times), int(torch.cat(kept).sum())])
print(json.dumps(results))
"""


def run(settings: Settings) -> Iterator[Row]:
    goals = [(case, 1.0) for case in _NO_SLOWER] + [(case, 0.87) for case in _WITHIN_15_PERCENT]
    rows = [((layout, *case), goal) for case, goal in goals for layout in ("spread", "clustered")]
    arguments = "-c", _SCRIPT, settings.clock.__name__, json.dumps([case for case, _ in rows])
    roots = (released.CHECKOUT, released.folder()) * 2
    turns = [json.loads(released.run(root, *arguments)) for root in roots]
    for ((layout, count, classes, options), goal), *results in zip(rows, *turns, strict=True):
        settings_text = "".join(f", {key} {value}" for key, value in options.items())
        work = f"NMS, {count:,} {layout} boxes, classes: {classes}{settings_text}"
        times, checksums = zip(*results, strict=True)
        assert len(set(checksums)) == 1, f"{work}: the release keeps other boxes."
        yield Row(work, min(times[::2]), "0.1.0", min(times[1::2]), goal)
