#!/usr/bin/env python3
"""Times the ops of `bench ops` in burn-mesh and in PyTorch eager, one after the other on one GPU, and prints one table.

A round makes several calls, each on operands of its own, and waits until the device is idle. Times are for one call.
"""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

WARM_UP_ROUNDS, TIMED_ROUNDS = 2, 7

# Each takes two f32 matrices, and one random row number for each row.
PROGRAMS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "add": lambda x, y, _: x + y,
    "add a row": lambda x, y, _: x + y[:1],
    "exp": lambda x, *_: x.exp(),
    "relu": lambda x, *_: x.relu(),
    "gelu": lambda x, *_: F.gelu(x),
    "gated sum": lambda x, y, _: x.sigmoid() * y + x,
    "cast": lambda x, *_: x.bfloat16(),
    "mask": lambda x, y, _: x.masked_fill(y < 0, 0),
    "add a transpose": lambda x, y, _: y.view(x.T.shape) + x.T,
    "add a flip": lambda x, y, _: x.flip(1) + y,
    "concatenate": lambda x, y, _: torch.cat([x, y], 1),
    "pad": lambda x, *_: F.pad(x, (1, 1, 1, 1)),
    "sum": lambda x, *_: x.sum(),
    "sum rows": lambda x, *_: x.sum(1),
    "sum columns": lambda x, *_: x.sum(0),
    "argmax": lambda x, *_: x.argmax(1).float(),
    "variance": lambda x, *_: x.var(1),
    "softmax": lambda x, *_: x.softmax(1),
    "log softmax of columns": lambda x, *_: x.log_softmax(0),
    "select rows": lambda x, _, rows: x.index_select(0, rows),
    "add to rows": lambda x, y, rows: x.index_add(0, rows, y),
    "cumsum": lambda x, *_: x.cumsum(1),
    "top 5": lambda x, *_: x.topk(5, 1).values,
    "max pool": lambda x, *_: F.max_pool2d(x[None], 2),
    "average pool": lambda x, *_: F.avg_pool2d(x[None], 2),
    "resize": lambda x, *_: F.interpolate(
        x[None, None], [n // 2 for n in x.shape], mode="bilinear", align_corners=True
    ),
}


def measure(op: str, size: str, calls: int) -> float:
    """The median time in ms."""
    shape = tuple(map(int, size.split("x")))
    with torch.device("cuda"):
        operands = [(torch.randn(shape), torch.randn(shape), torch.randint(shape[0], shape[:1])) for _ in range(calls)]
    times = []
    for _ in range(WARM_UP_ROUNDS + TIMED_ROUNDS):
        began = time.perf_counter()
        results = [PROGRAMS[op](*each) for each in operands]
        torch.cuda.synchronize()
        times.append((time.perf_counter() - began) / len(results))
    return statistics.median(times[WARM_UP_ROUNDS:]) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path, help="the built bench example")
    parser.add_argument("sizes", nargs="*", metavar="ROWSxCOLUMNS", help="default: those of `bench ops`")
    parser.add_argument("--calls", type=int, default=8, help="calls in a round")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA GPU")
    command = [str(args.bench.resolve()), "ops", "--json", "--calls", str(args.calls), *args.sizes]
    env = {"BURN_MESH_MEMBERS": "cuda:0", **os.environ}
    output = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    rows: dict[str, dict[str, str]] = {}
    for ours in map(json.loads, output.splitlines()):
        theirs = measure(ours["op"], ours["size"], args.calls)
        rows.setdefault(ours["op"], {})[ours["size"]] = f"{ours['ms']:.3f} / {theirs:.3f} ({theirs / ours['ms']:.2f}x)"
    sizes = list(next(iter(rows.values())))
    print("Each cell: our ms / PyTorch's ms (our speed)\n")
    for row in [["", *sizes], ["---"] * (len(sizes) + 1), *([op, *cells.values()] for op, cells in rows.items())]:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
