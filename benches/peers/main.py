"""The figures of `docs/performance.md` whose baseline is another Python tool.

FOLDER/optimum/bin/python benches/peers/main.py BINARY FOLDER [WORD…], after `prepare.sh FOLDER`.
The words choose the parts whose title has one of them.
"""

import os
import sys
import tempfile
from pathlib import Path

import bisecting
import diagnosing
import flowing
import generating
import ggufs
import halving
import recording
import repairing
import shrinking
import tasks
from measure import Setup

PARTS = {
    "Diagnosing": diagnosing.measure,
    "Language models": generating.measure,
    "Flow matching": flowing.measure,
    "GGUF": ggufs.measure,
    "Recording": recording.measure,
    "Pictures, sentences and sound": tasks.measure,
    "Bisecting": bisecting.measure,
    "Repair": repairing.measure,
    "Exports in float16": halving.measure,
    "Small models": shrinking.measure,
}


def main(binary: str, folder: str, *words: str) -> None:
    setup = Setup(Path(binary).resolve(), Path(folder).resolve())
    # conda-forge's PyTorch needs a newer C++ library than some systems have.
    os.environ["LD_LIBRARY_PATH"] = str(setup.folder / "optimum/lib")
    for title, measure in PARTS.items():
        if words and not any(word in title.lower() for word in words):
            continue
        print(f"\n## {title}\n\n| what | ours | baseline | ratio |\n|---|---|---|---|")
        with tempfile.TemporaryDirectory(dir=setup.folder) as scratch:
            os.chdir(scratch)
            measure(setup)


if __name__ == "__main__":
    main(*sys.argv[1:])
