"""Compiles and runs problems on one device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

import attnc
from harness.compiler import compile_bundle
from harness.problem import Problem
from harness.program import Program
from harness.tolerance import check_output


def native_target() -> str:
    """The best target for the current GPU."""
    return attnc.kernels.target_for(torch.device("cuda", torch.cuda.current_device()))


@dataclass(frozen=True)
class Backend:
    device: str
    """As `attnc.load` takes it."""
    target: str

    def __str__(self) -> str:
        return "cpu" if self.kind == "cpu" else f"{self.device}-{self.target}"

    @property
    def kind(self) -> str:
        """'cpu', 'emulator' or 'cuda'."""
        return self.device.partition(":")[0]

    @property
    def memory(self) -> torch.device:
        return torch.device(self.device if self.kind == "cuda" else "cpu")

    def load(self, program: Program | str, flags: Sequence[str] = ()) -> attnc.Bundle:
        """`flags` are attn-compile's."""
        text = program if isinstance(program, str) else program.text()
        if self.kind == "emulator" and not any(flag.startswith("--ptxas") for flag in flags):
            # It reads only the PTX, and assembling would take most of the tests' time.
            flags = ["--ptxas=none", *flags]
        bundle = compile_bundle(text, self.target, flags)
        return attnc.load(bundle, device=self.device, target=self.target)

    def problem(
        self, program: Program, sequences: Sequence[tuple[int, int]], **options: Any
    ) -> Problem:
        return Problem(program, sequences, device=self.memory, **options)

    def call(self, function: attnc.Function, arguments: dict[str, Any]) -> None:
        """Calls with exactly the workspace advertised, full of NaN."""
        size = function.workspace_bytes(**arguments)
        workspace = torch.full((size,), 0xFF, dtype=torch.uint8, device=self.memory)
        function(**arguments, workspace=workspace)

    def run(self, problem: Problem, flags: Sequence[str] = (), **replaced: Any) -> torch.Tensor:
        """Runs the problem, with some arguments perhaps replaced. Returns `out`."""
        problem.clear_outputs()
        arguments = problem.arguments | replaced
        self.call(self.load(problem.program, flags)["attention"], arguments)
        out: torch.Tensor = arguments["out"]
        return out

    def check(self, problem: Problem, flags: Sequence[str] = (), **replaced: Any) -> float:
        """Runs the problem; the reference reads its own arguments, not those replaced."""
        self.run(problem, flags, **replaced)
        return check_output(problem)
