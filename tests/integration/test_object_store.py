"""A data set, a run and a model under s3:// URIs, on a local S3-compatible server."""

import json

from tests.support.commands import rayground
from tests.support.slides import slide


def test_ingest_train_resume_and_ground(bucket, tmp_path):
    for page in range(6):
        record = slide(page)
        rows = [{"image": f"{page}.png", "description": item.description, "box": item.box} for item in record.items]
        bucket.put_object(Key=f"labels/{page}.png", Body=record.image)
        bucket.put_object(Key=f"labels/{page}.jsonl", Body="\n".join(map(json.dumps, rows)))
    arguments = [
        "sft",
        "--model",
        "tiny",
        "--data",
        "s3://store/labels",
        "--out",
        "s3://store/run",
        "--engine",
        "torch",
    ]
    for steps in (2, 3):
        command = rayground(*arguments, "--steps", steps, cwd=tmp_path)
        assert command.status == 0, command.err
    assert "sft 2/3 starting" in command.err
    rows = bucket.Object("run/metrics.jsonl").get()["Body"].read().splitlines()
    assert [json.loads(row)["step"] for row in rows] == [1, 2, 3]

    command = rayground(
        "ground", "s3://store/run/model", "s3://store/labels/0.png", "it", "--json", "--engine", "torch", cwd=tmp_path
    )
    assert len(json.loads(command.out)["results"]) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]
