"""The judge's two views on the reference model: 14 items x 4 samples a slide.

python -m tests.benchmarks.judge [ENGINE]
"""

import random
import sys
import tempfile
import time
from pathlib import Path

from rayground.config import Config
from rayground.judging.judge import Judge
from rayground.judging.ledger import Ledger
from tests.benchmarks import workload


def main(engine="torch"):
    rng, (warm_up, *records), costs = random.Random(0), workload.slides(3), {}
    boxes = [
        (record, item.description, item.box.grown(-rng.uniform(0, 2) - 2 * sample))
        for record in records
        for item in record.items
        for sample in range(4)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        workload.build_model(Path(scratch, "model"))
        for view in ("marked", "crop"):
            config = Config().updated(
                {"judge": {"model": f"{scratch}/model", "engine": engine, "view": view, "cache": scratch}}
            )
            judge = Judge(config, Ledger("judge", config.judge))
            judge.score([(warm_up, "it", warm_up.items[0].box)])
            started, before = time.perf_counter(), judge.engine.prefilled
            assert None not in judge.score(boxes)
            costs[view] = (
                (judge.engine.prefilled - before) / len(records),
                (time.perf_counter() - started) / len(records),
            )
            print(
                f"{view}: {costs[view][0]:,.0f} tokens and {costs[view][1]:.2f} s a slide, {judge.counts['calls'] - 1} calls"
            )
    print("{:.1f}x fewer tokens, {:.1f}x faster".format(*(a / b for a, b in zip(*costs.values(), strict=True))))


if __name__ == "__main__":
    main(*sys.argv[1:])
