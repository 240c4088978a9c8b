"""Small tile programs, for what attention alone does not ask of the CPU target."""

import math
from pathlib import Path

import pytest
import torch

from harness import Backend
from harness.compiler import CompileError

ROWS, COLUMNS = 64, 64
SPECIAL = [-math.inf, math.inf, math.nan, 0.0, 1.0, -1.0, -200.0, 200.0]


def run(body, x):
    """`body` computes tile %y from tile %x."""
    text = f"""
    !buffer = memref<{ROWS}x{COLUMNS}xf32>
    !tile = tensor<{ROWS}x{COLUMNS}xf32>
    attn_tile.kernel @kernel(%in: !buffer, %out: !buffer)
        attributes {{schedule = #attn.schedule<tile = [16, 16]>}} {{
      %c0 = arith.constant 0 : i32
      %rows = arith.constant {ROWS} : i32
      %x = attn_tile.load %in[%c0, %c0] box [{ROWS}, {COLUMNS}] rows %c0 to %rows
          : !buffer -> !tile
      {body}
      attn_tile.store %y, %out[%c0, %c0] box [{ROWS}, {COLUMNS}] rows %c0 to %rows
          : !tile -> !buffer
    }}
    func.func @main(%in: !buffer, %out: !buffer) {{
      %one = arith.constant 1 : index
      attn_tile.launch @kernel blocks(%one) ins(%in : !buffer) outs(%out : !buffer)
      return
    }}
    """
    out = torch.zeros(ROWS, COLUMNS)
    Backend("cpu", "cpu").load(text)["main"](x.view(ROWS, COLUMNS), out)
    return out.flatten()


def elementwise(result, tile, op):
    """`op` is an operation on %a."""
    return f"""
      {result} = attn_tile.map {tile} : !tile -> !tile {{
      ^bb0(%a: f32, %row: i32, %column: i32):
        %b = {op} : f32
        attn_tile.yield %b : f32
      }}
    """


def samples(low, high):
    return torch.cat([torch.tensor(SPECIAL), torch.linspace(low, high, ROWS * COLUMNS - 8)])


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [("exp2", -120, 120), ("exp", -80, 80), ("log2", 1e-3, 50), ("log", 1e-3, 50), ("tanh", -9, 9)],
)
def test_functions_are_accurate(name, low, high):
    x = samples(low, high)
    got = run(elementwise("%y", "%x", f"math.{name} %a"), x)
    want = getattr(torch, name)(x.double()).float()
    torch.testing.assert_close(got, want, rtol=1e-6, atol=0, equal_nan=True)


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("f16", torch.float16)])
def test_conversion_rounds_to_nearest_even(name, dtype):
    # Steps of 2^-11 pass through the ties of both types.
    x = samples(1, 1 + (ROWS * COLUMNS - 9) / 2048)
    narrow = f"tensor<{ROWS}x{COLUMNS}x{name}>"
    body = f"""
      %narrow = attn_tile.convert %x : !tile -> {narrow}
      %y = attn_tile.convert %narrow : {narrow} -> !tile
    """
    torch.testing.assert_close(run(body, x), x.to(dtype).float(), rtol=0, atol=0, equal_nan=True)


def test_loop_may_swap_its_tiles():
    body = f"""
      %c1 = arith.constant 1 : i32
      %c3 = arith.constant 3 : i32
      {elementwise("%negated", "%x", "arith.negf %a")}
      %first, %y = scf.for %i = %c0 to %c3 step %c1 iter_args(%p = %x, %q = %negated)
          -> (!tile, !tile) : i32 {{
        scf.yield %q, %p : !tile, !tile
      }}
    """
    x = torch.arange(ROWS * COLUMNS).float()
    assert torch.equal(run(body, x), x)


def test_division_by_zero_does_not_trap():
    body = """
      %y = attn_tile.map %x : !tile -> !tile {
      ^bb0(%a: f32, %row: i32, %column: i32):
        %divisor = arith.fptosi %a : f32 to i32
        %least = arith.constant -2147483648 : i32
        %quotient = arith.divsi %least, %divisor : i32
        %b = arith.sitofp %quotient : i32 to f32
        attn_tile.yield %b : f32
      }
    """
    x = torch.tensor([0.0, -1.0, 2.0, 4.0]).repeat(ROWS * COLUMNS // 4)
    defined = x > 0
    assert torch.equal(run(body, x)[defined], -(2**31) / x[defined])


def test_library_call_is_refused():
    with pytest.raises(CompileError, match="would need the library function 'fmodf'"):
        run(elementwise("%y", "%x", "arith.remf %a, %a"), torch.zeros(ROWS * COLUMNS))


def test_matrix_product():
    random = torch.Generator().manual_seed(0)
    a, b = (torch.randn(size, generator=random).bfloat16() for size in [(150, 256), (256, 128)])
    c = torch.full((150, 128), math.nan)
    example = Path(__file__).parents[2] / "examples" / "matmul.mlir"
    Backend("cpu", "cpu").load(example.read_text())["matmul"](a, b, c)
    torch.testing.assert_close(c.double(), a.double() @ b.double(), rtol=1e-5, atol=1e-4)
