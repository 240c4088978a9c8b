#!/usr/bin/env python3
"""The wheel's attn-compile command. It does not import attnc, which would import torch."""

import importlib.util
import os
import sys
from pathlib import Path

spec = importlib.util.find_spec("attnc")
if not spec or not spec.origin:
    sys.exit("attn-compile: the attnc package is not installed")
package = Path(spec.origin).parent
tool = package / "bin" / "attn-compile"
# The wheels that may hold ptxas lie beside the package.
wheels = [package.parent / folder for folder in ("nvidia/cu13/bin", "triton/backends/nvidia/bin")]
os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), *map(str, wheels)])
os.execv(tool, [str(tool), *sys.argv[1:]])
