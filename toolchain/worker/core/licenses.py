"""The licence that each installed wheel states, which no lock holds."""

from importlib.metadata import PackageMetadata, distributions

from packaging.utils import canonicalize_name

_LONGEST_NAME = 100  # some put the whole text where the name belongs


def installed_licenses() -> dict[str, str]:
    stated = (each.metadata for each in distributions())
    found = {canonicalize_name(it["Name"]): _license(it) for it in stated if "Name" in it}
    return {name: found[name] for name in sorted(found) if found[name]}


def _license(metadata: PackageMetadata) -> str:
    for expression in metadata.get_all("License-Expression", []):
        return str(expression)
    text = "".join(metadata.get_all("License", [])).strip()
    if 0 < len(text) <= _LONGEST_NAME and text != "UNKNOWN":
        return " ".join(text.split())
    classes = (it for it in metadata.get_all("Classifier", []) if it.startswith("License ::"))
    named = ", ".join(it.rpartition(":: ")[2] for it in classes)
    return named or text.removeprefix("UNKNOWN").partition("\n")[0][:_LONGEST_NAME]
