"""The ScreenSpot readers and scorer on the real annotations, and `compare`."""

import json
import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rayground import storage
from rayground.config import Config
from rayground.data.benchmarks import Benchmark
from rayground.data.dataset import from_table
from rayground.errors import UserError
from rayground.evaluation.scores import score as score_record
from rayground.geometry import Size
from rayground.models.answer_format import Answer
from rayground_jobs import tables
from rayground_jobs.compare import compare
from rayground_jobs.score import score
from tests.support.slides import slide


@pytest.fixture
def real(test_data):
    return test_data / "benchmarks"


def counts(cells):
    return {name: (cell["hits"], cell["total"]) for name, cell in cells.items()}


@pytest.mark.parametrize("answer_format", [None, "mai-ui"])
def test_published_predictions_give_the_published_tables(real, answer_format):
    config = Config().updated({"format.name": answer_format})
    pro = score(real / "screenspot_pro", real / "predictions/mai_ui_8b_screenspot_pro_server.jsonl", config)
    assert counts(pro["groups"]) == {
        "Dev": (211, 299),
        "Creative": (201, 341),
        "CAD": (173, 261),
        "Scientific": (156, 254),
        "Office": (192, 230),
        "OS": (127, 196),
    }
    assert "1060 of 1581: micro 67.05%, macro 67.58%" in tables.benchmark(pro)
    for form in ("screenspot_v2", "screenspot_v2_gui_actor", "predictions/mai_ui_8b_screenspot_v2_server.jsonl"):
        v2 = score(real / form, real / "predictions/mai_ui_8b_screenspot_v2_server.jsonl", config)
        assert list(counts(v2["cells"]).values()) == [
            (288, 290),
            (186, 211),
            (192, 194),
            (128, 140),
            (228, 234),
            (185, 203),
        ]
        assert "1207 of 1272: micro 94.89%, macro 94.40%" in tables.benchmark(v2)


def test_each_benchmark_loads_whole(real, tmp_path):
    v1, v2, converted = (Benchmark(real / f"screenspot{name}").targets for name in ("", "_v2", "_v2_gui_actor"))
    assert (len(v1), len(v2)) == (1272, 1272)
    assert [(each.id, each.box, each.group, each.type) for each in v2] == [
        (each.id, each.box, each.group, each.type) for each in converted
    ]
    shutil.copytree(real / "screenspot_pro", tmp_path / "pro")
    rows = [row for file in (tmp_path / "pro/annotations").iterdir() for row in json.loads(file.read_bytes())]
    (tmp_path / "pro/annotations").chmod(0o755)
    (tmp_path / "pro/annotations/all.json").write_text(json.dumps(rows))
    pro = Benchmark(tmp_path / "pro").targets
    assert len(pro) == len(Benchmark(tmp_path / "pro/annotations/all.json").targets) == 1581
    overhanging = [each for each in converted + pro if each.box.clipped(each.size.box) != each.box]
    assert [overhanging[0].image, overhanging[1].id, len(overhanging)] == [
        "mobile_02e9bl.png",
        "inventor_windows_60",
        2,
    ]


def test_the_parquet_form_is_in_fractions(tmp_path):
    record = slide(1)
    (tmp_path / "data").mkdir()
    rows = [
        {
            "file_name": "pc_1.png",
            "bbox": item.box.rescaled(record.size, Size(1, 1)),
            "instruction": item.description,
            "data_type": "text",
            "data_source": "shop",
            "image": {"bytes": record.image, "path": None},
        }
        for item in record.items
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "data/test-00000-of-00001.parquet")
    benchmark = Benchmark(tmp_path)
    (read,) = from_table(benchmark.chunks("test")[0].read())
    assert [list(item.box) for item in read.items] == [pytest.approx(item.box) for item in record.items]
    assert {target.group for target in benchmark.targets} == {"desktop"}


@pytest.fixture
def small(tmp_path):
    rows = [{"img_filename": "web_1.png", "bbox": [10, 10, 20, 20], "instruction": "it", "data_type": "icon"}] * 4
    (tmp_path / "web.json").write_text(json.dumps(rows))

    def scored(text):
        (tmp_path / "saved.txt").write_text(text)
        return score(tmp_path / "web.json", tmp_path / "saved.txt")

    return scored


def test_edges_hit_and_what_is_absent_misses(small):
    scores = small(
        '{"id": "web_0", "point": [30, 10]}\n\n{"id": "web_1", "point": null}\n{"id": "web_2", "point": [30.1, 10]}\n{"id": "x"}'
    )
    assert [scores[key] for key in ("hits", "total", "invalid", "missing", "unknown")] == [1, 4, 1, 1, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"id": "web_0", "point": null}\n{"id": "web_0", "point": null}', "two predictions for web_0"),
        ('{"id": "web_0", "answer": "(1, 2)"}', "--format"),
        ('{"id": "web_0", "point": "1, 2"}', "two numbers or null"),
        ('{"id": 0, "point": [1, 2]}', "such as web_0"),
        ('{"id": "web_0", "point": null}\n{"id"', "line 2: not JSON"),
    ],
)
def test_bad_predictions_name_the_cause(small, text, cause):
    with pytest.raises(UserError, match=cause):
        small(text)


def test_compare_resamples_decks_and_not_items(tmp_path):
    def saved(name, hits, decks=20):
        rows = []
        for page in range(100):
            record = slide(0, items=5)
            answers = [Answer(item.point, item.box) if hits(page % decks) else None for item in record.items]
            rows += [
                {**row, "id": f"{page}-{row['id']}", "group": str(page % decks)}
                for row in score_record(record, answers, True)
            ]
        storage.write_lines(storage.locate(tmp_path / name), rows)
        return tmp_path / name

    rng = random.Random(0)
    half, lucky, better = (
        saved("half", lambda _: rng.random() < 0.5),
        saved("lucky", lambda deck: deck < 13),
        saved("better", lambda _: rng.random() < 0.7),
    )
    # Both gain as much, but one gains it all in a few decks.
    assert compare(half, lucky)["point_accuracy"]["verdict"] == "noise"
    assert compare(half, better)["point_accuracy"]["verdict"] == "second is better"
    assert compare(better, half)["mean_iou"]["verdict"] == "first is better"
    assert compare(half, saved("few", lambda _: True, decks=2))["mean_iou"]["verdict"] == "too few decks to tell"
