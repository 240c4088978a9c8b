"""Every code of each 8-bit format, and every rounding boundary, through `attn_tile.convert`."""

import math

import pytest
import torch

FORMATS = {"f8E4M3FN": torch.float8_e4m3fn, "f8E5M2": torch.float8_e5m2, "i8": torch.int8}
WIDE = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
TYPES = FORMATS | WIDE
ROWS, COLUMNS = 32, 64


def convert(backend, values, source, target):
    text = f"""
    !in = memref<{ROWS}x{COLUMNS}x{source}>
    !out = memref<{ROWS}x{COLUMNS}x{target}>
    !x = tensor<{ROWS}x{COLUMNS}x{source}>
    !y = tensor<{ROWS}x{COLUMNS}x{target}>
    attn_tile.kernel @kernel(%in: !in, %out: !out)
        attributes {{schedule = #attn.schedule<tile = [64, 16], row_warps = 4>}} {{
      %c0 = arith.constant 0 : i32
      %rows = arith.constant {ROWS} : i32
      %x = attn_tile.load %in[%c0, %c0] box [{ROWS}, {COLUMNS}] rows %c0 to %rows : !in -> !x
      %y = attn_tile.convert %x : !x -> !y
      attn_tile.store %y, %out[%c0, %c0] box [{ROWS}, {COLUMNS}] rows %c0 to %rows : !y -> !out
    }}
    func.func @main(%in: !in, %out: !out) {{
      %one = arith.constant 1 : index
      attn_tile.launch @kernel blocks(%one) ins(%in : !in) outs(%out : !out)
      return
    }}
    """
    out = torch.empty(ROWS, COLUMNS, dtype=TYPES[target], device=backend.memory)
    backend.load(text)["main"](values.view(ROWS, COLUMNS).to(backend.memory), out)
    return out.flatten().cpu().float()


def codes(name):
    """An odd period puts each code in each byte of a register."""
    return (torch.arange(ROWS * COLUMNS) % 257).to(torch.uint8).view(FORMATS[name])


@pytest.mark.parametrize("wide", WIDE)
@pytest.mark.parametrize("name", FORMATS)
def test_widening_is_exact(backend, name, wide):
    actual = convert(backend, codes(name), name, wide)
    torch.testing.assert_close(actual, codes(name).float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("wide", ["f32", "bf16"])
@pytest.mark.parametrize("name", FORMATS)
def test_narrowing_saturates_and_rounds_to_even(backend, name, wide):
    finite = codes(name).float().nan_to_num(0, 0, 0).unique()
    ties = (finite[1:] + finite[:-1]) / 2
    special = torch.tensor([math.nan, math.inf, -math.inf, 1e30, -1e30, 1e-30, 127.5, 464, 61440])
    values = torch.cat([special, finite, ties, ties.nextafter(ties * 2), ties.nextafter(ties / 2)])
    values = values.repeat(2)[: ROWS * COLUMNS]
    values = torch.nn.functional.pad(values, (0, ROWS * COLUMNS - len(values))).to(WIDE[wide])

    expected = values.float().clamp(finite[0], finite[-1])
    expected = expected.nan_to_num().round() if name == "i8" else expected.to(FORMATS[name]).float()
    actual = convert(backend, values, wide, name)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
