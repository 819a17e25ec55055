"""Writing files whole or not at all, and CSV whose text stays text."""

import os
import re
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uqcompare._support.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

FilePath = str | os.PathLike[str]
FORMULA = re.compile(r"\s*[=+@-]|[\t\r]")
SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d*)?")


def check_writable(path: FilePath) -> None:
    """Refuse a file that could not be written, before any long work."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder. Give a file's name.")
    if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
        raise InputError(
            f"Cannot write in the folder {str(target.parent)!r}. Make it, or use another."
        )


def write_atomically(path: FilePath, data: bytes | str) -> None:
    """Write beside the target and rename, so that an interruption leaves the old file whole."""
    check_writable(path)
    content = data.encode() if isinstance(data, str) else data
    target = Path(path)
    if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
        target.write_bytes(content)
        return
    target = target.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def as_csv(frame: "pd.DataFrame") -> str:
    """Spell a table as CSV. Text that a spreadsheet would run as a formula gets an apostrophe."""
    safe = frame.copy()
    for name, column in frame.items():
        if column.dtype.kind not in "fiubM":
            safe[name] = column.map({value: _as_text(value) for value in column.dropna().unique()})
    return safe.rename(columns=_as_text).to_csv(index=False, lineterminator="\n")


def _as_text(value: Any) -> Any:
    risky = isinstance(value, str) and FORMULA.match(value) and not SIGNED_NUMBER.fullmatch(value)
    return f"'{value}" if risky else value
