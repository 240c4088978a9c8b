"""Reads and writes the files that a user names."""

import json
import uuid
from pathlib import Path
from typing import Any


def read_json(path: Path) -> Any:
    """Raises ValueError if it is not JSON. From bytes, `json` takes a BOM and UTF-16 too."""
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: it is not JSON: {error}") from None


def write_whole(path: Path, text: str) -> None:
    """No reader sees a part of it."""
    unfinished = path.with_name(f"{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        unfinished.write_text(text)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
