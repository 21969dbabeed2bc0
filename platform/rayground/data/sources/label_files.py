"""Chooses the reader of a label file by its suffix and its structure."""

import json
from typing import Any

from upath import UPath

from rayground.config import IngestConfig
from rayground.data.sources import coco, conversations, label_studio, labelme, own_labels
from rayground.data.sources.base import Part, SetAside
from rayground.data.sources.labels import LabelFile
from rayground.errors import UserError

LABEL_SUFFIXES = (".json", ".csv", ".tsv", ".jsonl")


def plan_label_file(path: UPath, image_directory: UPath, config: IngestConfig) -> list[Part]:
    text, label_file = own_labels.read_text(path), LabelFile()
    if path.suffix.lower() in (".csv", ".tsv"):
        own_labels.read_rows(own_labels.csv_rows(text), label_file, config)
        return label_file.plan_parts(image_directory)

    records = _parse_json_lines(text, label_file) if path.suffix.lower() == ".jsonl" else _parse_json(text)
    if any(map(conversations.is_chat, records.values())):
        conversations.read_chats(records, label_file, config)
    elif any(map(coco.is_document, records.values())):
        label_file.read_records(records, coco.read_document)
    elif any(map(labelme.is_document, records.values())):
        label_file.read_records(records, labelme.read_document)
    elif any(map(label_studio.is_task, records.values())):
        label_studio.read_tasks(records, label_file)
    else:
        own_labels.read_rows((own_labels.object_row(*pair) for pair in records.items()), label_file, config)
    return label_file.plan_parts(image_directory)


def _parse_json(text: str) -> dict[str, Any]:
    """The records, by their position for messages."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"not a JSON document ({error}); a file with one object a line must end in .jsonl") from None
    if isinstance(document, list):
        return {f"record {number}": record for number, record in enumerate(document, 1)}
    if coco.is_document(document) or labelme.is_document(document) or label_studio.is_task(document):
        return {"the document": document}
    raise UserError("the JSON document is neither an array of records nor an export of COCO, Label Studio or labelme")


def _parse_json_lines(text: str, label_file: LabelFile) -> dict[str, Any]:
    records = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                records[f"line {number}"] = json.loads(line)
            except (ValueError, RecursionError) as error:
                label_file.set_aside.append(SetAside(f"line {number}", f"not JSON: {getattr(error, 'msg', error)}"))
    return records
