"""Reads and updates a tuning table."""

import json
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from attnc._tuning.files import read_json, write_whole

Entry = dict[str, Any]

VERSION = 1


def format_table(entries: Sequence[Entry]) -> str:
    lines = ",".join(f"\n {json.dumps(entry)}" for entry in entries)
    return f'{{"version": {VERSION}, "entries": [{lines}\n]}}\n'


def key_of(entry: Entry) -> Entry:
    return {name: value for name, value in entry.items() if name not in ("schedule", "note")}


def widen(key: Entry) -> Entry:
    """Takes in the ops that get the same inner loop: rows pad to 8, and pages hold whole tiles."""
    rows, page = key["rows"][0], key["page"][0]
    padded = math.ceil(rows / 8) * 8
    wider = {"target": key["target"]} | key | {"rows": [padded - 7, padded]}
    if "ragged" in key["features"]:
        del wider["rows"]
    return wider | ({"page": [16, 256]} if 16 <= page <= 256 else {})


def read_table(path: Path) -> list[Entry]:
    if not path.exists():
        return []
    match read_json(path):
        case {"version": version, "entries": list(entries)} if version == VERSION:
            if all(isinstance(entry, dict) for entry in entries):
                return entries
    raise ValueError(f"{path}: it is no tuning table of version {VERSION}")


def require_updatable(path: Path) -> None:
    """Raises ValueError now, rather than after a sweep."""
    try:
        read_table(path)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise ValueError(f"cannot update {path}: {error.strerror}") from None


def update_table(path: Path, key: Entry, winner: Entry | None) -> None:
    others = [entry for entry in read_table(path) if key_of(entry) != key]
    write_whole(path, format_table([winner, *others] if winner else others))
