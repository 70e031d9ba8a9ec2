"""What an earlier release wrote still opens. Never edit or regenerate these outputs."""

from pathlib import Path

import pytest

import toolchain
from toolchain.record.diff import compare_outputs
from toolchain.record.pte import inspect_pte

OUTPUTS = sorted(Path(__file__).with_name("released").iterdir())


@pytest.mark.parametrize("folder", OUTPUTS, ids=lambda folder: folder.name)
def test_a_released_output_verifies_and_compares(folder):
    (artifact,) = toolchain.verify(folder).manifest.artifacts
    assert artifact.pte.items() <= inspect_pte(folder / artifact.file).items()
    assert compare_outputs(folder, folder).differences == []
