"""A simulated server: random mixed batches, reused pages, two streams, with and without graphs."""

import contextlib
import random
import resource
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from calls import using

import attnc
from harness.tolerance import check_rows

HEADS, KV_HEADS, SIZE, PAGE = 8, 2, 128, 16
MAX_REQUESTS, MAX_TOKENS, MAX_PAGES = 8, 96, 80
CORPUS = 1 << 13
# The steps that the host may run ahead, which is also how long it keeps to graphs, or to none.
RING = 50
STEPS = {"cuda": 100_000, "cpu": 600, "emulator": 40}


@dataclass
class Request:
    first: int
    """Its queries, keys and values are the corpus's, from this token on."""
    prompt: int
    end: int
    length: int = 0
    pages: list[int] = field(default_factory=list)


class Scheduler:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.free = self.random.sample(range(MAX_REQUESTS * MAX_PAGES), MAX_REQUESTS * MAX_PAGES)
        self.running = []

    def step(self):
        """The requests that go on, each with its number of new tokens."""
        draw = self.random
        for request in [request for request in self.running if request.length >= request.end]:
            self.running.remove(request)
            self.free += request.pages
        if not self.running or (len(self.running) < MAX_REQUESTS and draw.random() < 0.25):
            prompt = int(2 ** draw.uniform(0, 10))
            request = Request(draw.randrange(CORPUS - 2048), prompt, prompt + draw.randrange(40))
            self.running.insert(draw.randint(0, len(self.running)), request)

        batch, spare = [], MAX_TOKENS - len(self.running)
        for request in self.running:
            count = max(1, min(request.prompt - request.length, spare + 1))
            spare -= count - 1
            request.length += count
            while len(request.pages) * PAGE < request.length:
                request.pages.append(self.free.pop())
            batch.append((request, count))
        return batch


class Server:
    """Each step uploads its plan, writes the new tokens to the cache, and attends."""

    SIZES = (MAX_TOKENS, MAX_TOKENS, MAX_REQUESTS + 4, MAX_REQUESTS, MAX_REQUESTS * MAX_PAGES)

    def __init__(self, corpus, seed):
        self.corpus, self.scheduler, self.steps = corpus, Scheduler(seed), 0
        self.stream = torch.cuda.Stream() if corpus.is_cuda else None
        shape = (2, MAX_REQUESTS * MAX_PAGES, PAGE, KV_HEADS, SIZE)
        self.keys, self.values = corpus.new_full(shape, torch.nan)
        self.out = corpus.new_empty(MAX_TOKENS, HEADS, SIZE)
        self.plan = corpus.new_zeros(sum(self.SIZES), dtype=torch.int32)
        self.fields = self.plan.split(self.SIZES)
        ring = torch.zeros(RING, len(self.plan), dtype=torch.int32, pin_memory=corpus.is_cuda)
        self.ring = [(row, np.split(row.numpy(), np.cumsum(self.SIZES))) for row in ring]
        self.graph = None
        if corpus.is_cuda:
            self.fields[1].fill_(-1)
            self.run(MAX_TOKENS, MAX_REQUESTS)
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.run(MAX_TOKENS, MAX_REQUESTS)
            torch.cuda.synchronize()

    def run(self, tokens, requests):
        sources, slots, starts, lengths, table = self.fields
        new = self.corpus.index_select(0, sources[:tokens])
        q, k, v = new.split([HEADS, KV_HEADS, KV_HEADS], dim=1)
        attnc.cache.write(k, v, self.keys, self.values, slots[:tokens])
        attnc.attention(
            q,
            self.keys,
            self.values,
            q_starts=starts[: requests + 1],
            page_table=table.view(-1, MAX_PAGES)[:requests],
            lengths=lengths[:requests],
            causal=True,
            out=self.out[:tokens],
        )

    def upload(self, batch):
        """Pads as a graph needs. Stale pages stay in the table. Returns the number of tokens."""
        row, (sources, slots, starts, lengths, table, _) = self.ring[self.steps % RING]
        new_sources, new_slots = [], []
        for index, (request, count) in enumerate(batch):
            pages, positions = request.pages, range(request.length - count, request.length)
            starts[index], lengths[index] = len(new_slots), request.length
            table[index * MAX_PAGES : index * MAX_PAGES + len(pages)] = pages
            new_sources += [request.first + at for at in positions]
            new_slots += [pages[at // PAGE] * PAGE + at % PAGE for at in positions]
        tokens = len(new_slots)
        sources[:tokens], slots[:tokens], slots[tokens:] = new_sources, new_slots, -1
        starts[len(batch) :], lengths[len(batch) :] = tokens, 0
        self.plan.copy_(row, non_blocking=True)
        return tokens

    def step(self, is_checked):
        if self.stream:
            torch.cuda.set_stream(self.stream)
            if self.steps % RING == 0:
                self.stream.synchronize()
        batch = self.scheduler.step()
        tokens = self.upload(batch)
        if self.graph and self.steps // RING % 2:
            self.graph.replay()
        else:
            self.run(tokens, len(batch))
        self.steps += 1
        if is_checked:
            self.check(batch, self.out[:tokens])

    def check(self, batch, out):
        """From the corpus, so that a wrong write to the cache shows too."""
        wanted = []
        for request, count in batch:
            tokens = self.corpus[request.first : request.first + request.length].double()
            q, k, v = tokens.transpose(0, 1).split([HEADS, KV_HEADS, KV_HEADS])
            scores = q[:, -count:].unflatten(0, (KV_HEADS, -1)) @ k[:, None].mT * SIZE**-0.5
            scores += scores.new_full(scores.shape[-2:], -torch.inf).triu(
                request.length - count + 1
            )
            wanted.append((scores.softmax(-1) @ v[:, None]).flatten(0, 1).transpose(0, 1))
        check_rows(out, torch.cat(wanted), out.dtype, f"step {self.steps}")


def memory(device):
    """The peaks of the host's and the device's, in MiB."""
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return host, torch.cuda.max_memory_allocated() / 2**20 if device.type == "cuda" else 0


@pytest.mark.devices("cpu", "cuda", "sm_90a")
def test_server_stays_right_and_its_memory_flat(backend):
    steps, device = STEPS[backend.kind], backend.memory
    seeded = torch.Generator().manual_seed(0)
    corpus = torch.randn(CORPUS, HEADS + 2 * KV_HEADS, SIZE, generator=seeded).bfloat16().to(device)
    # An odd interval checks both servers, and falls on graphs and on plain calls.
    interval = steps // 200 | 1
    with contextlib.ExitStack() as stack:
        stack.enter_context(using(backend))
        if backend.kind == "cuda":
            stack.callback(torch.cuda.set_stream, torch.cuda.current_stream())
            torch.cuda.reset_peak_memory_stats()
        servers = [Server(corpus, seed) for seed in range(2)]
        for step in range(steps):
            if step == steps // 2:
                halfway = memory(device)
            servers[step % 2].step(is_checked=step % interval == 0)

    # 50,000 steps that each kept 1 KiB would show.
    assert memory(device) == pytest.approx(halfway, abs=32)
