"""Reading W&B's offline files back."""

import json

from wandb.proto.wandb_internal_pb2 import Record


def records(run_folder):
    """The files are in LevelDB's log format after a 7-byte header. One that a kill cut short ends early."""
    for file in sorted(run_folder.glob("wandb/offline-run-*/*.wandb"), key=str):
        data, at, message = file.read_bytes(), 7, b""
        while (at := at + (-at % 32768 if -at % 32768 < 7 else 0)) + 7 <= len(data):
            length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
            message, at = message + data[at + 7 : at + 7 + length], at + 7 + length
            if kind in (1, 4) and at <= len(data):
                yield Record.FromString(message)
                message = b""


def wandb_history(run_folder):
    """Run ids, and the logged rows."""
    found = list(records(run_folder))
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in each.history.item} for each in found
    ]
    return {each.run.run_id for each in found} - {""}, [row for row in rows if row]
