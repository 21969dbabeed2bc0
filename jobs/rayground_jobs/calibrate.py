"""`rayground calibrate`: how well a judge's scores follow IoU, and what they cost, in each view."""

from functools import partial
from typing import Any

from rayground import storage
from rayground.config import Config
from rayground.data import stream
from rayground.data.dataset import SPLITS
from rayground.data.mixture import open_stored
from rayground.errors import UserError
from rayground.evaluation.batch import over_split
from rayground.judging import calibration
from rayground.judging.judge import Judge
from rayground.judging.ledger import SharedLedger
from rayground.runtime import cluster
from rayground.runtime.actors import Workers


def calibrate(data: storage.Location, config: Config | None = None, images: int = 30) -> dict[str, dict[str, Any]]:
    """It takes the labels that came from no teacher, on up to `images` images of the largest split."""
    config, source = config or Config(), open_stored(data)
    if images < 1:
        raise UserError(f"calibration needs at least one image, not {images}")
    split, views = max(SPLITS, key=partial(stream.size_of, source)), {}
    with cluster.connect(config):
        ledger = SharedLedger("judge", config.judge)
        for view in ("marked", "crop"):
            judge = Judge(config.updated({"judge.view": view}), ledger)
            work, workers = partial(calibration.measure, judge), Workers.of(judge.spec, 1, config)
            views[view] = calibration.summarise(over_split(view, work, [source], split, images, workers))
            if not views[view]["boxes"]:
                raise UserError(f"{data} has no exact boxes to test a judge against; ingest decks or your own labels")
    return views
