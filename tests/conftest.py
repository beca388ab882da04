from pathlib import Path

import pytest

# This import comes before any test's own import of onnxruntime, and turns its telemetry off.
from milpverify import cli

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "nets").is_dir():
        pytest.skip("the reference networks are not beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def cases():
    """The folder of small instances that verifiers are known to get wrong."""
    return Path(__file__).parent / "data" / "cases"


@pytest.fixture(autouse=True)
def no_notice_of_compiling(monkeypatch):
    """What a command prints in a test must not depend on the kernels that earlier tests have compiled."""
    monkeypatch.setattr(cli, "_saying_once", lambda message: lambda: None)
