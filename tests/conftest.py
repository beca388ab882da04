from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "nets").is_dir():
        pytest.skip("the reference networks are not beside the checkout")
    return SHARED
