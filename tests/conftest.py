import functools
import os
from pathlib import Path

import pytest

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


@pytest.fixture(scope="session")
def test_data():
    if not (folder := os.environ.get("RAYGROUND_TEST_DATA")):
        pytest.skip("RAYGROUND_TEST_DATA does not name a folder of real decks and Qwen tokenizers")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """A family's name to the folder of a small model with random weights."""
    from tests.support import models

    return functools.cache(lambda family: models.build(family, tmp_path_factory.mktemp("model")))
