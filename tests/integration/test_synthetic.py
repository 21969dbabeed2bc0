from collections import Counter

from rayground.config import Config
from rayground.data.mixture import Mixture
from rayground.data.synthetic.source import build_synthetic_input
from rayground_jobs.ingest import ingest_inputs


def test_synthetic_slides_are_labelled_and_reach_only_training_at_their_share(slides, tmp_path):
    dataset = ingest_inputs([build_synthetic_input(55, 0, Config().ingest)], tmp_path, Config())
    assert dataset.count("images") == dataset.count("images", "train") == 55
    types = Counter(item.type for record in dataset.labels() for item in record.items)
    assert {"text_line", "reference_link", "image", "table", "table_cell", "chart"} <= types.keys()
    assert types.total() > 10 * 55

    mixture = Mixture([slides.path])
    mixture.add_source(dataset, 0.75)
    assert sum(record.source.startswith("synthetic") for record in mixture.training(0, 0, 40, None)) == 30
    assert [record.source.partition("-")[0] for record in mixture.validation(8)] == ["generated"] * 8
