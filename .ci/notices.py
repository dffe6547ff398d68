"""Writes THIRD-PARTY-NOTICES.txt, which `lineage-tui licenses` prints. With --check, only says if it is out of date.

It covers every crate that is compiled into the program on any platform. deny.toml says which licences are allowed.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NOTICES = ROOT / "THIRD-PARTY-NOTICES.txt"
RULE = "=" * 80
HEADER = """\
Third-party notices

lineage-tui is built with the Rust standard library (MIT OR Apache-2.0, copyright The Rust Project Developers) and the
crates below, all unchanged. The source of each is at the address beside its name. Where a crate offers a choice of
licences that includes MIT, we take MIT. ONNX Runtime is not part of the program: it is loaded when needed, and comes
with its own notices.
"""

NOTICE_FILE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
# The files of the licences that we pass over when a crate also offers MIT.
ALTERNATIVE_TO_MIT = re.compile(r"apache|zlib|0bsd|bsd|unlicense|boost", re.IGNORECASE)
# Folders whose files are not compiled into a program.
NOT_COMPILED = {"assets", "benches", "examples", "tests"}


@dataclass(frozen=True)
class Crate:
    name: str
    licence: str
    repository: str
    authors: str
    folder: Path

    def offers_mit(self) -> bool:
        return "MIT" in re.findall(r"[\w.-]+", self.licence)

    def is_chosen(self, file: Path) -> bool:
        if "gpl" in file.name.lower() and " OR " in self.licence:
            return False
        is_choice_with_mit = self.offers_mit() and " AND " not in self.licence and file.parent == self.folder
        return not (is_choice_with_mit and ALTERNATIVE_TO_MIT.search(file.name))

    def notice_files(self) -> list[Path]:
        return [
            file
            for file in sorted(self.folder.rglob("*"))
            if NOTICE_FILE.match(file.name)
            and file.is_file()
            and file.suffix != ".rs"
            and NOT_COMPILED.isdisjoint(file.relative_to(self.folder).parts)
        ]

    def notices(self) -> list[str]:
        texts = [file.read_text(encoding="utf-8") for file in self.notice_files() if self.is_chosen(file)]
        return texts or [self.standard_notice()]

    def standard_notice(self) -> str:
        """For a crate that names its licence but is published without the text."""
        if self.offers_mit():
            ours = (ROOT / "LICENSE-MIT").read_text(encoding="utf-8")
            terms = ours[ours.index("Permission is hereby granted") :]
            return f"MIT License\n\nCopyright (c) {self.authors or f'the authors of {self.name}'}\n\n{terms}"
        if self.licence == "Apache-2.0":
            return (ROOT / "LICENSE-APACHE").read_text(encoding="utf-8")
        sys.exit(f"the crate {self.name} ({self.licence}) has no licence file, and we have no standard text for it")


def cargo(*arguments: str) -> str:
    command = ["cargo", *arguments, "--locked"]
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def shipped_crates() -> list[Crate]:
    # `cargo metadata` alone would also list the crates that only a test's features turn on.
    edges = "--edges=normal,no-proc-macro"
    tree = cargo("tree", "--workspace", edges, "--target=all", "--prefix=none", "--color=never")
    shipped = {tuple(line.split()[:2]) for line in tree.splitlines()}
    return [
        Crate(
            name=package["name"],
            licence=package["license"] or "see its text",
            repository=package["repository"] or package["homepage"] or "no address given",
            authors=", ".join(author.partition(" <")[0] for author in package["authors"]),
            folder=Path(package["manifest_path"]).parent,
        )
        for package in json.loads(cargo("metadata", "--format-version=1"))["packages"]
        if package["source"] and (package["name"], f"v{package['version']}") in shipped
    ]


def render(crates: list[Crate]) -> str:
    """Each text once, under the crates that have it. Versions are left out, so most updates change nothing here."""
    texts: dict[str, str] = {}
    users: dict[str, set[str]] = defaultdict(set)
    for crate in sorted(crates, key=lambda crate: (crate.name, crate.folder.name)):
        for text in crate.notices():
            words = " ".join(text.split())
            texts.setdefault(words, "\n".join(line.rstrip() for line in text.splitlines()).strip("\n"))
            users[words].add(f"{crate.name} ({crate.licence}) {crate.repository}")
    sections = ["\n".join([RULE, *sorted(users[words]), RULE, "", text, ""]) for words, text in texts.items()]
    return "\n".join([HEADER, *sections])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    is_check = parser.parse_args().check
    notices = render(shipped_crates())
    if not is_check:
        NOTICES.write_text(notices, encoding="utf-8", newline="\n")
    elif NOTICES.read_text(encoding="utf-8") != notices:
        sys.exit(f"{NOTICES.name} is out of date: run python3 .ci/notices.py")


if __name__ == "__main__":
    main()
