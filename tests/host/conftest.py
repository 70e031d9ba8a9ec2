import pytest

from tests.host.stand_in_hub import hub  # noqa: F401
from tests.project import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """With an empty cache: nothing here may need an environment."""
    monkeypatch.setenv("PTEBUILD_CACHE_DIR", str(tmp_path / "cache"))
    return Project(tmp_path / "project", tmp_path / "cache")
