"""The Python interface: loading, calling, and what it refuses."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from cases import DECODE, SPLIT, same_bits

import attnc
from harness import check_output, compile_bundle


@pytest.fixture
def problem(backend):
    return backend.problem(DECODE, [(1, 20), (1, 3)])


@pytest.fixture
def function(backend):
    return backend.load(DECODE)["attention"]


def test_version_is_the_projects():
    project = (Path(__file__).parents[2] / "CMakeLists.txt").read_text()
    assert f"project(attnc VERSION {attnc.__version__} " in project


def test_bundle_describes_itself(backend):
    bundle = backend.load(DECODE)
    assert list(bundle) == ["attention"]
    assert "attn.decode" in bundle.source
    assert {kernel.target for kernel in bundle.kernels} == {backend.target}

    arguments = {argument.name: argument for argument in bundle["attention"].arguments}
    assert list(arguments) == list(DECODE.signature())
    assert arguments["out"] == attnc.Argument(
        "out", torch.float16, True, True, (None, 4, 64), (None, None, 1)
    )
    assert not arguments["q"].is_written
    assert not arguments["scale"].is_tensor
    with pytest.raises(KeyError, match="no function 'decode'; it has attention"):
        bundle["decode"]


@pytest.mark.parametrize("positional", [0, 3, 8])
def test_arguments_by_position_or_name(function, problem, positional):
    names = list(DECODE.signature())
    arguments = problem.arguments
    function(
        *(arguments[name] for name in names[:positional]),
        **{name: arguments[name] for name in names[positional:]},
    )
    check_output(problem)


@pytest.mark.devices("cpu", "cuda")
def test_device_follows_the_tensors(backend, problem):
    contents = compile_bundle(DECODE.text(), backend.target).read_bytes()
    attnc.load(contents)["attention"](**problem.arguments)
    check_output(problem)


def test_wrong_calls(function, problem):
    arguments = problem.arguments
    with pytest.raises(TypeError, match="is missing 'out'"):
        function(**{name: value for name, value in arguments.items() if name != "out"})
    with pytest.raises(TypeError, match="an unknown argument 'causal'"):
        function(**arguments, causal=True)
    with pytest.raises(TypeError, match="a repeated argument 'q'"):
        function(arguments["q"], **arguments)
    with pytest.raises(TypeError, match="takes 8 arguments, but got 9"):
        function(*range(9))
    with pytest.raises(TypeError, match="argument 'scale' cannot be of type str"):
        function(**arguments | {"scale": "1"})
    with pytest.raises(TypeError, match="argument 'lse' cannot be of type NoneType"):
        function(**arguments | {"lse": None})


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("q", lambda q: q.bfloat16(), "expected elements of type f16, but got bf16"),
        ("q", lambda q: q[:, :3], r"expected shape \[\?, 4, 64\], but got \[2, 3, 64\]"),
        ("q", lambda q: q.repeat(1, 1, 2)[..., ::2], "expected strides .* has stride 2"),
        ("q", lambda q: 1.5, "expected a tensor, but got a real number"),
        ("table", lambda table: table.long(), "expected elements of type i32, but got i64"),
        ("out", lambda out: out[:1].expand_as(out), "it is written, .* has stride 0"),
    ],
)
def test_wrong_tensor_is_named(function, problem, name, change, message):
    with pytest.raises(attnc.ArgumentError, match=f"argument '{name}': {message}"):
        function(**problem.arguments | {name: change(problem.arguments[name])})
    assert problem.arguments["out"].isnan().all()


@pytest.mark.parametrize("name", ["q", "out", "lse", "table", "lengths"])
def test_batch_sizes_must_agree(function, problem, name):
    with pytest.raises(attnc.NoKernelError, match=r"no kernel for .* applies"):
        function(**problem.arguments | {name: problem.arguments[name][:1]})


@pytest.mark.devices("cuda", "emulator")
def test_misaligned_rows_are_refused(function, problem):
    q = problem.arguments["q"]
    shifted = q.new_zeros(q.numel() + 1)[1:].view_as(q)
    with pytest.raises(attnc.NoKernelError, match="16"):
        function(**problem.arguments | {"q": shifted})


@pytest.mark.devices("cuda")
def test_tensor_on_another_device(function, problem):
    with pytest.raises(attnc.ArgumentError, match="'lengths': expected a tensor on cuda:0"):
        function(**problem.arguments | {"lengths": problem.arguments["lengths"].cpu()})


def test_workspace_must_be_as_large_as_advertised(backend):
    problem = backend.problem(SPLIT, [(1, 300), (1, 1)])
    function = backend.load(SPLIT)["attention"]
    size = function.workspace_bytes(**problem.arguments)
    space = torch.full((size + 2,), 0xFF, dtype=torch.uint8, device=backend.memory)

    with pytest.raises(attnc.ArgumentError, match=f"needs {size} bytes .* but got {size - 1}"):
        function(**problem.arguments, workspace=space[: size - 1])
    with pytest.raises(attnc.ArgumentError, match="expected a contiguous workspace"):
        function(**problem.arguments, workspace=space[:1].expand(size))
    assert problem.arguments["out"].isnan().all()

    function(**problem.arguments, workspace=space[1:-1])
    check_output(problem)
    assert space[0] == space[-1] == 0xFF


def test_calls_from_several_threads(backend):
    function = backend.load(SPLIT)["attention"]
    problems = [backend.problem(SPLIT, [(1, 40 + seed)], seed=seed) for seed in range(8)]
    expected = [backend.run(problem).clone() for problem in problems]
    for problem in problems:
        problem.clear_outputs()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda problem: function(**problem.arguments), problems))
    for problem, want in zip(problems, expected, strict=True):
        assert same_bits(problem.arguments["out"], want)


def test_absent_target_or_device(backend, problem):
    path = compile_bundle(DECODE.text(), backend.target)
    with pytest.raises(attnc.NoKernelError, match=f"sm_75; its targets are {backend.target}"):
        attnc.load(path, target="sm_75")["attention"](**problem.arguments)
    with pytest.raises(attnc.ArgumentError, match="unknown device 'tpu'"):
        attnc.load(path, device="tpu")["attention"](**problem.arguments)


def test_unreadable_bundles(tmp_path):
    with pytest.raises(attnc.Error, match=r"absent\.attn: No such file"):
        attnc.load(tmp_path / "absent.attn")
    with pytest.raises(attnc.BundleError, match="not a bundle"):
        attnc.load(DECODE.text().encode())


def test_cpu_is_always_present():
    cpu = next(device for device in attnc.devices() if device.name == "cpu")
    assert cpu.memory == torch.device("cpu")
    assert cpu.processors >= 1


def test_public_classes_go_by_their_public_names():
    for name in attnc.__all__:
        if isinstance(public := getattr(attnc, name), type):
            assert repr(public) == f"<class 'attnc.{name}'>"
    assert pickle.loads(pickle.dumps(attnc.devices())) == attnc.devices()
    assert type(pickle.loads(pickle.dumps(attnc.ArgumentError("cause")))) is attnc.ArgumentError
