"""CUDA streams and graphs."""

import pytest
import torch
from calls import small_call
from cases import PREFILL, SPLIT, each_paged_kernel, programs, same_bits

import attnc
from harness import check_output

pytestmark = pytest.mark.devices("cuda")


@each_paged_kernel
def test_graph_replays_at_other_lengths(backend, program):
    problem = backend.problem(program, [(1, 2048)] * 3, poison=False)
    lengths = problem.arguments["lengths"].fill_(16)
    # Being new, the function loads its code during the capture.
    function = backend.load(program)["attention"]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function(**problem.arguments)
    del function

    for batch in ([1025, 16, 2048], [1, 0, 700], [16, 16, 16]):
        lengths.copy_(lengths.new_tensor(batch))
        problem.sequences = [(1, length) for length in batch]
        problem.clear_outputs()
        graph.replay()
        check_output(problem)


def test_graph_replays_with_other_query_starts(backend):
    problem = backend.problem(PREFILL, [(100, 400)] * 3, poison=False)
    function = backend.load(PREFILL)["attention"]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function(**problem.arguments)

    problem.sequences, problem.q_starts = [(1, 400), (270, 400), (0, 400)], [0, 1, 271, 271]
    problem.arguments["q_starts"].copy_(torch.tensor(problem.q_starts))
    graph.replay()
    check_output(problem)


@programs(SPLIT, PREFILL)
def test_call_is_ordered_on_the_current_stream(backend, program):
    problem = backend.problem(program, [(1, 900)])
    function = backend.load(program)["attention"]
    function(**problem.arguments)
    q = torch.zeros_like(problem.arguments["q"])
    problem.clear_outputs()
    torch.cuda.synchronize()

    with torch.cuda.stream(torch.cuda.Stream()):
        # On any other stream, the call would overtake this copy.
        torch.cuda._sleep(50_000_000)
        q.copy_(problem.arguments["q"])
        function(**problem.arguments | {"q": q})
        check_output(problem)


@pytest.mark.parametrize("has_own_stream", [False, True])
def test_call_is_ordered_in_a_green_context(backend, has_own_stream):
    green = pytest.importorskip("torch.cuda.green_contexts").GreenContext.create(
        num_sms=32, device_id=torch.cuda.current_device()
    )
    call = small_call(backend.memory, sequences=[(1, 900)])
    want, q = attnc.attention(**call), torch.zeros_like(call["q"])
    # The first use of one of torch's kernels would wait for the device.
    torch.cuda._sleep(1)
    torch.cuda.synchronize()

    green.set_context()
    try:
        with torch.cuda.stream(green.Stream() if has_own_stream else None):
            torch.cuda._sleep(200_000_000)
            got = attnc.attention(**call | {"q": q.copy_(call["q"])})
            torch.cuda.current_stream().synchronize()
    finally:
        green.pop_context()
    assert same_bits(got, want)


def test_no_workspace_stays_in_the_pool_of_a_compiled_graph(backend):
    call = small_call(backend.memory, sequences=[(1, 8192)])
    tensors = [call[name] for name in ("q", "k", "v", "page_table", "lengths")]

    @torch.library.custom_op("attnc_test::attend_twice", mutates_args=())
    def attend_twice(tensors: list[torch.Tensor]) -> torch.Tensor:
        q, k, v, table, lengths = tensors
        for _ in range(2):
            q = attnc.attention(q, k, v, page_table=table, lengths=lengths)
        return q

    attend_twice.register_fake(lambda tensors: torch.empty_like(tensors[0]))
    want = attend_twice(tensors)
    compiled = torch.compile(lambda x: attend_twice(x), mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        assert same_bits(compiled(tensors), want)


@each_paged_kernel
def test_each_call_sees_the_result_of_the_last(backend, program):
    """Kernels that start early must still wait for their predecessors."""
    problem = backend.problem(program, [(1, 500)] * 2, poison=False, scale=1.0)
    function = backend.load(program)["attention"]
    workspace = torch.empty(1 << 24, dtype=torch.uint8, device=backend.memory)
    chain = problem.arguments["q"].repeat(21, 1, 1, 1)

    def run_chain(after_each):
        for i in range(20):
            step = {"q": chain[i], "out": chain[i + 1]}
            function(**problem.arguments | step, workspace=workspace)
            after_each()

    run_chain(torch.cuda.synchronize)
    expected = chain.clone()
    chain[1:] = torch.nan
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run_chain(lambda: None)
    graph.replay()
    assert same_bits(chain, expected)
