"""A long-lived LibreOffice with a private profile.

Starting LibreOffice costs more than converting a typical deck. A second `soffice` on the same profile hands
its command line to the one that is running, and returns when that has done the work.
"""

import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from rayground.errors import UserError

INSTALL = (
    "sudo apt-get install libreoffice-impress fonts-crosextra-carlito fonts-crosextra-caladea "
    "fonts-liberation fonts-noto-core fonts-noto-cjk"
)
# Slide shows, templates and macro-enabled decks have the file format of a plain deck.
BASE_SUFFIXES = {
    **dict.fromkeys((".pptx", ".pptm", ".ppsx", ".ppsm", ".potx", ".potm"), ".pptx"),
    **dict.fromkeys((".ppt", ".pps", ".pot"), ".ppt"),
    **dict.fromkeys((".odp", ".otp"), ".odp"),
}
# Named, so that a file is never opened as whatever else its content looks like.
_BASE_FILTERS = {".pptx": "Impress MS PowerPoint 2007 XML", ".ppt": "MS PowerPoint 97", ".odp": "impress8"}
FILTERS = {suffix: _BASE_FILTERS[base] for suffix, base in BASE_SUFFIXES.items()}
PPTX = f"pptx:{FILTERS['.pptx']}"
# Leaving pictures as they are is nearly twice as fast as LibreOffice's default of resampling them to JPEG.
_PDF_OPTIONS = {"UseTaggedPDF": "true", "UseLosslessCompression": "true", "ReduceImageResolution": "false"}
PDF = "pdf:impress_pdf_Export:" + json.dumps(
    {key: {"type": "boolean", "value": on} for key, on in _PDF_OPTIONS.items()}
)

_SETTINGS: dict[str, dict[str, object]] = {
    "Office.Common/Security/Scripting": {
        "DisableMacrosExecution": "true",
        "MacroSecurityLevel": 3,
        "BlockUntrustedRefererLinks": "true",  # Not enough by itself: see `package.make_safe`.
    },
    "Office.Common/Misc": {"UseLocking": "false"},
    "Office.Common/Undo": {"Steps": 0},
    "Office.Linguistic/SpellChecking": {"IsSpellAuto": "false"},
    "Office.Java/VirtualMachine": {"Enable": "false"},
}
# Run by sh, with the profile as $0. When our end of standard input closes, however this process ends, the
# subshell removes the profile and ends LibreOffice's process group.
# On a new profile LibreOffice restarts itself and forgets its documents, so that is got over first.
# It also quits after a conversion unless a document is open, so it is given an empty one.
_SCRIPT = """
exec 3<&0
(read line <&3; rm -rf "$0"; kill -KILL 0) >/dev/null &
"$@" --terminate_after_init >/dev/null
rm -f "$0/.lock"
echo initialised
exec "$@" private:factory/simpress >/dev/null
"""


def executable() -> str:
    for name in ("soffice", "libreoffice", "/Applications/LibreOffice.app/Contents/MacOS/soffice"):
        if found := shutil.which(name):
            return found
    raise UserError(f"decks need LibreOffice, which is not installed. On Debian or Ubuntu: {INSTALL}")


class Office:
    """It starts at the first conversion."""

    def __init__(self) -> None:
        self._server: subprocess.Popen[bytes] | None = None
        self._command: list[str] = []

    def convert(self, deck: Path, target: str) -> Path:
        """`target` is PDF or PPTX. The result is written beside the deck."""
        if self._server is None or self._server.poll() is not None:
            self._start()
        options = [f"--infilter={FILTERS[deck.suffix]}", "--convert-to", target, "--outdir", str(deck.parent)]
        subprocess.run([*self._command, *options, deck], stdin=subprocess.DEVNULL, capture_output=True, check=False)
        result = deck.with_suffix("." + target.partition(":")[0])
        if not result.exists():  # Its exit status is 0 either way.
            raise UserError("LibreOffice could not open it; it is corrupt, encrypted, or not what its name says")
        return result

    def stop(self) -> None:
        if self._server:
            self._server.communicate()
            self._server = None

    def _start(self) -> None:
        self.stop()
        profile = _new_profile()
        self._command = [executable(), f"-env:UserInstallation={profile.as_uri()}", "--headless", "--norestore"]
        command = ["sh", "-c", _SCRIPT, str(profile), *self._command]
        pipe = subprocess.PIPE
        self._server = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
        )
        assert self._server.stdout
        self._server.stdout.readline()
        while not (profile / ".lock").exists():
            if self._server.poll() is not None:
                raise UserError(f"LibreOffice did not start (exit status {self._server.returncode})")
            time.sleep(0.02)


def _new_profile() -> Path:
    profile = Path(tempfile.mkdtemp(prefix="rayground-office-"))
    items = "".join(
        f'<item oor:path="/org.openoffice.{path}"><prop oor:name="{name}"><value>{value}</value></prop></item>'
        for path, values in _SETTINGS.items()
        for name, value in values.items()
    )
    (profile / "user").mkdir()
    (profile / "user" / "registrymodifications.xcu").write_text(
        f'<?xml version="1.0"?><oor:items xmlns:oor="http://openoffice.org/2001/registry">{items}</oor:items>'
    )
    return profile
