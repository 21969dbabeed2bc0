"""The readers of label files, without Ray."""

import base64
import json
import random

import pytest

from rayground import storage
from rayground.config import IngestConfig
from rayground.data.records import Item, Record
from rayground.data.sources.base import SetAside
from rayground.data.sources.discovery import discover
from rayground.errors import UserError
from rayground.geometry import Box, Point
from tests.support import uground
from tests.support.slides import slide

CSV = 'image,description,x1,y1,x2,y2\nimg/a.png,"Größe, the ""title""",10,20,110.5,60\nimg/a.png,logo,0,0,40,30\nimg/b.png,a;b,5,5,9,9\n'
ROWS = [
    {"image": "img/a.png", "description": 'Größe, the "title"', "box": [10, 20, 110.5, 60]},
    {"image": "img/a.png", "description": "logo", "box": [0, 0, 40, 30]},
    {"image": "img/b.png", "description": "a;b", "box": [5, 5, 9, 9]},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
SEMICOLONS = 'image;description;x1;y1;x2;y2\nimg/a.png;"Größe, the ""title""";10;20;110,5;60\nimg/a.png;logo;0;0;40;30\nimg/b.png;"a;b";5;5;9;9\n'


@pytest.fixture
def read(tmp_path):
    (tmp_path / "img").mkdir()
    for page, name in enumerate("ab"):
        (tmp_path / f"img/{name}.png").write_bytes(slide(page, (400, 200)).image)

    def read(name, content=None, **settings):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        (entry,) = discover([tmp_path / name], IngestConfig(**settings), storage.locate(tmp_path / "out"))
        found = [each for part in entry.parts() for each in part()]
        return [each for each in found if isinstance(each, Record)], [
            each for each in found if isinstance(each, SetAside)
        ]

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("a.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", CSV.replace("\n", "\r")),
        ("a.csv", SEMICOLONS),
        ("a.csv", "sep=;\n" + SEMICOLONS),
        ("a.tsv", SEMICOLONS.replace(";", "\t").replace('"a\tb"', "a;b")),
        ("a.csv", CSV.replace("image,description,x1", " Image , DESCRIPTION,X1")),
        ("a.csv", "Labels for March,,,,,\n\n" + CSV.replace("\n", "\n,,,,,\n\n")),
        ("a.csv", CSV.replace("\n", ",\n").replace("img/", ".\\img\\")),
        (
            "a.csv",
            'description,box,image\n"Größe, the ""title""","[10, 20, 110.5, 60]",img/a.png\nlogo,"0,0,40,30",img/a.png\na;b,5 5 9 9,img/b.png',
        ),
        ("a.jsonl", JSONL),
        ("a.JSONL", "\ufeff" + JSONL.replace("\n", "\r\n\r\n").replace('"image"', '"Image"')),
        ("a.json", json.dumps(ROWS)),
    ],
)
def test_however_it_was_saved_the_labels_are_the_same(read, name, content):
    records, set_aside = read(name, content)
    assert set_aside == []
    assert [(record.source, record.size) for record in records] == [("a.png", (400, 200)), ("b.png", (400, 200))]
    assert [(item.description, list(item.box)) for record in records for item in record.items] == [
        (row["description"], row["box"]) for row in ROWS
    ]
    assert records[0].items[1].point == (20, 15)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("img/c.png,it,1,1,9,9", "no such file"),
        ("https://example.org/a.png,it,1,1,9,9", "not downloaded"),
        ("a.csv,it,1,1,9,9", "not an image"),
        ("img/a.png,,1,1,9,9", "no description"),
        ("img/a.png,it,1,1,9,", "y2 is '', not a number"),
        ("img/a.png,it,1,1,9,nan", "not a number"),
        ('img/a.png,it,1,1,"1,234",9', "thousands separator"),
        ("img/a.png,it,50,50,50,90", "no area"),
        ("img/a.png,it,50,50,20,20", "corners of the box [50.0, 50.0, 20.0, 20.0] are out of order"),
        ("img/a.png,it,50,20,20,50", "out of order"),
        ("img/a.png,it,20,50,50,20", "out of order"),
        ("img/a.png,it,1,1,900,90", "outside the image"),
        ("img/a.png,it,,,,", "neither a box nor a point"),
        ("img/a.png,one, two,1,1,9,9", "quote text"),
    ],
)
def test_a_bad_row_is_set_aside_with_its_line(read, row, cause):
    records, (bad,) = read("a.csv", f"{CSV}{row}\n")
    assert sum(len(record.items) for record in records) == 3
    assert bad.what == "line 5"
    assert cause in bad.reason


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CSV.encode("cp1252"), "not UTF-8"),
        (CSV.replace("description", "text"), "no header row"),
        (CSV.replace("x2,y2", "w,h"), "needs x1, y1, x2 and y2"),
        (CSV.replace("logo", '"logo'), "line 3 is not valid CSV"),
        ("image,description,x,y\nimg/a.png,it,0.5,0.25\n", "ingest.coordinates=fractions"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(read, content, cause):
    with pytest.raises(UserError, match=cause):
        read("a.csv", content)


def test_three_decimals_are_not_taken_for_thousands(read):
    (record,), _ = read("a.csv", "image,description,x1,y1,x2,y2\nimg/a.png,the\xa0title,5.125,2.000,10.500,20.000")
    assert (record.items[0].description, record.items[0].box) == ("the title", (5.125, 2, 10.5, 20))
    (record,), _ = read("a.csv", "image,description,x,y\nimg/a.png,it,1.000,1.000", coordinates="fractions")
    assert record.items[0].point == (400, 200)


def test_full_width_digits_and_spaces_between_thousands(read):
    content = "image,description,x,y\nimg/a.png,it,\uff15\uff10\uff10,1\xa0000"
    (record,), _ = read("a.csv", content, coordinates="thousandths")
    assert record.items[0].point == (200, 200)


def test_declared_coordinates(read):
    row = json.dumps(
        {"image": "img/a.png", "description": "it", "box": [0.25, 0.5, 0.5, 0.25], "split": "Val", "group": "g"}
    )
    ((record,), _) = read("a.jsonl", row, coordinates="fractions", box_layout="xywh")
    assert (record.items[0].box, record.split, record.group) == ((100, 100, 300, 150), "validation", "g")
    ((record,), _) = read("a.csv", "image,description,x,y\nimg/a.png,it,500,1000", coordinates="thousandths")
    assert record.items == (Item("it", "element", Point(200, 200), None),)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_mangled_file_gives_valid_items_or_a_reason(read, name):
    rng, text = random.Random(0), CSV if name == "a.csv" else JSONL
    for _ in range(150):
        cut = rng.randrange(len(text))
        mangled = (
            text[:cut]
            + rng.choice(['"', ",", "\n", "\0", "-", "9e99", "[", "null", ""])
            + text[cut + rng.randint(0, 6) :]
        )
        try:
            records, _ = read(name, mangled)
        except UserError:
            continue
        assert all(
            item.description and item.box.share_inside(record.size.box) == 1
            for record in records
            for item in record.items
        )


def test_gui_actor(read):
    turns = [
        {"from": "system", "value": "You are an agent."},
        {"from": "human", "value": "<image> the logo"},
        {"from": "gpt", "value": "pyautogui.click(x=0.5000, y=0.2500)", "bbox_gt": [0.25, 0, 0.75, 0.5]},
        {"role": "user", "content": "the link"},
        {"role": "assistant", "content": "pyautogui.click(x=0.1, y=0.5)"},
        {"from": "human", "value": "move it"},
        {"from": "gpt", "value": "pyautogui.dragTo(from_coord=[0.1, 0.1], to_coord=[0.2, 0.2])"},
    ]
    (record,), set_aside = read(
        "a.json", json.dumps([{"image": ["img/a.png"], "conversations": turns}, {"conversations": []}])
    )
    assert record.items == (
        Item("the logo", "element", Point(200, 50), Box(100, 0, 300, 100)),
        Item("the link", "element", Point(40, 100), None),
    )
    assert [each.what for each in set_aside] == ["record 2", "record 1, reply 3"]


def test_llava_captions(read, tmp_path):
    (tmp_path / "img").rename(tmp_path / "images")
    turns = [{"from": "human", "value": "Describe it.\n<image>"}, {"from": "gpt", "value": "six charts"}]
    (record,), _ = read("a.json", json.dumps([{"id": "004539375", "image": "a.png", "conversations": turns}]))
    assert record.items == (Item("six charts", "caption", None, None),)


@pytest.mark.parametrize("boxes", [True, False])
def test_uground_is_in_thousandths(read, tmp_path, boxes):
    original = slide(1, (700, 300))
    row = uground.row_of(original, boxes)
    uground.write_shard(
        tmp_path / "shard_0000.parquet", [row, {**row, "image": b"junk"}, {**row, "conversations": "["}]
    )
    (record,), set_aside = read("shard_0000.parquet")
    assert [each.what for each in set_aside] == ["row 2", "row 3"]
    for item, label in zip(record.items, original.items, strict=True):
        assert item.description == label.description
        assert item.point == pytest.approx(label.point, abs=0.7)
        assert item.box == (pytest.approx(label.box, abs=0.7) if boxes else None)


BOX = Box(160, 80, 240, 100)  # of the 400 x 200 image


def list_items(records):
    return [
        (item.description, item.box and Box(*(round(edge, 6) for edge in item.box)), item.point)
        for record in records
        for item in record.items
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "image,description,x,y,width,height\nimg/a.png,it,160,80,80,20"),
        ("a.csv", "image,description,X,Y,W,H\nimg/a.png,it,240,100,-80,-20"),
        ("a.csv", "image,description,width,height,x,y,w,h\nimg/a.png,it,400,200,160,80,80,20"),
        ("a.csv", "image,description,left,top,width,height\nimg/a.png,it,160,80,80,20"),
        ("a.csv", "image,description,x_center,y_center,width,height\nimg/a.png,it,200,90,80,20"),
        ("a.csv", "image,description,width,height,xmin,ymin,xmax,ymax\nimg/a.png,it,400,200,160,80,240,100"),
        ("a.csv", "image,description,width,height,x1,y1,x2,y2\nimg/a.png,it,400,200,160,80,240,100"),
        ("a.jsonl", '{"image": "img/a.png", "description": "it", "x": 160, "y": 80, "width": 80, "height": 20}'),
        ("a.jsonl", '{"image": "img/a.png", "description": "it", "box": {"x": 160, "y": 80, "w": 80, "h": 20}}'),
    ],
)
def test_column_names_declare_the_box_layout(read, name, content):
    records, set_aside = read(name, content)
    assert (list_items(records), set_aside) == ([("it", BOX, BOX.centre)], [])


def test_the_image_size_beside_a_point_is_not_a_box(read):
    records, _ = read("a.csv", "image,description,x,y,width,height\nimg/a.png,it,160,80,400,200")
    assert list_items(records) == [("it", None, (160, 80))]


def make_chat(*replies, question="the button"):
    turns = [
        turn for reply in replies for turn in ({"from": "human", "value": question}, {"from": "gpt", "value": reply})
    ]
    return {"image": "img/a.png", "conversations": turns}


@pytest.mark.parametrize(
    ("reply", "box"),
    [
        ('```json\n[{"bbox_2d": [400, 400, 600, 500], "label": "it"}]\n```', BOX),
        ('{"coordinate": [500, 450], "bbox_2d": [400, 400, 600, 500]}', BOX),
        ("<|object_ref_start|>it<|object_ref_end|><|box_start|>(400,400),(600,500)<|box_end|>", BOX),
        ("<ref>it</ref><box>[[400, 400, 600, 500]]</box>", BOX),
        ("<box>400 400 600 500</box>", BOX),
        ("Perhaps [1, 2, 3, 4].</think>It is at [400, 400, 600, 500].", BOX),
        ('{"x": 400, "y": 400, "width": 200, "height": 100}', BOX),
        ("(500, 450)", None),
        ("500, 450", None),
        ("It is at (500, 450).", None),
        ("click(x=500, y=450)", None),
        ('<points x1="500" y1="450" alt="it">it</points>', None),
    ],
)
def test_grounding_replies_are_read_in_the_declared_coordinates(read, reply, box):
    records, set_aside = read("a.json", json.dumps([make_chat(reply)]), coordinates="thousandths")
    assert (list_items(records), set_aside) == ([("the button", box, BOX.centre)], [])


def test_chats_with_messages_and_content_parts(read):
    content = [{"type": "image", "image": "img/a.png"}, {"type": "text", "text": "it"}]
    messages = [{"role": "User", "content": content}, {"role": "assistant", "content": "[160, 80, 240, 100]"}]
    records, _ = read("a.jsonl", json.dumps({"messages": messages}))
    assert list_items(records) == [("it", BOX, BOX.centre)]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("There is none.", "one box, one point"),
        ("[1, 1, 9, 9] and [2, 2, 8, 8]", "one box, one point"),
        ("<loc_12><loc_34><loc_56><loc_78>", "one box, one point"),
        ('{"box_2d": [1, 1, 9, 9]}', "y before x"),
        ("<|box_start|>(40,40),(60,50)<|box_end|>", "ingest.coordinates=thousandths"),
    ],
)
def test_an_unusable_grounding_reply_is_set_aside(read, reply, cause):
    records, (bad,) = read("a.json", json.dumps([make_chat("[160, 80, 240, 100]", "[160, 80, 240, 100]", reply)]))
    assert list_items(records) == [("the button", BOX, BOX.centre)]
    assert bad.what == "record 1, reply 3" and cause in bad.reason


def test_numbers_in_a_caption_are_not_coordinates(read):
    captions = ["the seasons (10, 11)", "shoes in sizes (2, 4, 6, 8)"]
    records, _ = read("a.json", json.dumps([make_chat(*captions, question="Describe the image.")]))
    assert list_items(records) == [(caption, None, None) for caption in captions]


def make_coco(width=400, height=200, bbox=(160, 80, 80, 20), file_name="a.png"):
    return {
        "images": [{"id": 7, "file_name": file_name, "width": width, "height": height}],
        "categories": [{"id": 1, "name": "other"}, {"id": 2, "name": "it"}],
        "annotations": [{"image_id": 7, "category_id": 2, "bbox": bbox}],
    }


def make_label_studio(*values, image="/data/upload/1/0a1b2c3d-a.png"):
    results = [{"id": "r", "original_width": 400, "original_height": 200, "value": value} for value in values]
    return [{"data": {"image": image}, "annotations": [{"result": results}]}]


def make_labelme(shape_type, points, **fields):
    shapes = [{"label": "it", "shape_type": shape_type, "points": points}]
    return {"shapes": shapes, "imagePath": "..\\shots\\a.png", "imageWidth": 400, "imageHeight": 200, **fields}


RECTANGLE = {"x": 40, "y": 40, "width": 20, "height": 10}


@pytest.mark.parametrize(
    ("document", "box"),
    [
        (make_coco(), BOX),
        (make_coco(800, 400, (320, 160, 160, 40), "C:\\export\\a.png"), BOX),
        (make_label_studio({**RECTANGLE, "rectanglelabels": ["it"]}), BOX),
        (make_label_studio({**RECTANGLE, "labels": ["button"]}, {**RECTANGLE, "text": ["it"]}), BOX),
        (make_label_studio({**RECTANGLE, "rectanglelabels": ["it"]}, image="/data/local-files/?d=x%20y/a.png"), BOX),
        (make_label_studio({"x": 60, "y": 40, "width": 5, "height": 40, "rotation": 90, "labels": ["it"]}), BOX),
        (make_label_studio({"points": [[40, 40], [60, 45], [50, 50]], "polygonlabels": ["it"]}), BOX),
        (make_label_studio({"x": 50, "y": 45, "radiusX": 10, "radiusY": 5, "ellipselabels": ["it"]}), BOX),
        (make_label_studio({"x": 50, "y": 45, "width": 0.3, "keypointlabels": ["it"]}), None),
        ([{"image": "a.png", "label": [{**RECTANGLE, "rectanglelabels": ["it"], "original_width": 400}]}], BOX),
        (make_labelme("rectangle", [[240, 80], [160, 100]]), BOX),
        (make_labelme("polygon", [[160, 80], [240, 90], [200, 100]]), BOX),
        (make_labelme("circle", [[200, 90], [206, 98]]), Box(190, 80, 210, 100)),
        (make_labelme("point", [[200, 90]]), None),
    ],
)
def test_exports_of_labelling_tools(read, tmp_path, document, box):
    (tmp_path / "img").rename(tmp_path / "images")
    (record,), set_aside = read("a.json", json.dumps(document), coordinates="fractions")
    assert (list_items([record]), set_aside) == ([("it", box, pytest.approx(BOX.centre))], [])


def test_labelme_with_an_embedded_image(read, tmp_path):
    data = (tmp_path / "img/b.png").read_bytes()
    document = make_labelme("point", [[200, 90]], imageData=base64.b64encode(data).decode())
    (record,), _ = read("a.json", json.dumps(document))
    assert record.image == data


@pytest.mark.parametrize(
    ("document", "where", "cause"),
    [
        (make_coco(bbox=[1, 2, 3], file_name="img/a.png"), "COCO annotation 1", "bbox"),
        (make_coco(200, 400, file_name="img/a.png"), "COCO annotation 1", "for an image of 200 x 400"),
        (make_label_studio({"choices": ["good"]}), "Label Studio record 1, region 1", "neither a label nor a text"),
        (make_label_studio(), "Label Studio record 1", "no submitted annotation"),
        (make_labelme("line", [[1, 1], [9, 9]]), "labelme shape 1", "neither an area nor a point"),
    ],
)
def test_a_bad_annotation_is_set_aside_with_its_format(read, document, where, cause):
    records, (bad,) = read("a.json", json.dumps(document))
    assert (records, bad.what) == ([], where)
    assert cause in bad.reason


def test_two_uploads_with_one_name_do_not_share_an_image(read, tmp_path):
    (tmp_path / "img").rename(tmp_path / "images")
    region = {**RECTANGLE, "rectanglelabels": ["it"]}
    tasks = [make_label_studio(region, image=f"/data/upload/1/{digit * 8}-a.png")[0] for digit in "12"]
    records, set_aside = read("a.json", json.dumps(tasks))
    assert (records, len(set_aside)) == ([], 2)
