"""`python -m attnc`."""

import subprocess
import sys

import torch

import attnc
from attnc import kernels
from attnc.__main__ import main


def test_info_names_the_version_the_devices_and_the_settings(monkeypatch, tmp_path):
    monkeypatch.setenv("ATTN_STRICT", "1")
    monkeypatch.setenv("ATTN_CACHE_DIR", str(tmp_path / "none"))
    printed = subprocess.check_output([sys.executable, "-m", "attnc", "info"], text=True)
    facts = dict(line.split(maxsplit=1) for line in printed.splitlines())
    assert facts["attnc"].startswith(attnc.__version__)
    assert facts["cpu"].endswith("target cpu")
    assert facts["strict"] == "True"
    assert "0 programs" in facts["cache"]


def test_clearing_the_cache_spares_other_files(tmp_path, capsys):
    (tmp_path / "model.attn").write_text("mine")
    with kernels.configure(cache_dir=tmp_path):
        attnc.cache.merge_many(torch.ones(2, 1, 1, 8), torch.ones(2, 1, 1))
        assert main(["cache"]) == main(["cache", "--clear"]) == 0
    before, after = capsys.readouterr().out.splitlines()
    assert before.startswith(f"{tmp_path}: 1 programs")
    assert after.startswith(f"{tmp_path}: 0 programs, 0.0 of 1024 MiB")
    assert [file.name for file in tmp_path.iterdir()] == ["model.attn"]
