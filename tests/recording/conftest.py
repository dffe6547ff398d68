"""These need ONNX Runtime for Python and a C compiler, so `.ci/run` runs them.

LINEAGE_TUI=BINARY pytest tests/recording, with the wheel installed.
"""

import pytest


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
