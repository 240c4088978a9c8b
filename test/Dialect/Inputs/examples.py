"""Prints the example of each op in some TableGen files, for `attn-opt --split-input-file`."""

import argparse
import re
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("aliases", type=Path, help="a file that defines the examples' aliases")
parser.add_argument("files", type=Path, nargs="+")
options = parser.parse_args()

aliases = re.findall(r"^[!#].*\n", options.aliases.read_text(), re.MULTILINE)
for path in options.files:
    for record in re.split(r"^(?=def |class )", path.read_text(), flags=re.MULTILINE):
        if op := re.match(r"def (\w+Op)\b", record):
            examples = re.findall(r"```mlir\n(.*?)```", record, re.DOTALL)
            for example in examples or [f"{op[1]} has no example"]:
                # An undeclared value stops the tool after the parser, before any verifier.
                end = "builtin.unrealized_conversion_cast %undeclared : i1 to i1"
                print(*aliases, example.replace("...", ""), end, "\n// -----")
