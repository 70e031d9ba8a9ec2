"""Which files a build makes, and which sources those need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from toolchain.catalog.backends import sdks
from toolchain.errors import UsageError
from toolchain.recipe.schema import Recipe
from toolchain.recipe.spelling import unknown
from toolchain.recipe.targets import Target


@dataclass(frozen=True)
class Unit:
    """One file: a target, for one of its SoCs."""

    name: str
    target: Target
    soc: str | None

    @property
    def label(self) -> str:
        return f"{self.name}:{self.soc}" if self.soc else self.name


def select_units(recipe: Recipe, wanted: Sequence[str] = ()) -> list[Unit]:
    units = [Unit(name, recipe.targets[name], soc) for name, soc in recipe.units()]
    valid = dict.fromkeys(it for unit in units for it in (unit.name, unit.label))
    for word in wanted:
        if word not in valid:
            raise UsageError(f"{recipe.name}: {unknown('target', word, valid)}")
    return [unit for unit in units if not wanted or unit.name in wanted or unit.label in wanted]


def roles_for(recipe: Recipe, units: Sequence[Unit]) -> list[str]:
    needed = {sdk.name for unit in units if (sdk := unit.target.described.sdk)}
    return [role for role in recipe.sources() if role in needed or role not in sdks()]


def roles_to_run(recipe: Recipe, units: Sequence[Unit]) -> list[str]:
    """A built file needs neither its model nor its data, but the user's loader needs its files."""
    has_its_own = ":" in recipe.data.loader
    roles = roles_for(recipe, units)
    return [
        it
        for it in roles
        if it in ("executorch", *sdks()) or (has_its_own and it.startswith("data."))
    ]


RolesOf = Callable[[Recipe, Sequence[Unit]], list[str]]
