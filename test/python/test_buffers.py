"""Strides, 64-bit offsets, empty tensors, and indices that are wrong on the device."""

import math

import pytest
import torch
from cases import (
    DECODE,
    PREFILL,
    RAGGED,
    check_spread,
    each_kernel,
    programs,
    same_bits,
    sequences,
)

import attnc
from harness import Program, check_output

INT_MAX, INT_MIN = 2**31 - 1, -(2**31)


@each_kernel
def test_same_call_gives_same_bits(backend, program):
    problem = backend.problem(program, sequences(program, brief=True))
    backend.run(problem)
    first = {name: problem.arguments[name].clone() for name in problem.outputs}
    for _ in range(1 if backend.kind == "emulator" else 10):
        backend.run(problem)
        for name, tensor in first.items():
            assert same_bits(problem.arguments[name], tensor), name


@each_kernel
def test_strided_views_give_same_bits(backend, program):
    problem = backend.problem(program, sequences(program, brief=True))
    arguments = problem.arguments
    out, lse = backend.run(problem).clone(), arguments["lse"].clone()

    def inside_wider(tensor):
        nan = torch.full_like(tensor, math.nan)
        return torch.cat([nan, tensor, nan], dim=1).chunk(3, dim=1)[1]

    def transposed(tensor):
        return tensor.transpose(0, 1).contiguous().transpose(0, 1)

    keys, values = torch.cat([arguments["keys"], arguments["values"]], dim=-1).chunk(2, dim=-1)
    for view in (inside_wider, transposed):
        views = {name: view(torch.full_like(arguments[name], math.nan)) for name in ("out", "lse")}
        backend.run(problem, q=view(arguments["q"]), keys=keys, values=values, **views)
        assert same_bits(views["out"], out)
        assert same_bits(views["lse"], lse)


@programs(DECODE, PREFILL, RAGGED)
def test_offsets_beyond_32_bits(backend, program):
    batch = [(1, 40), (1, 17), (1, 3)] if program.op == "decode" else [(2, 40), (9, 17)]
    problem = backend.problem(program, batch, poison=False)
    check_spread(backend, problem, ["q", "keys", "values", "out"])


@programs(Program("prefill", head_size=128), Program("prefill", head_size=256, kv_dtype="f8E4M3FN"))
def test_heads_more_than_32_bits_apart(backend, program):
    problem = backend.problem(program, [(40, 300), (1, 17)], poison=False)
    check_spread(backend, problem, ["keys", "values"], dim=2)


@each_kernel
@pytest.mark.parametrize("batch", [[], [(1, 0)], [(1, 0)] * 3], ids=len)
def test_no_keys_at_all(backend, program, batch):
    problem = backend.problem(program, batch, poison=False)
    assert problem.arguments["keys"].numel() == 0
    assert (backend.run(problem) == 0).all()
    assert (problem.arguments["lse"] == -math.inf).all()


@programs(PREFILL, RAGGED)
@pytest.mark.parametrize("poison", [False, True])
@pytest.mark.parametrize("batch", [[], [(0, 20), (0, 0)]], ids=len)
def test_no_queries_at_all(backend, program, batch, poison):
    assert backend.run(backend.problem(program, batch, poison=poison)).isnan().all()


def check_wild_indices(backend, program, batch, seed):
    """Any row may be NaN; but large values surround each input, and a pattern each output."""
    problem = backend.problem(program, batch, poison=False)
    random = torch.Generator().manual_seed(seed)
    wild = torch.tensor([INT_MIN, -7, 0, 1, 9, 33, 50, 170, 5000, INT_MAX], dtype=torch.int32)
    arguments, guarded = dict(problem.arguments), {}
    for name, tensor in problem.arguments.items():
        if name in ("table", "lengths", "q_starts", "k_starts"):
            choices = torch.randint(len(wild), tensor.shape, generator=random)
            arguments[name] = wild[choices].to(backend.memory)
        elif name != "scale":
            fill = 7 if name in problem.outputs else 1000
            guarded[name] = tensor.new_full((3, *tensor.shape), fill)
            arguments[name] = guarded[name][1]
            if name not in problem.outputs:
                arguments[name].copy_(tensor)

    try:
        backend.call(backend.load(program)["attention"], arguments)
        arguments["out"].cpu()  # waits for the kernel
        backend.run(problem)
    except attnc.DeviceError as error:
        if "the offsets of its queries decrease" not in str(error):
            raise
    assert not (arguments["out"].abs() > 7).any()
    for name in problem.outputs:
        assert (guarded[name][::2] == 7).all(), name


@each_kernel
@pytest.mark.parametrize("seed", range(3))
def test_wild_indices_stay_inside_the_buffers(backend, program, seed):
    check_wild_indices(backend, program, sequences(program, brief=True), seed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.devices("cuda", "sm_90a")
@pytest.mark.sanitizer
def test_wild_indices_in_a_mixed_batch_that_fills_the_device(backend, seed):
    check_wild_indices(backend, PREFILL, [(1, 20)] * 150 + [(90, 90)], seed)


@each_kernel
def test_inputs_are_not_written(backend, program):
    problem = backend.problem(program, sequences(program, brief=True))
    inputs = {
        name: value.clone()
        for name, value in problem.arguments.items()
        if torch.is_tensor(value) and name not in problem.outputs
    }
    backend.run(problem)
    check_output(problem)
    for name, tensor in inputs.items():
        assert same_bits(problem.arguments[name], tensor), name
