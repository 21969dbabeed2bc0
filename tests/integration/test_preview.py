import json

import pytest

from rayground_jobs.ingest import ingest
from rayground_jobs.preview import preview
from tests.support.browser import visiting
from tests.support.slides import slide

MARKUP = '"><img src=x onerror="document.title=1"><script>document.title=1</script> {{ 7 * 7 }}'


def test_the_page_in_a_browser(ray_cluster, tmp_path):
    (tmp_path / "<b>.png").write_bytes(slide(1, (1999, 1001)).image)
    rows = [
        {"box": [200, 100, 1000, 500], "description": MARKUP, "type": "<i>"},
        {"point": [1500, 900], "description": "a point"},
    ]
    (tmp_path / "labels.jsonl").write_text("\n".join(json.dumps({**row, "image": "<b>.png"}) for row in rows))
    preview(ingest(tmp_path / "labels.jsonl", tmp_path / "data").path, tmp_path / "page.html")

    with visiting((tmp_path / "page.html").as_uri()) as page:
        assert page.title() == "data: preview"
        assert page.locator("bdi").first.inner_text() == page.locator(".box").get_attribute("title") == MARKUP
        assert page.locator("tbody tr").first.inner_text().split() == ["<i>", "0", "0", "0", "1", "0", "1"]
        assert page.locator("img").evaluate("image => [image.naturalWidth, image.naturalHeight]") == [1440, 704]
        image, box = page.locator("img").bounding_box(), page.locator(".box").bounding_box()
        assert page.locator(".point").count() == 1
    shares = [
        (box["x"] - image["x"]) / image["width"],
        (box["y"] - image["y"]) / image["height"],
        box["width"] / image["width"],
    ]
    assert shares == pytest.approx([0.1, 0.1, 0.4], abs=0.003)
