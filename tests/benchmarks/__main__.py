"""Every benchmark, one after another: python -m tests.benchmarks [DECKS]"""

import subprocess
import sys

for name, *arguments in (
    ["training"],
    ["learning"],
    ["judge"],
    ["serving"],
    ["grouping"],
    *(["ingest", decks, "1"] for decks in sys.argv[1:]),
):
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"{__package__}.{name}", *arguments], check=True)
