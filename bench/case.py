"""A workload's inputs, and a sample of its right answer."""

import functools

import torch
from torch import Tensor

from bench import scores
from bench.timing import count_copies
from bench.workloads import Workload
from harness import Mismatch, Problem
from harness.reference import attend
from harness.tolerance import check_rows

_SAMPLED_QUERIES = 8


class Case:
    def __init__(self, workload: Workload, device: torch.device) -> None:
        self.workload, self.device = workload, device
        self.copies = count_copies(workload.traffic, device)
        self.problem = Problem(
            workload.program(),
            workload.sequences,
            device=device,
            peak=workload.score_std,
            window=workload.window,
            head_map=[h * workload.kv_heads // workload.q_heads for h in range(workload.q_heads)],
            poison=False,
        )
        arguments = self.problem.arguments
        if workload.real_scores:
            self._shape_scores()
        if workload.max_keys and workload.page_size:
            spare = workload.max_keys // workload.page_size - arguments["table"].shape[1]
            arguments["table"] = torch.nn.functional.pad(arguments["table"], (0, spare))
        program = self.problem.program
        names = ("q", *program.caches, *program.tails)
        self.rotated = {name: self.replicate(arguments[name]) for name in names}
        self.q, self.keys = self.rotated["q"], self.rotated["keys"]
        self.values = self.rotated.get("values", self.keys)

        lengths = [keys for _, keys in workload.sequences]
        self._answers = []
        for sequence in sorted(
            {0, len(lengths) // 2, lengths.index(max(lengths)), len(lengths) - 1}
        ):
            count = workload.sequences[sequence][0]
            queries = torch.linspace(0, count - 1, min(count, _SAMPLED_QUERIES)).long().to(device)
            rows = self.problem.q_starts[sequence] + queries
            self._answers.append((sequence, rows, attend(self.problem, sequence, queries)))

    def _shape_scores(self) -> None:
        problem, heads = self.problem, scores.load_heads()
        q, keys = problem.arguments["q"], problem.arguments["keys"]
        for sequence, (queries, length) in enumerate(problem.sequences):
            positions, rows = problem.positions(0, length), problem.rows(sequence)
            slots = problem.slots(sequence, positions)
            keys[slots] = scores.shape_keys(keys[slots], positions)
            q[rows] = scores.shape_queries(q[rows], positions[-queries:], heads, problem.scale)

    def replicate(self, tensor: Tensor) -> tuple[Tensor, ...]:
        """Copies of a tensor, with its strides."""
        if self.copies == 1:
            return (tensor,)
        span = 1 + sum((n - 1) * s for n, s in zip(tensor.shape, tensor.stride(), strict=True))
        shape, strides = (self.copies, *tensor.shape), (span, *tensor.stride())
        return tensor.new_empty_strided(shape, strides).copy_(tensor).unbind()

    @functools.cached_property
    def unpaged(self) -> tuple[tuple[Tensor, ...], ...]:
        """Copies of the keys and of the values as [batch, keys, heads, size]."""
        ((batch, _, length),) = self.workload.seqs
        if not self.workload.page_size:
            return tuple(
                tuple(torch.unflatten(copy, 0, (batch, length)) for copy in copies)
                for copies in (self.keys, self.values)
            )
        table = self.problem.arguments["table"]
        return tuple(
            self.replicate(copies[0][table].flatten(1, 2)[:, :length])
            for copies in (self.keys, self.values)
        )

    def check(self, out: Tensor) -> float:
        """Holds the sampled rows to the tolerance. Returns their worst relative error."""
        out = out.reshape(self.problem.arguments["out"].shape)
        if not out.isfinite().all():
            raise Mismatch("the output is not finite")
        return max(
            check_rows(out[rows], want.out, torch.bfloat16, f"sequence {sequence}", want.plain_out)
            for sequence, rows, want in self._answers
        )
