"""`rayground label`: a data set with teachers' labels added. The same call again resumes, or does nothing."""

from typing import Any

from rayground import storage
from rayground.config import Config
from rayground.data.dataset import Dataset
from rayground.data.output_directory import lock_output_directory
from rayground.labelling.pipeline import Labelling
from rayground.runtime import cluster


def label(data: storage.Location, out: storage.Location, config: Config) -> dict[str, Any]:
    """Returns the report, which is also `label-report.json` in the new data set."""
    directory = storage.locate(out)
    labelling = Labelling(Dataset(data), directory, config)
    with lock_output_directory(directory):
        if report := labelling.finished():
            return report
        with cluster.connect(config):
            return labelling.run()
