import random

import pytest

from rayground.geometry import Box, Point, Size


def random_box(rng):
    x, y = rng.randint(0, 20), rng.randint(0, 20)
    return Box(x, y, x + rng.randint(0, 12), y + rng.randint(0, 12))


def cells(box):
    return {(x, y) for x in range(box.x1, box.x2) for y in range(box.y1, box.y2)}


def test_iou_equals_a_count_of_cells():
    rng = random.Random(0)
    for _ in range(500):
        a, b = random_box(rng), random_box(rng)
        assert a.iou(b) == b.iou(a) == pytest.approx(len(cells(a) & cells(b)) / max(len(cells(a) | cells(b)), 1))


def test_rescaling_keeps_iou_and_can_be_undone():
    rng = random.Random(1)
    for _ in range(200):
        a, b, old, new = (
            random_box(rng),
            random_box(rng),
            Size(32, 32),
            Size(rng.randint(1, 4000), rng.randint(1, 4000)),
        )
        assert a.rescaled(old, new).iou(b.rescaled(old, new)) == pytest.approx(a.iou(b))
        assert a.rescaled(old, new).rescaled(new, old) == pytest.approx(a)


def test_edges_count_as_inside():
    box = Box(1, 2, 5, 9)
    assert all(map(box.contains, [Point(1, 2), Point(5, 9), Point(5, 2)]))
    assert not box.contains(Point(5.01, 9))


def test_an_inverted_box_has_no_area():
    assert Box(5, 5, 1, 1).area == 0
