#!/usr/bin/env python3
"""Runs the wheel's tool of this file's name. It does not import attnc, which would import torch."""

import importlib.util
import os
import sys
from pathlib import Path

name = Path(__file__).resolve().name
spec = importlib.util.find_spec("attnc")
if not spec or not spec.origin:
    sys.exit(f"{name}: the attnc package is not installed")
package = Path(spec.origin).parent
tool = package / "bin" / name
# The wheels that may hold ptxas lie beside the package.
wheels = [package.parent / folder for folder in ("nvidia/cu13/bin", "triton/backends/nvidia/bin")]
os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), *map(str, wheels)])
os.execv(tool, [str(tool), *sys.argv[1:]])
