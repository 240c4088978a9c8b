"""Runs probes.py on a Hopper GPU, and writes what the GPU computed.

    python3 test/emulator/record_fixtures.py test/emulator/fixtures.json

It needs only Python and NVIDIA's driver.
"""

import ctypes
import json
import sys
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

from probes import INPUT_BYTES, PROBES, SHARED_BYTES, pack

# From cuda.h.
TENSOR_MAP_UINT16 = 1
TENSOR_MAP_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
TENSOR_MAP_L2_PROMOTION_128B = 2


class Gpu:
    def __init__(self):
        self.cuda = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        context = c_void_p()
        self.call("cuDevicePrimaryCtxRetain", byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, function, *arguments):
        if status := getattr(self.cuda, function)(*arguments):
            name = ctypes.c_char_p()
            self.cuda.cuGetErrorName(status, byref(name))
            raise RuntimeError(f"{function}: {name.value.decode()}")

    def name(self):
        name = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", name, len(name), 0)
        return name.value.decode()

    def upload(self, data):
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(len(data)))
        self.call("cuMemcpyHtoD_v2", address, data, c_size_t(len(data)))
        return address

    def encode(self, tensor_map, address, to):
        rank = len(tensor_map.sizes)
        self.call(
            "cuTensorMapEncodeTiled",
            to,
            TENSOR_MAP_UINT16,
            rank,
            address,
            (c_uint64 * rank)(*tensor_map.sizes),
            (c_uint64 * rank)(*tensor_map.strides),
            (c_uint32 * rank)(*tensor_map.box),
            (c_uint32 * rank)(*[1] * rank),
            0,  # no interleaving
            TENSOR_MAP_SWIZZLES[tensor_map.swizzle],
            TENSOR_MAP_L2_PROMOTION_128B,
            0,  # zeros outside the tensor
        )

    def run(self, probe):
        assert len(probe.input) == INPUT_BYTES
        source, result = self.upload(probe.input), self.upload(bytes(probe.output_bytes))
        storage = ctypes.create_string_buffer(192 + 128)
        parameters = c_void_p((ctypes.addressof(storage) + 127) // 128 * 128)
        (c_uint64 * 2).from_address(parameters.value + 128)[:] = source.value, result.value
        if probe.tensor_map:
            self.encode(probe.tensor_map, source, parameters)

        module, kernel = c_void_p(), c_void_p()
        self.call("cuModuleLoadData", byref(module), probe.ptx.encode())
        self.call("cuModuleGetFunction", byref(kernel), module, b"probe")
        shape = (1, 1, 1, probe.threads, 1, 1)
        self.call("cuLaunchKernel", kernel, *shape, SHARED_BYTES, None, byref(parameters), None)
        self.call("cuCtxSynchronize")
        output = ctypes.create_string_buffer(probe.output_bytes)
        self.call("cuMemcpyDtoH_v2", output, result, c_size_t(probe.output_bytes))
        return output.raw


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    gpu = Gpu()
    outputs = {}
    for name, probe in PROBES.items():
        try:
            outputs[name] = f"{probe.digest()} {pack(gpu.run(probe))}"
        except RuntimeError as error:
            print(f"{name}: {error}", file=sys.stderr)
    recording = {"device": gpu.name(), "outputs": outputs}
    Path(sys.argv[1]).write_text(json.dumps(recording, indent=0) + "\n")
    print(f"recorded {len(outputs)} of {len(PROBES)} probes on {recording['device']}")
    sys.exit(len(outputs) != len(PROBES))


if __name__ == "__main__":
    main()
