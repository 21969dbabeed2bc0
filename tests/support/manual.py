"""The code blocks of the README and the docs."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def commands(pages=PAGES):
    """The arguments of each `rayground` command."""
    lines = [
        shlex.split(line, comments=True)
        for block in blocks("sh", pages)
        for line in block.replace("\\\n", "").splitlines()
    ]
    return [words[words.index("rayground") + 1 :] for words in lines if "rayground" in words]
