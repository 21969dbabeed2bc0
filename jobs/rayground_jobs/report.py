"""`rayground report`: one HTML page about a run, finished or not. It needs no Ray."""

from rayground import storage
from rayground.data.mixture import is_stored, open_stored
from rayground.evaluation.report import render_report
from rayground.runtime.run_folder import RunFolder


def report(run: storage.Location, out: storage.Location | None = None, data: storage.Location | None = None) -> str:
    """Returns the page's path. `data` has the held-out images, where the run's own data has moved."""
    folder = RunFolder.existing(run)
    found = [folder.path / name for name in ("labelled", "data")] + [storage.locate(each) for each in folder.data()]
    sources = [open_stored(data)] if data else [open_stored(each) for each in dict.fromkeys(found) if is_stored(each)]
    page = storage.locate(out) if out else folder.path / "report.html"
    storage.write_whole(page, render_report(folder, sources).encode(errors="replace"))
    return str(page)
