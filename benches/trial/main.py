"""Tries `diagnose` on real models, with faults from public reports and with healthy runs.

The cases were written by a model, from the reports and the manual, without sight of the detectors.

`make` needs the folder that `benches/peers/prepare.sh` fills, and its Python with opencv-python-headless and gguf.
`run` needs only Python. Both need LINEAGE_LLAMA_CPP for the GGUFs.
"""

import argparse
import sys
from pathlib import Path

# The folder is a package, so that its modules do not clash with those of the other benchmarks.
sys.path[0] = str(Path(__file__).resolve().parent.parent)

from trial.case import Places  # noqa: E402
from trial.scoring import score  # noqa: E402

GROUPS = ["pictures", "sentences", "generation", "speech", "ggufs", "graphs"]


def absolute(text: str) -> Path:
    return Path(text).absolute()


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    make = commands.add_parser("make", help="write the records and the broken models that are missing")
    run = commands.add_parser("run", help="diagnose each case, and count")
    play = commands.add_parser("play", help="run the program of one case, as `make` does to record it")
    for command in (make, run, play):
        command.add_argument("cases", metavar="DIR", type=absolute)
    for command in (make, play):
        command.add_argument("models", metavar="MODELS", type=absolute)
    for command in (make, run, play):
        command.add_argument("binary", metavar="BINARY", type=absolute)
    for command in (make, run):
        command.add_argument("--group", choices=GROUPS, action="append", help="may be repeated")
    run.add_argument("--only", metavar="SUBSTRING", default="", help="take the cases with this in their names")
    play.add_argument("group", choices=GROUPS)
    play.add_argument("name")
    return parser.parse_args()


def main() -> None:
    arguments = parse()
    if arguments.command == "run":
        score(arguments.cases, arguments.binary, arguments.group or GROUPS, arguments.only)
        return

    # Only this half needs NumPy.
    from trial.making import make, play

    places = Places(arguments.models, arguments.cases, arguments.binary)
    if arguments.command == "play":
        play(places, arguments.group, arguments.name)
        return
    for group in arguments.group or GROUPS:
        make(places, group)


if __name__ == "__main__":
    main()
