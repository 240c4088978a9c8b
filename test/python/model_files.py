"""Runs `attn-compile --model` on a config.json that a test gives."""

import json
import re
import subprocess

from attnc._runtime.compiler import compiler_path


def compile_model(folder, config, *flags):
    path = folder / "a $model; 'dir'" / "config.json"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(config if isinstance(config, bytes) else json.dumps(config).encode())
    command = [compiler_path(), "--model", path.parent, "--target=cpu", "-o", folder / "out"]
    return subprocess.run([*command, *flags], capture_output=True, text=True)


def list_functions(folder, config, *flags):
    """Their names, without compiling any."""
    result = compile_model(folder, config, "--print-program", *flags)
    assert result.returncode == 0, result.stderr
    return re.findall(r"func.func @(\w+)", (folder / "out").read_text())


def check_refusal(folder, config, flags, message):
    result = compile_model(folder, config, *flags)
    assert result.returncode == 1
    assert message in result.stderr
    assert not (folder / "out").exists()
