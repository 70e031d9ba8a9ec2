"""Files that belong to no source, no code and no output."""

_NAMES = {".ds_store", "thumbs.db", "desktop.ini", "__macosx", "__pycache__", ".git"}


def is_clutter(name: str) -> bool:
    """What file managers and tools drop into a folder unasked."""
    return name.lower() in _NAMES or name.startswith("._")
