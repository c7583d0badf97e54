#!/usr/bin/env python3
"""Times burn-mesh and its peers in bf16, one after another on one GPU, and prints one table.

The PyTorch peer runs under this interpreter. A run that fails is reported, and the others still count.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path

HERE = Path(__file__).resolve().parent
OURS = "burn-mesh"
TORCH_MODES = {"eager": "PyTorch eager", "compile": "torch.compile", "graphs": "torch.compile, CUDA graphs"}


@dataclass(frozen=True)
class Timing:
    step_ms: float
    peak_gib: float
    first_step_s: float


def parse_pairs(line: str) -> dict[str, str]:
    """The `key=value` words that the Burn peer prints."""
    return dict(word.split("=", 1) for word in line.split() if "=" in word)


@dataclass(frozen=True)
class Contender:
    name: str
    command: list[str]
    parse: Callable[[str], dict[str, str]] = json.loads

    def measure(self) -> Timing | None:
        print(f"running {self.name}", file=sys.stderr, flush=True)
        # The peers use one GPU, so burn-mesh does too unless the caller says otherwise.
        env = {"BURN_MESH_MEMBERS": "cuda:0", "BURN_MESH_PRECISION": "bf16", **os.environ}
        try:
            output = subprocess.run(self.command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
            line = output.strip().rpartition("\n")[2]
            print(line, file=sys.stderr, flush=True)
            figures = self.parse(line)
            return Timing(*(float(figures[field.name]) for field in fields(Timing)))
        except (OSError, subprocess.CalledProcessError) as error:
            print(f"error: {self.name} failed: {error}", file=sys.stderr)
        except (KeyError, TypeError, ValueError):
            print(f"error: the last line from {self.name} does not hold its figures", file=sys.stderr)
        return None


def contenders(args: argparse.Namespace) -> list[Contender]:
    batch = [] if args.batch is None else [str(args.batch)]
    flags = ["--steps", str(args.steps), *(["--batch", *batch] if batch else [])]
    cargo = ["cargo", "run", "--release", "--manifest-path", str(HERE.parent / "Cargo.toml"), "--example", "bench"]
    bench = [str(args.bench.resolve())] if args.bench else [*cargo, "--"]
    found = [Contender(OURS, [*bench, args.model, "--json", *flags])]
    # A process per mode, so that none inherits another's memory pool.
    torch = [sys.executable, str(HERE / "torch_train.py"), args.model]
    found += [Contender(TORCH_MODES[mode], [*torch, mode, *flags]) for mode in args.modes]
    if args.burn:
        found.append(Contender("stock Burn", [str(args.burn.resolve()), args.model, "bf16", *batch], parse_pairs))
    return found


def ratio(over: float, under: float) -> str:
    return f"{over / under:.2f}x" if under else "-"


def table(timings: dict[str, Timing | None]) -> str:
    """A Markdown table. The ratios are burn-mesh's figure over the row's."""
    ours = timings[OURS]
    rows = [["", "Step, ms", "Peak, GiB", "First step, s", "Our speed", "Our memory"]]
    for name, timing in timings.items():
        if timing is None:
            rows.append([name, "failed", "-", "-", "-", "-"])
            continue
        ratios = [ratio(timing.step_ms, ours.step_ms), ratio(ours.peak_gib, timing.peak_gib)] if ours else ["-", "-"]
        rows.append([name, f"{timing.step_ms:.2f}", f"{timing.peak_gib:.2f}", f"{timing.first_step_s:.1f}", *ratios])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["gpt-small", "gpt2", "llama-1b", "resnet50"])
    parser.add_argument("--modes", nargs="*", choices=TORCH_MODES, default=["eager", "compile"], help="PyTorch's modes")
    parser.add_argument("--batch", type=int, help="sequences or images in a step (default: the model's own)")
    parser.add_argument("--steps", type=int, default=30, help="steps to run; the Burn peer always runs 20")
    parser.add_argument("--bench", type=Path, metavar="PATH", help="a built bench example (default: build it)")
    parser.add_argument("--burn", type=Path, metavar="PATH", help="a built peer from benchmarks/burn")
    timings = {contender.name: contender.measure() for contender in contenders(parser.parse_args())}
    print(table(timings))
    return 0 if all(timings.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
