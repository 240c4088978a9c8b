"""Tracers, modes, autograd and lazy tensors treat every entry point as they do torch's own ops."""

import contextlib
from typing import NamedTuple

import pytest
import torch
from calls import small_call
from cases import same_bits
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

import attnc
from attnc import cache, flash_attn, flash_mla, vllm_flash_attn, vllm_ops
from harness import Program

pytestmark = [pytest.mark.devices("cpu", "cuda"), pytest.mark.usefixtures("unchecked")]


class Entry(NamedTuple):
    """A call on tensors of these shapes, which returns one tensor that depends on the first."""

    call: object
    shapes: list
    written: tuple = ()


def integers(like, *values):
    return torch.tensor(values, dtype=torch.int32, device=like.device)


def entries(backend):
    like = torch.empty(0, device=backend.memory)
    table, lengths, starts = integers(like, [1], [0]), integers(like, 9, 4), integers(like, 0, 1, 2)
    slots, pairs = integers(like, 3, 20), integers(like, [0, 1])
    paged = {"page_table": table, "lengths": lengths}
    q, new, pool, latent = (2, 4, 64), (2, 2, 64), (2, 16, 2, 64), (2, 16, 1, 128)
    program = Program(lse=False)
    function = backend.load(program)["attention"]

    def attention(v, q, k):
        return attnc.attention(q, k, v, **paged)

    def attention_out(v, q, k, out):
        return attnc.attention(q, k, v, out=out, **paged)

    def mod(slopes, q, k):
        return attnc.attention(q, k, k, score_mod=lambda s, b, h, i, j: s * slopes[h] * 2, **paged)

    def write(key, value, keys, values):
        cache.write(key, value, keys, values, slots)
        return keys

    def copy_blocks(keys):
        cache.copy_blocks([keys], pairs)
        return keys

    def merge(a, b, out):
        lse = torch.zeros(2, 4, device=backend.memory)
        return cache.merge_states(a, lse, b, lse, out=out)[0]

    def append_and_attend(v, k, q, keys, values):
        return flash_attn.flash_attn_with_kvcache(
            q[:, None],
            keys,
            values,
            k[:, None],
            v[:, None],
            cache_seqlens=lengths,
            page_table=table,
        )

    def qv(rows, q, qv):
        return flash_attn.flash_attn_with_kvcache(
            q[:, None], rows[..., 64:], rows[..., :64], qv=qv[:, None],
            cache_seqlens=lengths, page_table=table,
        )  # fmt: skip

    def mla(rows, q):
        out, lse = flash_mla.flash_mla_with_kvcache(q, rows, table, lengths, 64)
        return out + lse.mT[..., None]

    def vllm(v, q, k, out):
        return vllm_flash_attn.flash_attn_varlen_func(
            q, k, v, 1, starts, 9, seqused_k=lengths, block_table=table, out=out
        )

    def paged_v1(v, q, k, out):
        k, v = k.transpose(1, 2), v.transpose(1, 2)
        vllm_ops.paged_attention_v1(out, q, k, v, 2, 0.125, table, lengths, 16, 9)
        return out

    def reshape_and_cache(key, value, keys, values):
        vllm_ops.reshape_and_cache_flash(key, value, keys, values, slots)
        return keys

    def loaded(v, q, k, out):
        function(q=q, keys=k, values=v, table=table, lengths=lengths, scale=0.125, out=out)
        return out

    return {
        "attention": Entry(attention, [pool, q, pool]),
        "attention_out": Entry(attention_out, [pool, q, pool, q], (3,)),
        "mod": Entry(mod, [(4,), q, pool]),
        "write": Entry(write, [new, new, pool, pool], (2, 3)),
        "copy_blocks": Entry(copy_blocks, [pool], (0,)),
        "merge": Entry(merge, [q, q, q], (2,)),
        "append_and_attend": Entry(append_and_attend, [new, new, q, pool, pool], (3, 4)),
        "qv": Entry(qv, [latent, q, q]),
        "mla": Entry(mla, [latent, (2, 1, 4, 128)]),
        "vllm": Entry(vllm, [pool, q, pool, q], (3,)),
        "paged_v1": Entry(paged_v1, [pool, q, pool, q], (3,)),
        "reshape_and_cache": Entry(reshape_and_cache, [new, new, pool, pool], (2, 3)),
        "loaded": Entry(loaded, [pool, q, pool, q], (3,)),
    }


class Case:
    """An entry point that has been called often enough to be replayed."""

    def __init__(self, entry, device):
        self.call, self.shapes, self.written = entry
        self.device = device
        for _ in range(2):
            self.after = self.tensors()
            self.want = self.call(*self.after)

    def tensors(self, seed=0):
        random = torch.Generator().manual_seed(seed)
        return [torch.randn(s, generator=random).half().to(self.device) for s in self.shapes]

    def check(self, call, tensors=None):
        tensors = tensors or self.tensors()
        assert torch.equal(call(*tensors), self.want)
        assert all(map(torch.equal, tensors, self.after))


NAMES = (
    "attention attention_out mod write copy_blocks merge append_and_attend qv mla vllm paged_v1 "
    "reshape_and_cache loaded"
)


@pytest.fixture(params=NAMES.split())
def case(request, backend, device):
    return Case(entries(backend)[request.param], device)


TRACERS = {
    "make_fx": lambda call, tensors: make_fx(call)(*tensors),
    "pre_dispatch": lambda call, tensors: make_fx(call, pre_dispatch=True)(*tensors),
    "jit": lambda call, tensors: torch.jit.trace(call, tuple(tensors), check_trace=False),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*jit:DeprecationWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_graph_runs_on_other_tensors(case, tracer):
    graph = TRACERS[tracer](case.call, case.tensors(seed=1))
    # TorchScript optimises a graph after its first run.
    graph(*case.tensors(seed=2))
    case.check(graph)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*jit:DeprecationWarning")
@pytest.mark.devices("cpu", "cuda")
def test_a_traced_window_follows_the_size_that_it_came_from(device):
    def call(x):
        return flash_attn.flash_attn_func(x, x, x, window_size=(x.shape[1] // 4, 0))

    first, second = (torch.randn(1, tokens, 2, 64, device=device).half() for tokens in (40, 23))
    assert same_bits(torch.jit.trace(call, first, check_trace=False)(second), call(second))


def test_torch_compile_needs_no_graph_break(case):
    torch.compiler.reset()
    case.check(torch.compile(case.call, fullgraph=True, backend="aot_eager"))


@pytest.mark.parametrize("kind", [TorchDispatchMode, TorchFunctionMode])
def test_a_mode_sees_the_op(case, kind):
    seen = []

    def handle(self, function, types, args=(), kwargs=None):
        seen.append(getattr(function, "namespace", None))
        return function(*args, **kwargs or {})

    hook = "__torch_dispatch__" if kind is TorchDispatchMode else "__torch_function__"
    with type("Watcher", (kind,), {hook: handle})():
        case.check(case.call)
    assert "attnc" in seen


def test_fake_tensors_give_the_shape(case):
    tensors = case.tensors()
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        assert case.call(*map(mode.from_tensor, tensors)).shape == case.want.shape
    assert all(map(same_bits, tensors, case.tensors()))


def test_a_subclass_gets_to_handle_the_op(case):
    others = case.tensors(seed=1)
    got = case.call(*map(TwoTensor, case.tensors(), others))
    assert torch.equal(got.a, case.want)
    assert torch.equal(got.b, case.call(*case.tensors(seed=1)))


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.functionalize])
def test_a_transform_is_right_or_refused(case, transform):
    tensors = [t[None] if transform is torch.vmap else t for t in case.tensors()]
    try:
        outcome = torch.equal(transform(case.call)(*tensors).view_as(case.want), case.want)
    except RuntimeError as error:
        outcome = "attnc::" in str(error)
    assert outcome


def test_versions_count_the_writes(case):
    with attnc.kernels.configure():
        # A first call, and then its replays.
        for _ in range(3):
            tensors = case.tensors()
            case.call(*tensors)
            assert tuple(i for i, t in enumerate(tensors) if t._version) == case.written


def test_inference_tensors_have_no_version(case):
    with torch.inference_mode():
        case.check(case.call)
        tensors = case.tensors()
    if not case.written:
        case.check(case.call, tensors)


def test_derivatives_are_refused(case):
    for place in range(len(case.shapes)):
        tensors = case.tensors()
        with forward_ad.dual_level():
            case.check(case.call)
            tensors[place] = forward_ad.make_dual(tensors[place], tensors[place].clone())
            with pytest.raises(attnc.ArgumentError, match="no tangents"):
                case.call(*tensors)

        tensors = case.tensors()
        tensors[place].requires_grad_()
        with torch.no_grad():
            case.check(case.call, tensors)
        with pytest.raises(attnc.ArgumentError, match="no gradients"):
            case.call(*tensors)


def test_a_traced_graph_refuses_derivatives(backend, device):
    case = Case(entries(backend)["attention"], device)
    graph, (v, *rest) = make_fx(case.call)(*case.tensors()), case.tensors()
    with forward_ad.dual_level(), pytest.raises(attnc.ArgumentError, match="no tangents"):
        graph(forward_ad.make_dual(v, v.clone()), *rest)
    with pytest.raises(attnc.ArgumentError, match="no tangents"):
        torch.func.jvp(lambda v: case.call(v, *rest), (v,), (v,))
    with pytest.raises(attnc.ArgumentError, match="no gradients"):
        graph(v.requires_grad_(), *rest)


def test_a_lazy_sign_is_applied(case):
    for place in range(len(case.shapes)):
        tensors = case.tensors()
        tensors[place] = torch._neg_view(-tensors[place])
        case.check(case.call, tensors)


def test_a_lazy_zero_is_read_as_zeros(case):
    first, *rest = case.tensors()
    zero = torch._efficientzerotensor(first.shape, dtype=first.dtype, device=first.device)
    refusal = pytest.raises(RuntimeError, match="immutable")
    with refusal if 0 in case.written else contextlib.nullcontext():
        assert torch.equal(case.call(zero, *rest), case.call(first * 0, *case.tensors()[1:]))


def test_the_imaginary_part_of_a_conjugate_has_its_sign(device):
    call, slopes = small_call(device), torch.rand(4, device=device)
    numbers = torch.complex(slopes, slopes)
    for view, values in [(numbers.imag, slopes)] * 2 + [(numbers.conj().imag, -slopes)]:
        want = attnc.attention(**call, alibi_slopes=values)
        assert same_bits(attnc.attention(**call, alibi_slopes=view), want)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_a_tensor_without_strides_is_refused_after_a_like_call(device):
    call = small_call(device)
    for k in (torch.nested.as_nested_tensor(list(call["k"])), call["k"].to_sparse()):
        attnc.attention(**call)
        with pytest.raises((attnc.ArgumentError, RuntimeError), match=r"strided|Nested"):
            attnc.attention(**call | {"k": k})


def test_a_graph_names_a_function_that_is_gone(backend):
    problem = backend.problem(Program(), [(1, 3)])
    graph = make_fx(lambda: backend.load(Program())["attention"](**problem.arguments))()
    with pytest.raises(attnc.NoKernelError, match="'attention', whose bundle is no longer open"):
        graph()
