import dataclasses
import json

from rayground import images
from rayground.data.generated import generate_slide
from rayground.data.records import content_id
from rayground.geometry import Size


def slide(page, size=None, items=None):
    """A generated slide, stretched to `size` and cut to its first `items`."""
    record = generate_slide(7, 0, page)
    size = Size(*size) if size else record.size
    data = images.encode(images.decode(record.image).resize(size))
    moved = [
        dataclasses.replace(
            item, point=item.point.rescaled(record.size, size), box=item.box.rescaled(record.size, size)
        )
        for item in record.items[:items]
    ]
    return dataclasses.replace(
        record, id=content_id(data), image=data, width=size.width, height=size.height, items=tuple(moved)
    )


def write_captions(folder, count=24):
    """In LLaVA-558K's layout."""
    folder.mkdir()
    rows = []
    for page in range(count):
        (folder / f"{page}.png").write_bytes((record := slide(page)).image)
        turns = [("human", "Describe it.\n<image>"), ("gpt", f"a slide with {record.items[0].description}")]
        rows.append({"image": f"{page}.png", "conversations": [{"from": who, "value": text} for who, text in turns]})
    (folder / "captions.json").write_text(json.dumps(rows))
    return folder / "captions.json"
