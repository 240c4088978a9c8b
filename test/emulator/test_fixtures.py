"""The emulator gives the bits that a GPU gave."""

import ctypes
import json
from pathlib import Path

import pytest
import torch
from probes import PROBES, SHARED_BYTES, TensorMap, unpack

from attnc._runtime.native import build_directory

FIXTURES = Path(__file__).with_name("fixtures.json")


def emulate(probe):
    run = ctypes.CDLL(build_directory() / "lib" / "libattn_emulator_probes.so").runProbe
    run.restype = ctypes.c_char_p
    # Tensors, because they are aligned.
    source = torch.frombuffer(bytearray(probe.input), dtype=torch.uint8).clone()
    result = torch.zeros(probe.output_bytes, dtype=torch.uint8)
    tensor_map = probe.tensor_map or TensorMap((), (), (), 0)
    rank = len(tensor_map.sizes)
    error = run(
        probe.ptx.encode(),
        probe.threads,
        SHARED_BYTES,
        ctypes.c_void_p(source.data_ptr()),
        len(source),
        ctypes.c_void_p(result.data_ptr()),
        len(result),
        rank,
        (ctypes.c_uint64 * rank)(*tensor_map.sizes),
        (ctypes.c_uint64 * rank)(*tensor_map.strides),
        (ctypes.c_uint32 * rank)(*tensor_map.box),
        tensor_map.swizzle,
    )
    assert error is None, error.decode()
    return ctypes.string_at(result.data_ptr(), len(result))


def words(data):
    return [f"{word:08x}" for word in memoryview(data).cast("I")]


@pytest.mark.parametrize("name", PROBES)
def test_probe_matches_the_recording(name):
    probe = PROBES[name]
    digest, output = json.loads(FIXTURES.read_text())["outputs"][name].split()
    assert digest == probe.digest(), "the probe has changed: run record_fixtures.py again"
    assert words(emulate(probe)) == words(unpack(output))
