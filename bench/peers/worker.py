"""Each contestant has its own process, stopped outside its turn so that its spinning threads disturb no other."""

import itertools
import os
import pickle
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from contestants import CONTESTANTS
from plans import Call, Run
from workloads import WORKLOADS, input_types, relative_error

# malloc keeps freed memory and asks for huge pages, so that no peer pays for page faults in each call.
MALLOC = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4294967296"


def sample(calls: Iterator[Call], seconds: float, at_least: int = 1) -> list[float]:
    """The time of each call, for about that long."""
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < at_least or time.perf_counter() < end:
        call = next(calls)
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


class Server:
    """The side inside the contestant's process."""

    def __init__(self, name: str, threads: int) -> None:
        self.version, self.variants, self.threads = CONTESTANTS[name].version, CONTESTANTS[name].variants(), threads
        self.runs: dict[str, tuple[Run, Iterator[Call]]] = {}

    def load(self, workload: str, dtype: str, folder: str) -> list[str]:
        """Returns the variants to try."""
        self.w, self.dtype, self.expected = WORKLOADS[workload], dtype, np.load(f"{folder}/expected.npy", mmap_mode="r")
        q, k, v = (
            np.load(f"{folder}/{name}.npy", mmap_mode="r").view(element, np.ndarray)
            for name, element in zip("qkv", input_types(dtype), strict=True)
        )
        self.inputs = q, k, v
        return list(self.variants)

    def trial(self, variant: str, best: float, screening: bool) -> tuple[float, float] | None:
        """Seconds and error, or None if it is unsupported. It gets one call if it is hopeless, or already chosen."""
        run = self.variants[variant](self.w, self.dtype, self.threads, self.inputs)
        if run is None:
            return None
        calls = itertools.cycle(run.calls)
        self.runs[variant] = run, calls
        seconds = sample(calls, 0)[0]
        error = relative_error(self.w, run.read(), self.expected) if run.read else 0.0
        if screening and seconds < max(0.15, min(1.6 * best, 2)):
            times = sorted(sample(calls, 0.15, at_least=24 if self.w.cold and seconds < 0.015 else 2))
            seconds = times[len(times) // 4]  # The lower quartile: first uses and hiccups must not drop a variant.
        return seconds, error

    def keep(self, variants: list[str]) -> None:
        self.runs = {variant: self.runs[variant] for variant in variants}

    def time(self, variant: str, seconds: float, warm: bool) -> float:
        _, calls = self.runs[variant]
        if warm:  # Wakes the threads and refills the processor's caches.
            sample(calls, 0.03)
        return statistics.median(sample(calls, seconds))


def serve(name: str, threads: int) -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must stay out of the pipe.
    server = Server(name, threads)
    while True:
        try:
            method, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            reply = getattr(server, method)(*arguments)
        except Exception as error:
            print(f"{name}: {method}{arguments} failed: {error!r}", file=sys.stderr)
            reply = None
        pickle.dump(reply, replies)
        replies.flush()


class Worker:
    """The side that runs the race. `ask` calls a method of the Server."""

    def __init__(self, name: str, threads: int) -> None:
        self.name = name
        self.process = subprocess.Popen(
            [CONTESTANTS[name].python, __file__, name, str(threads)],
            env={**os.environ, "OMP_NUM_THREADS": str(threads), "GLIBC_TUNABLES": MALLOC},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def ask(self, method: str, *arguments: object) -> Any:
        assert self.process.stdin is not None and self.process.stdout is not None
        self.process.send_signal(signal.SIGCONT)
        try:
            pickle.dump((method, arguments), self.process.stdin)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            sys.exit(f"The process of {self.name} died. Leave it out with --peers.")
        finally:
            self.process.send_signal(signal.SIGSTOP)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]))
