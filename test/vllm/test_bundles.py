"""Engines that start and serve in strict mode, with no kernel but those of one bundle."""

import subprocess

import pytest
import torch
from engines import check, generate, serving
from test_engine import PROMPTS, save
from vllm.config import CacheConfig
from vllm.model_executor.determinism import batch_invariant

import attnc
from attnc._runtime.compiler import compiler_path
from attnc.vllm.backend import AttncBackend


def compile_bundle(folder, *source):
    bundle = folder / "server.attn"
    command = [compiler_path(), *source, "--target=cpu", "-o", bundle]
    subprocess.run(command, check=True, capture_output=True)
    return bundle


def check_in_strict_mode(folder, bundle, model, **options):
    assert not (folder / "kernels").exists()
    with (
        attnc.kernels.configure(strict=True, bundles=(bundle,)),
        serving(folder, "ATTNC", torch.float32, **options) as llm,
    ):
        for result in generate(llm, PROMPTS):
            check(result, lambda tokens: model(tokens).logits, torch.float32)


def test_the_bundle_of_a_model_has_the_pages_that_vllm_chooses(tmp_path):
    model = save(tmp_path, "llama", torch.float32)
    bundle = compile_bundle(tmp_path, "--model", tmp_path)
    # As a GPU's platform chooses. The CPU's starts from another default.
    size = AttncBackend.get_preferred_block_size(CacheConfig.DEFAULT_BLOCK_SIZE)
    check_in_strict_mode(tmp_path, bundle, model, block_size=size)


@pytest.mark.parametrize(
    ("kind", "is_invariant", "needs"),
    [("llama", True, ["invariant"]), ("gemma4_text", False, ["paged16", "paged32"])],
    ids=["invariant", "two page sizes"],
)
def test_a_recorded_bundle(tmp_path, monkeypatch, kind, is_invariant, needs):
    monkeypatch.setattr("vllm.envs.VLLM_BATCH_INVARIANT", is_invariant)
    # These would put Triton's kernels in place of torch's, for the rest of the process.
    for name in ("enable_batch_invariant_mode", "override_envs_for_invariance"):
        monkeypatch.setattr(batch_invariant, name, lambda: None)
    model, record = save(tmp_path, kind, torch.float32), tmp_path / "server.mlir"
    with attnc.kernels.configure(record=record), serving(tmp_path, "ATTNC", torch.float32):
        pass
    assert [word for word in needs if word not in record.read_text()] == []
    (tmp_path / "kernels").rename(tmp_path / "unused")
    check_in_strict_mode(tmp_path, compile_bundle(tmp_path, record), model)
