"""Shards in UGround's layout."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from rayground.geometry import Size

PROMPT = "<image>\n  Your task is to help the user identify the precise coordinates.\n\n  Description: {}\n\n  Answer:"


def row_of(record, boxes=True):
    turns = []
    for item in record.items:
        place = (item.box if boxes else item.point).rescaled(record.size, Size(1000, 1000))
        turns += [
            {"from": "human", "value": item.description if boxes else PROMPT.format(item.description)},
            {"from": "gpt", "value": str(tuple(int(value) for value in place))},
        ]
    return {"width": record.width, "height": record.height, "image": record.image, "conversations": json.dumps(turns)}


def write_shard(path, rows, row_group_size=None):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size)
    return path
