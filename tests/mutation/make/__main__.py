"""Writes each healthy model that the folder lacks. Usage: python -m mutation.make FOLDER GENAI_PYTHON"""

import shutil
import sys
from pathlib import Path

from ..healthy import MODULES, Healthy, catalogue
from . import conversions, ggufs, modules, pretrained


def make(model: Healthy, genai_python: str) -> None:
    model.folder.mkdir(parents=True)
    if model.source is not None:
        conversions.convert(model, model.source)
    elif model.family in MODULES:
        modules.export(model)
    elif model.tool == "optimum":
        pretrained.export_with_optimum(model)
    elif model.tool == "dynamo":
        pretrained.export_at_one_length(model)
    else:
        pretrained.build_with_genai(model, genai_python)


for model in catalogue(Path(sys.argv[1])):
    finished = model.folder / ".finished"
    if not finished.exists():
        shutil.rmtree(model.folder, ignore_errors=True)
        make(model, genai_python=sys.argv[2])
        finished.touch()
ggufs.make_all(Path(sys.argv[1]), genai_python=sys.argv[2])
