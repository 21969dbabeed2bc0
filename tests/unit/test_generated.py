from itertools import combinations

import numpy as np

from rayground import images
from rayground.data.generated import descriptions, generate_slide


def test_generated_slides_are_what_the_demo_says_they_are():
    records = [generate_slide(0, deck, 1) for deck in range(100)]
    assert records[0] == generate_slide(0, 0, 1) != generate_slide(1, 0, 1)
    assert {item.type for record in records for item in record.items} == {"chart", "table", "image", "text_line"}
    for record in records:
        assert len({item.description for item in record.items} & set(descriptions())) == len(record.items) >= 5
        assert not any(a.box.clipped(b.box).area for a, b in combinations(record.items, 2))
        pixels = np.array(images.decode(record.image))
        for item in record.items:
            assert item.box.area <= 0.12 * record.size.box.area
            pixels[item.box.y1 : item.box.y2, item.box.x1 : item.box.x2] = pixels[0, 0]
        assert (pixels == pixels[0, 0]).all()  # There is no ink outside the boxes.
