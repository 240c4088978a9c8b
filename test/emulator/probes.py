"""Small kernels that each show what one instruction does.

record_fixtures.py runs them on a GPU, and test_fixtures.py in the emulator. Every probe is
one block that copies its input to shared memory, runs a few instructions and stores what they
gave. Products use small integers, so that they are exact in any order of summation.
"""

import base64
import hashlib
import struct
import zlib
from dataclasses import dataclass

INPUT_BYTES = 16384
SHARED_BYTES = INPUT_BYTES + 8  # and an mbarrier

FRAME = """\
.version 8.0
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 smem[];
.visible .entry probe(.param .align 64 .b8 params[192]) {
.reg .pred p;
.reg .b16 h<2>;
.reg .b32 tid, base, at, a, b, c, d, r<128>;
.reg .b64 in, out, g, x, y;
mov.u32 tid, %tid.x;
mov.u32 base, smem;
mov.u32 a, %ntid.x;
ld.param.b64 in, [params+128];
ld.param.b64 out, [params+136];
mul.lo.u32 at, tid, 4;
FILL:
cvt.u64.u32 g, at;
add.u64 g, g, in;
ld.global.b32 b, [g];
add.u32 c, base, at;
st.shared.b32 [c], b;
mad.lo.u32 at, a, 4, at;
setp.lt.u32 p, at, 16384;
@p bra FILL;
fence.proxy.async;
bar.sync 0;
mad.lo.u32 at, tid, 16, base;
ld.shared.v4.b32 {a, b, c, d}, [at];
bar.sync 0;
BODY
ret;
}
"""


@dataclass(frozen=True)
class TensorMap:
    """Over the input, as 16-bit elements."""

    sizes: tuple
    strides: tuple
    box: tuple
    swizzle: int


@dataclass(frozen=True)
class Probe:
    ptx: str
    threads: int
    input: bytes
    output_bytes: int
    tensor_map: TensorMap | None

    def digest(self):
        """Ties a recording to the probe that made it."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:12]


def pack(output):
    return base64.b64encode(zlib.compress(output, 9)).decode()


def unpack(text):
    return zlib.decompress(base64.b64decode(text))


NOISE = hashlib.shake_128(b"attnc").digest(INPUT_BYTES)
COUNTING = struct.pack(f"<{INPUT_BYTES // 2}H", *range(1, INPUT_BYTES // 2 + 1))
SMALL_INTEGERS = {
    "f16": b"".join(struct.pack("<e", n % 5 - 2) for n in NOISE[::2]),
    "bf16": b"".join(struct.pack("<f", n % 5 - 2)[2:] for n in NOISE[::2]),
}
EDGES = (
    *(0, 1, 5, 16, 31, 32, 33, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, 0xFFFFFFF9),
    *(0x7F800000, 0xFF800000, 0x3F808000, 0x3F818000, 0x3F801000, 0x40200000, 0xC0600000),
    *(0x477FF000, 0x33000001, 0x4F000000),
)
EDGES_AND_NOISE = b"".join(
    struct.pack("<I", EDGES[NOISE[-1 - i] % len(EDGES)]) if NOISE[i] % 4 else NOISE[i + 1 : i + 5]
    for i in range(0, INPUT_BYTES, 4)
)


def registers(count, first=0):
    return "{" + ", ".join(f"r{first + i}" for i in range(count)) + "}"


def probe(body, results, data, threads=32, tensor_map=None):
    """Each thread stores its first `results` r registers."""
    body += f"\nmad.wide.u32 g, tid, {4 * results}, out;"
    body += "".join(f"\nst.global.b32 [g+{4 * i}], r{i};" for i in range(results))
    return Probe(FRAME.replace("BODY", body), threads, data, 4 * results * threads, tensor_map)


def shared_probe(body, size, tensor_map=None):
    """The result is the first `size` bytes of shared memory."""
    words = size // 128
    body += f"\nbar.sync 0;\nmad.lo.u32 at, tid, {4 * words}, base;"
    body += "".join(f"\nld.shared.b32 r{i}, [at+{4 * i}];" for i in range(words))
    return probe(body, words, COUNTING, tensor_map=tensor_map)


def scalar_probes():
    """a, b, c and d are edge cases or noise."""
    wide = "mov.b64 x, {a, b}; mov.b64 y, {c, d};"
    exact = [
        *(f"{op}.{t} r0, a, b, c;" for op in ("bfe", "mad.hi") for t in ("u32", "s32")),
        *(f"{op} r0, a, b;" for op in ("shl.b32", "shr.u32", "shr.s32", "min.s32", "max.u32")),
        *(f"shf.{way}.{mode}.b32 r0, a, b, c;" for way in "lr" for mode in ("wrap", "clamp")),
        *(f"or.b32 b, b, 2; {op}.{t} r0, a, b;" for op in ("div", "rem") for t in ("u32", "s32")),
        *(f"{op} r0, a;" for op in ("popc.b32", "clz.b32", "brev.b32", "abs.s32", "cvt.s32.s8")),
        *(f"cvt.{r}.{t}.f32 r0, a;" for r in ("rzi", "rni", "rmi") for t in ("s32", "u32")),
        *(f"cvt.rn.{t}x2.f32 r0, a, b;" for t in ("f16", "bf16")),
        *(f"cvt.rn.{t}.f32 h0, a; cvt.u32.u16 r0, h0;" for t in ("f16", "bf16")),
        *(f"setp.{c}.f32 p, a, b; selp.b32 r0, 1, 0, p;" for c in ("ne", "neu", "le", "gtu")),
        *(f"{wide} mul.hi.{t} x, x, y; cvt.u32.u64 r0, x;" for t in ("u64", "s64")),
        "mul.wide.s32 x, a, b; mov.b64 {r1, r0}, x;",
        "and.b32 c, c, 255; and.b32 d, d, 255; bfi.b32 r0, a, b, c, d;",
        "prmt.b32 r0, a, b, c;",
        "lop3.b32 r0, a, b, c, 0xCA;",
        *(f"shfl.sync.{m}.b32 r0, tid, a, 31, -1;" for m in ("idx", "bfly", "down")),
        *(f"shfl.sync.{m}.b32 r0, tid, a, 0x181F, -1;" for m in ("idx", "bfly", "down")),
        *(f"shfl.sync.up.b32 r0, tid, 3, {bounds}, -1;" for bounds in (0, 0x1800)),
        "setp.lt.s32 p, a, 0; vote.sync.ballot.b32 r0, p, -1;",
        "redux.sync.min.s32 r0, a, -1;",
        "elect.sync r1|p, -1; selp.b32 r0, r1, 99, p;",
    ]
    floats = [
        *(f"{op}.f32 r0, a, b;" for op in ("min", "max", "max.NaN", "div.rn", "mul.ftz")),
        *(f"cvt.rn.f32.{t} r0, a;" for t in ("s32", "u32")),
        *(f"mov.b32 {{h0, h1}}, a; cvt.f32.{t} r0, h1;" for t in ("f16", "bf16")),
        "fma.rn.f32 r0, a, b, c;",
        "copysign.f32 r0, a, b;",
        "cvt.rni.f32.f32 r0, a;",
    ]
    one_nan = "\nsetp.nan.f32 p, r0, r0; selp.b32 r0, 0x7FFFFFFF, r0, p;"
    for body in exact + floats:
        yield body, probe(body + one_nan * (body in floats), 1, EDGES_AND_NOISE, threads=128)


SCATTERED_ROWS = "mul.lo.u32 at, tid, 11; and.b32 at, at, 31; mad.lo.u32 at, at, 16, base;\n"


def matrix_probes():
    for count in (1, 2, 4):
        for trans in ("", ".trans"):
            form = f".sync.aligned.m8n8.x{count}{trans}.shared.b16"
            load = f"ldmatrix{form} {registers(count)}, [at];"
            yield f"ldmatrix.x{count}{trans}", probe(SCATTERED_ROWS + load, count, COUNTING)
            store = f"stmatrix{form} [at], {{{', '.join('abcd'[:count])}}};"
            yield f"stmatrix.x{count}{trans}", shared_probe(SCATTERED_ROWS + store, 512)
    yield "movmatrix", probe("movmatrix.sync.aligned.m8n8.trans.b16 r0, a;", 1, COUNTING)
    for t, data in SMALL_INTEGERS.items():
        body = "ld.shared.v2.b32 {r4, r5}, [at+512];\n"
        body += "".join(f"mad.lo.u32 r{i}, tid, 4, {i}; " for i in range(4))
        body += "".join(f"cvt.rn.f32.u32 r{i}, r{i}; " for i in range(4))
        body += f"\nmma.sync.aligned.m16n8k16.row.col.f32.{t}.{t}.f32 "
        body += f"{registers(4)}, {{a, b, c, d}}, {{r4, r5}}, {registers(4)};"
        yield f"mma.{t}", probe(body, 4, data)


def async_copy_probes():
    start = SCATTERED_ROWS + "mad.wide.u32 g, tid, 48, in; rem.u32 a, tid, 17;\n"
    copies = {
        "cg": "cp.async.cg.shared.global [at], [g], 16;",
        "ca 4 bytes": "cp.async.ca.shared.global [at+4], [g+8], 4;",
        "src-size": "cp.async.cg.shared.global [at], [g], 16, a;",
        "ignore-src": "setp.lt.u32 p, a, 5; cp.async.cg.shared.global [at], [g], 16, p;",
        "cache hint": "createpolicy.fractional.L2::evict_first.b64 x, 1.0;\n"
        "cp.async.cg.shared.global.L2::cache_hint [at], [g], 16, a, x;",
    }
    for name, copy in copies.items():
        wait = "\ncp.async.commit_group; cp.async.wait_group 0;"
        yield f"cp.async {name}", shared_probe(start + copy + wait, 512)
    for name, arrive in (("noinc", ".noinc"), ("inc", "")):
        body = start + init_mbarrier(32) + copies["cg"]
        body += f"\ncp.async.mbarrier.arrive{arrive}.shared.b64 [smem+16384];"
        body += "" if arrive else "\nmbarrier.arrive.shared.b64 _, [smem+16384];"
        yield f"cp.async.mbarrier.arrive {name}", shared_probe(body + WAIT_FOR_MBARRIER, 512)


def init_mbarrier(arrivals):
    return f"""setp.eq.u32 p, tid, 0;
@p mbarrier.init.shared.b64 [smem+16384], {arrivals};
fence.mbarrier_init.release.cluster;
bar.sync 0;
"""


# It gives up in the end, so that a wrong probe cannot hang a GPU.
WAIT_FOR_MBARRIER = """
mov.u32 d, 0;
SPIN:
add.u32 d, d, 1;
setp.gt.u32 p, d, 1000;
@p trap;
mbarrier.try_wait.parity.shared::cta.b64 p, [smem+16384], 0, 1000000;
@!p bra SPIN;"""


def tensor_copy_probes():
    cases = {
        "2d": (TensorMap((72, 20), (160,), (24, 5), 0), (8, 3), 0),
        "2d past the end": (TensorMap((68, 20), (160,), (24, 5), 0), (56, 17), 0),
        "2d before the start": (TensorMap((72, 20), (160,), (24, 5), 0), (-8, -2), 0),
        "2d swizzle 32": (TensorMap((72, 20), (160,), (16, 16), 32), (16, 1), 0),
        "2d swizzle 64": (TensorMap((72, 20), (160,), (32, 16), 64), (32, 1), 0),
        "2d swizzle 128": (TensorMap((72, 20), (160,), (64, 12), 128), (0, 1), 0),
        "2d swizzle 128 past the end": (TensorMap((80, 20), (160,), (64, 8), 128), (64, 15), 0),
        "3d": (TensorMap((32, 4, 9), (64, 512), (32, 3, 2), 64), (0, 2, 7), 0),
        "3d stride 0": (TensorMap((32, 1, 9), (0, 512), (32, 2, 2), 64), (0, 0, 7), 0),
        "4d": (TensorMap((64, 4, 2, 3), (256, 128, 2048), (64, 4, 2, 2), 128), (0, 0, 0, 1), 0),
        "4d missing": (TensorMap((64, 4, 2, 3), (256, 128, 2048), (64, 4, 2, 1), 128),
                       (0, 0, 0, -1), 0),
        "5d": (TensorMap((8, 3, 3, 3, 3), (16, 64, 256, 1024), (8, 2, 2, 2, 2), 0),
               (0, 1, 0, 2, 1), 0),
        "swizzle 128 at offset 384": (TensorMap((72, 20), (160,), (64, 8), 128), (0, 1), 384),
        "swizzle 64 at offset 128": (TensorMap((72, 20), (160,), (32, 8), 64), (0, 1), 128),
        "narrower than swizzle 128": (TensorMap((72, 20), (160,), (16, 8), 128), (8, 1), 0),
        "narrower than swizzle 64": (TensorMap((72, 20), (160,), (24, 8), 64), (8, 1), 0),
    }  # fmt: skip
    for name, (tensor_map, corner, offset) in cases.items():
        size = 2
        for extent in tensor_map.box:
            size *= extent
        rank = len(corner)
        body = init_mbarrier(1) + "".join(f"mov.b32 r{i}, {x}; " for i, x in enumerate(corner))
        body += f"""
mov.b64 x, params;
cvta.param.u64 x, x;
fence.proxy.async;
@p prefetch.tensormap [x];
@p mbarrier.arrive.expect_tx.shared.b64 _, [smem+16384], {size};
@p cp.async.bulk.tensor.{rank}d.shared::cluster.global.tile.mbarrier::complete_tx::bytes
  [smem+{offset}], [x, {registers(rank)}], [smem+16384];"""
        yield f"tensor copy {name}", shared_probe(body + WAIT_FOR_MBARRIER, 2048, tensor_map)


def descriptor(name, start, leading, stride, swizzle):
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    return (
        f"shr.u32 at, base, 4; add.u32 at, at, {start >> 4 | leading >> 4 << 16}; "
        f"mov.b64 {name}, {{at, {stride >> 4 | mode << 30}}};\n"
    )


def wgmma_probe(n, a, b, transpose_a=0, transpose_b=0, t="bf16", repeats=1):
    """`a` and `b` are (start, leading offset, stride offset, swizzle); no `a` means registers."""
    body = descriptor("y", *b) + (descriptor("x", *a) if a else "")
    body += "wgmma.fence.sync.aligned;\n"
    for i in range(repeats):
        body += f"wgmma.mma_async.sync.aligned.m64n{n}k16.f32.{t}.{t} {registers(n // 2)}, "
        body += f"x, y, {i}, 1, 1, {transpose_a}" if a else f"{{a, b, c, d}}, y, {i}, 1, 1"
        body += f", {transpose_b};\n"
    body += "wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;"
    return probe(body, n // 2, SMALL_INTEGERS[t], threads=128)


def wgmma_probes():
    for swizzle in (0, 32, 64, 128):
        group = 8 * swizzle or 384
        a, b = (0, 128, group, swizzle), (8192, 256, 2 * group, swizzle)
        yield f"wgmma swizzle {swizzle}", wgmma_probe(16, a, b)
        # Wide enough to reach a second span of the swizzle.
        wide = (1024, 4096, group, swizzle)
        yield (
            f"wgmma swizzle {swizzle} transposed B",
            wgmma_probe(swizzle // 2 + 8 if swizzle else 16, None, wide, transpose_b=1),
        )
        a = (0, 2048, group, swizzle)
        yield f"wgmma swizzle {swizzle} transposed A", wgmma_probe(8, a, b, transpose_a=1)
    a, b = (96, 0, 1024, 128), (8192 + 32, 0, 2048, 128)
    yield "wgmma swizzle 128 later k", wgmma_probe(16, a, b)
    yield "wgmma swizzle 64 later k", wgmma_probe(8, (32, 0, 512, 64), (8192 + 32, 0, 512, 64))
    yield "wgmma f16 accumulating", wgmma_probe(8, None, b, t="f16", repeats=2)


PROBES = dict(
    (*scalar_probes(), *matrix_probes(), *async_copy_probes(), *wgmma_probes(),
     *tensor_copy_probes())
)  # fmt: skip
