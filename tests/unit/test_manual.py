"""The docs against the product. tests/benchmarks/test_manual.py also runs their examples."""

import re

import pytest
import yaml

from rayground.config import Config
from rayground.config.tree import _keys
from rayground_jobs.arguments import build_parser
from rayground_jobs.cli import config_of
from rayground_jobs.commands import COMMANDS
from rayground_jobs.recipes import shipped
from tests.support.manual import PAGES, ROOT, blocks, commands

TEXT = "".join(page.read_text() for page in PAGES)


def test_every_command_and_recipe_in_the_docs_is_taken(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.yaml").write_text(blocks("yaml", [ROOT / "docs/configuration.md"])[0])
    assert all(config_of(build_parser().parse_args(arguments)) for arguments in commands())
    assert all(Config().updated(yaml.safe_load(block)) != Config() for block in blocks("yaml"))


def test_every_command_key_and_recipe_is_in_the_docs():
    words = set(re.findall(r"[\w-]+", TEXT))
    assert {key.rpartition(".")[2] for key in _keys()} | set(COMMANDS) <= words
    assert {name for name in shipped() if not re.fullmatch(r"card-\d", name)} <= words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}, anchor
