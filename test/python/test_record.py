"""A run records its programs, and `attn-compile` makes one bundle of them."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from cases import same_bits
from tokens import Tokens

import attnc
import attnc.transformers
from attnc import kernels
from attnc._runtime.compiler import compiler_path
from attnc._runtime.usage import record_program


def serve():
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 2, 16, 2, 32).half()
    bias = torch.randn(16)
    pools = torch.zeros(2, 2, 16, 2, 32).half()
    attnc.cache.write(k[0], v[0], *pools, torch.arange(16))
    return [
        pools,
        attnc.attention(q[:, 0], k, v, invariant=True, lse=torch.empty(2, 2)),
        attnc.attention(q[:, 0], k, v, score_mod=lambda s, b, h, i, j: s + bias[j]),
    ]


def draft():
    """A block of tokens that see each other, on pages of two sizes."""
    tokens = Tokens("cpu", [(4, 16)] * 2, size=32)
    queries = {"q_starts": tokens.q_starts, "lengths": tokens.lengths}
    for page in (8, 16):
        k, v = (rows.unflatten(0, (-1, page)) for rows in (tokens.k, tokens.v))
        table = tokens.ints(range(len(k))).view(2, -1)
        yield attnc.attention(tokens.q, k, v, page_table=table, **queries)


def run_models():
    """A vision tower, and a decoder with a static cache."""
    torch.manual_seed(0)
    attnc.transformers.register()
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    sizes |= {"num_attention_heads": 2, "attn_implementation": "attnc"}
    tower = transformers.ViTModel(transformers.ViTConfig(image_size=32, **sizes))
    decoder = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes))
    options = {"min_new_tokens": 2, "max_new_tokens": 2, "cache_implementation": "static"}
    with torch.no_grad():
        image = tower.eval()(torch.randn(1, 3, 32, 32)).last_hidden_state
    return [image, decoder.eval().generate(torch.tensor([[3, 4, 5]]), **options)]


@pytest.mark.parametrize("run", [draft, run_models])
def test_a_record_has_the_calls_that_no_config_tells_of(tmp_path, run):
    record, bundle = tmp_path / "server.mlir", tmp_path / "server.attn"
    with kernels.configure(record=record):
        want = list(run())
    command = [compiler_path(), record, "--target=cpu", "-o", bundle]
    subprocess.run(command, check=True, capture_output=True)
    with kernels.configure(strict=True, cache_dir=tmp_path):
        with pytest.raises(attnc.NoKernelError):
            list(run())
        with kernels.add_bundle(bundle):
            assert list(map(torch.equal, run(), want)) == [True, True]


def test_a_recorded_bundle_serves_in_strict_mode(tmp_path):
    record, bundle = tmp_path / "server.mlir", tmp_path / "server.attn"
    # The second run finds its kernels in the cache, and its programs in the file.
    for _ in range(2):
        with kernels.configure(record=record):
            want = serve()
        assert record.read_text().count("func.func") == 3

    flags = ["--target=cpu", "--target=sm_90a", "--ptxas=none"]
    subprocess.run([compiler_path(), record, *flags, "-o", bundle], check=True, capture_output=True)
    with kernels.configure(strict=True, cache_dir=tmp_path, bundles=(bundle,)):
        assert all(map(same_bits, serve(), want))


def test_writers_share_a_file(tmp_path):
    def write(number):
        name = f"f{number % 20}"
        record_program(tmp_path / "all.mlir", name, f"func.func @{name}() {{}}\n")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(200)))
    lines = (tmp_path / "all.mlir").read_text().replace("func.func ", "").split("() {}")
    assert sorted(map(str.strip, lines[:-1])) == sorted(f"@f{n}" for n in range(20))


@pytest.mark.parametrize(
    ("name", "cause"), [("config.json", "holds something else"), ("no/such.mlir", "No such file")]
)
def test_a_wrong_path_is_refused(tmp_path, name, cause):
    (tmp_path / "config.json").write_text("{}")
    with kernels.configure(record=tmp_path / name), pytest.raises(attnc.CompileError, match=cause):
        serve()
    assert (tmp_path / "config.json").read_text() == "{}"
