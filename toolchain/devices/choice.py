"""Which of an output's files are for which phone."""

import re
from collections.abc import Sequence

from toolchain.catalog.backends.qnn import ALIASES
from toolchain.errors import UsageError
from toolchain.output.manifest import Artifact, Manifest
from toolchain.recipe.spelling import unknown

# A phone may report a variant, such as SM8750P or SM8550-AB. ModelPicker.java has this rule too.
STEM = "[A-Z]+[0-9]+"


def chosen(manifest: Manifest, wanted: Sequence[str]) -> list[Artifact]:
    valid = dict.fromkeys(word for it in manifest.artifacts for word in (it.target, it.label))
    for word in wanted:
        if word not in valid:
            raise UsageError(f"{manifest.name}: {unknown('target', word, valid)}")
    return [it for it in manifest.artifacts if not wanted or {it.target, it.label} & {*wanted}]


def names_of(soc: str) -> list[str]:
    """What a phone with this SoC may report as `Build.SOC_MODEL`, besides other suffixes."""
    names = [soc, *(alias for alias, meant in ALIASES.items() if meant == soc)]
    return [*names, *(f"{name}P" for name in names if re.fullmatch(STEM, name))]


def fits(artifact: Artifact, soc_model: str) -> bool:
    if not artifact.soc:
        return True
    model = soc_model.strip().upper()
    stem = re.match(STEM, model)
    return bool({model, stem and stem[0]} & {*names_of(artifact.soc)})
