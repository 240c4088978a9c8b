"""`attnc.attention` under torch.compile."""

import pytest
import torch
from calls import keywords, small_call
from cases import PARTITIONED, same_bits
from torch._subclasses import FakeTensorMode

import attnc
from harness import check_output, check_partitions

pytestmark = pytest.mark.devices("cpu", "cuda")


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


def test_one_graph_serves_every_batch(backend):
    def layer(call):
        return attnc.attention(**call, window=(20, 0), softcap=5.0) * 2

    function = compiled(layer, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        # No two extents are equal by chance, which torch would rely on.
        for batch in ([(3, 140), (21, 40)] * 3, [(5, 170), (1, 30), (2, 2), (9, 9), (2, 70)]):
            call = small_call(backend.memory, "prefill", batch)
            call["max_queries"] = max(queries for queries, _ in batch)
            assert same_bits(function(call), layer(call))


def test_results_are_written_in_place(backend):
    problem = backend.problem(PARTITIONED, [(1, 17), (1, 200)])
    compiled(lambda call: attnc.attention(**call))(keywords(problem))
    check_output(problem)
    check_partitions(problem)


@pytest.mark.parametrize("ahead", [False, True])
def test_mods(backend, ahead):
    call, slopes = small_call(backend.memory), torch.rand(4, device=backend.memory)

    def score_mod(s, b, h, i, j):
        return torch.tanh(s) - slopes[h] * (i - j).abs() / 8

    mod = attnc.trace_score_mod(score_mod) if ahead else score_mod

    def layer(call):
        return attnc.attention(**call, score_mod=mod, mask_mod=lambda b, h, i, j: j % 3 != 1)

    assert same_bits(compiled(layer)(call), layer(call))


def test_fake_tensors_need_no_kernel(backend):
    with FakeTensorMode(), attnc.kernels.configure(strict=True):
        q, k = torch.empty(2, 5, 8, 192), torch.empty(2, 9, 1, 192)
        assert attnc.attention(q, k, v_head_size=128).shape == (2, 5, 8, 128)


def test_one_graph_serves_every_integer_of_a_mod(backend):
    call = small_call(backend.memory)
    table, pairs = (torch.rand(*shape, device=backend.memory) for shape in ((4, 50), (50, 2)))

    def layer(call, width):
        def score_mod(s, b, h, i, j):
            x, y = pairs[j]
            s = s + table[h, j] - table[h][i - j] * table[:, j][h] + table[0][j] + table[h, width]
            return s + x * y + ((1 << h) & j).to(s.dtype) / width

        def mask_mod(b, h, i, j):
            return ((i - j).abs() < width) | ~(2 * width <= j)

        return attnc.attention(**call, score_mod=score_mod, mask_mod=mask_mod)

    function = compiled(layer)
    for width in (3, 4, 5, 9):
        with torch._dynamo.config.patch(error_on_recompile=width > 4):
            assert same_bits(function(call, width), layer(call, width))


def test_traced_mod_computes_with_its_tensors_in_the_graph(backend):
    call, heat = small_call(backend.memory), torch.ones(2, 1, device=backend.memory)

    def mod(s, *_):
        return s * (1 / heat.T[0, 1])

    traced = attnc.trace_score_mod(mod)
    function = compiled(lambda call: attnc.attention(**call, score_mod=traced))
    for _ in range(2):
        heat *= 3
        assert same_bits(function(call), attnc.attention(**call, score_mod=mod))
