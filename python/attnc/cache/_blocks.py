"""Copies of whole blocks. On one device they are compiled; between two, torch makes them."""

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from attnc._ir.types import ELEMENTS
from attnc._launch.operands import INTEGERS, Operands, identify, is_aligned, refuse, require_tensor
from attnc._launch.plan import launch
from attnc._launch.replay import replayed
from attnc._runtime.ops import Op
from attnc.cache._checks import check_pairs
from attnc.cache._program import Program

_WORD_BYTES = 4
_ROW_BYTES = 512
_TENSORS_A_LAUNCH = 8

Couple = tuple[str, str]
"""The names of a source and of its destination, which may be the same."""


def _find_runs(source: Tensor, destination: Tensor) -> tuple[list[int], list[list[int]]]:
    """A block's extents, as few as can be, and the strides of both tensors along them.

    The last extent is contiguous in both.
    """
    extents, strides = [1], [(1, 1)]
    for dim in sorted(range(1, source.ndim), key=source.stride):
        steps = (source.stride(dim), destination.stride(dim))
        if steps == tuple(step * extents[0] for step in strides[0]):
            extents[0] *= source.shape[dim]
        elif source.shape[dim] > 1:
            extents.insert(0, source.shape[dim])
            strides.insert(0, steps)
    return extents, [list(side) for side in zip(*strides, strict=True)]


def _view_words(shape: list[int], strides: list[int], tensor: Tensor) -> Tensor:
    return tensor.as_strided(shape, strides).view(torch.float32)


def _as_words(operands: Operands, couple: Couple) -> None:
    """Views a source and its destination as rows of 32 bits, which are copied whatever they are."""
    (*outer, run), strides = _find_runs(*(operands.values[name] for name in couple))
    for name, steps in dict(zip(couple, strides, strict=True)).items():
        tensor = operands.values[name]
        size = tensor.element_size()
        apart = [tensor.stride(0) if len(tensor) > 1 else 0, *steps[:-1]]
        if any(count * size % _WORD_BYTES for count in (run, tensor.storage_offset(), *apart)):
            expected = f"blocks made of aligned runs of a multiple of {_WORD_BYTES} bytes"
            refuse(name, expected, f"shape {list(tensor.shape)} and strides {tensor.stride()}")
        row = math.gcd(run, _ROW_BYTES // size)
        # One odd row is better than many tiny ones.
        row = run if row * size < _ROW_BYTES // 4 else row
        shape = [len(tensor), *outer, run // row, row]
        operands.convert(name, functools.partial(_view_words, shape, [*apart, row, 1]))


def _check_alike(couple: Couple, source: Tensor, destination: Tensor) -> None:
    def describe(tensor: Tensor) -> str:
        return f"blocks of {tensor.dtype} and shape {list(tensor.shape[1:])}"

    for name, tensor in zip(couple, (source, destination), strict=True):
        if require_tensor(name, tensor).ndim == 0:
            refuse(name, "a dimension of blocks", "shape []")
    if describe(source) != describe(destination):
        refuse(couple[1], f"{describe(source)}, like '{couple[0]}'", describe(destination))


def _write_program(operands: Operands, group: Sequence[Couple]) -> Program:
    in_place = group[0][0] == group[0][1]
    program = Program(operands, "copy" if in_place else "swap")
    program.words.append(ELEMENTS[operands.values["pairs"].dtype])
    kinds, roles = [], ("cache", "cache") if in_place else ("source", "target")
    for number, couple in enumerate(group):
        shape = list(operands.values[couple[0]].shape[1:])
        # Without a stride of 1, words are copied one by one, at any alignment.
        unit = -1 if all(is_aligned(operands.values[name]) for name in couple) else None
        program.words.append("x".join(map(str, shape)) + ("" if unit else "unaligned"))
        for name, role in zip(couple, roles, strict=True):
            program.aliases[f"{role}{number}"] = name
            kind = program.declare(f"{role}{number}", ["?", *shape], unit)
        kinds.append(kind)
    sources, targets = (", ".join(f"%{role}{n}" for n in range(len(group))) for role in roles)
    pairs, types = program.buffer("pairs", ["?", 2]), ", ".join(kinds)
    program.lines += [
        f"attn.copy_blocks {sources} into {targets} pairs({pairs})",
        f"    : {types} -> {types}",
    ]
    return program


def _find_couples(names: Collection[str]) -> list[Couple]:
    return [
        (name, name.replace("sources", "destinations"))
        for name in names
        if name.startswith(("caches", "sources"))
    ]


def _bind(operands: Operands) -> list[Program]:
    operands.check("pairs", INTEGERS, [None, 2])
    operands.check_contents = _check
    couples = []
    for couple in _find_couples(operands.values):
        source, destination = map(operands.check, couple)
        _check_alike(couple, source, destination)
        if source.numel() and destination.numel():
            _as_words(operands, couple)
            couples.append(couple)
    starts = range(0, len(couples), _TENSORS_A_LAUNCH)
    return [_write_program(operands, couples[i : i + _TENSORS_A_LAUNCH]) for i in starts]


def _check(call: dict[str, Any]) -> None:
    sources, destinations = (
        [call[couple[side]] for couple in _find_couples(call)] for side in (0, 1)
    )
    check_pairs(call["pairs"], sources, destinations)


def _check_host_pairs(pairs: Tensor) -> None:
    Operands({"pairs": pairs}).check("pairs", INTEGERS, [None, 2])
    if not pairs.is_cpu:
        refuse("pairs", "a tensor on the CPU, to copy between devices", f"one on {pairs.device}")


@functools.cache
def _number(name: str, count: int) -> tuple[str, ...]:
    return tuple(f"{name}[{number}]" for number in range(count))


def _launch(names: Sequence[str], tensors: Sequence[Tensor], pairs: Tensor) -> None:
    first = tensors[0]
    if isinstance(pairs, Tensor) and pairs.is_cpu and isinstance(first, Tensor) and first.is_cuda:
        # While they are here, they can be checked without waiting for the device.
        _check_host_pairs(pairs)
        if all(isinstance(tensor, Tensor) and tensor.ndim for tensor in tensors):
            _check({**dict(zip(names, tensors, strict=True)), "pairs": pairs})
        pairs = pairs.to(first.device)
    _run((*names, "pairs"), *tensors, pairs)


@replayed()
def _run(names: tuple[str, ...], *values: Any) -> None:
    launch(_bind, names, values)


def _copy(caches: Sequence[Tensor], pairs: Tensor) -> None:
    # Layers may share a cache, and exchanging its blocks twice would undo that.
    caches = list({identify(cache): cache for cache in caches}.values())
    if caches:
        _launch(_number("caches", len(caches)), caches, pairs)


def _coalesce(pairs: Tensor) -> list[list[int]]:
    """Runs of pairs that count up together: their first source, first destination and length."""
    runs: list[list[int]] = []
    for origin, target in pairs.tolist():
        if runs and origin - runs[-1][0] == target - runs[-1][1] == runs[-1][2]:
            runs[-1][2] += 1
        else:
            runs.append([origin, target, 1])
    return runs


def _transfer(sources: Sequence[Tensor], destinations: Sequence[Tensor], pairs: Tensor) -> None:
    """Nothing is copied until every block number has been checked."""
    _check_host_pairs(pairs)
    for origin, target, count in _coalesce(check_pairs(pairs, sources, destinations)):
        for source, destination in zip(sources, destinations, strict=True):
            blocks = source[origin : origin + count]
            destination[target : target + count].copy_(blocks, non_blocking=True)


def _swap(sources: Sequence[Tensor], destinations: Sequence[Tensor], pairs: Tensor) -> None:
    count = len(sources)
    if len(destinations) != count:
        refuse("destinations", f"{count} tensors, like 'sources'", len(destinations))
    names = (_number("sources", count), _number("destinations", count))
    for origin, target, source, destination in zip(*names, sources, destinations, strict=True):
        _check_alike((origin, target), source, destination)
    if len({tensor.device for tensor in (*sources, *destinations)}) > 1:
        _transfer(sources, destinations, pairs)
    elif list(map(identify, sources)) == list(map(identify, destinations)):
        _copy(destinations, pairs)
    else:
        _launch(names[0] + names[1], (*sources, *destinations), pairs)


copy_blocks = Op("copy_blocks", "Tensor(a!)[] caches, Tensor pairs", _copy)
swap_blocks = Op("swap_blocks", "Tensor[] sources, Tensor(a!)[] destinations, Tensor pairs", _swap)
