"""PyTorch's time per training step on the benchmark models, set up as a careful user would.

bf16 autocast over f32 weights, fused attention, fused AdamW, the loss read on the host every step.
Prints one line of JSON per mode.
"""

import argparse
import json
import statistics
import time
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class Size:
    batch: int
    seq: int
    width: int
    heads: int
    layers: int
    vocab: int
    llama: bool = False


MODELS = {
    "gpt-small": Size(batch=16, seq=256, width=384, heads=6, layers=6, vocab=8192),
    "gpt2": Size(batch=16, seq=1024, width=768, heads=12, layers=12, vocab=50304),
    "llama-1b": Size(batch=4, seq=2048, width=2048, heads=32, layers=16, vocab=128256, llama=True),
}
QUERIES_PER_KEY = 4
RESNET, RESNET_BATCH, IMAGE_SIDE, CLASSES = "resnet50", 128, 224, 1000


class GptBlock(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        width = size.width
        self.heads = size.heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (p.unflatten(2, (self.heads, -1)).transpose(1, 2) for p in self.qkv(self.norm1(x)).chunk(3, 2))
        x = x + self.proj(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class LlamaBlock(nn.Module):
    cos: Tensor
    sin: Tensor

    def __init__(self, size: Size) -> None:
        super().__init__()
        width = size.width
        self.head = width // size.heads
        self.norm1, self.norm2 = nn.RMSNorm(width), nn.RMSNorm(width)
        self.q, self.proj = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, width // QUERIES_PER_KEY, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, 4 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(4 * width, width, bias=False)
        angle = torch.outer(torch.arange(size.seq), 5e5 ** (-torch.arange(0, self.head, 2) / self.head))
        self.register_buffer("cos", angle.cos())
        self.register_buffer("sin", angle.sin())

    def rotate(self, x: Tensor) -> Tensor:
        a, b = x.chunk(2, -1)
        return torch.cat([a * self.cos - b * self.sin, a * self.sin + b * self.cos], -1).to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        h = self.norm1(x)
        q, k, v = (f(h).unflatten(2, (-1, self.head)).transpose(1, 2) for f in (self.q, self.k, self.v))
        y = F.scaled_dot_product_attention(self.rotate(q), self.rotate(k), v, is_causal=True, enable_gqa=True)
        x = x + self.proj(y.transpose(1, 2).flatten(2))
        h = self.norm2(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Decoder(nn.Module):
    """A decoder whose output layer shares the embedding's weights; returns the loss."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.tokens = nn.Embedding(size.vocab, size.width)
        self.positions = None if size.llama else nn.Parameter(torch.empty(size.seq, size.width))
        self.blocks = nn.Sequential(*((LlamaBlock if size.llama else GptBlock)(size) for _ in range(size.layers)))
        self.norm = (nn.RMSNorm if size.llama else nn.LayerNorm)(size.width)
        for p in self.parameters():
            if p.dim() == 2:
                nn.init.normal_(p, std=0.02)

    def forward(self, ids: Tensor, targets: Tensor) -> Tensor:
        x = self.tokens(ids)
        if self.positions is not None:
            x = x + self.positions
        logits = F.linear(self.norm(self.blocks(x)), self.tokens.weight)
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


class Classifier(nn.Module):
    """torchvision's ResNet-50; returns the loss."""

    def __init__(self, layout: torch.memory_format) -> None:
        super().__init__()
        from torchvision.models import resnet50  # Only this model needs the package.

        self.net = resnet50().to(memory_format=layout)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.net(images), labels)


def draw_batch(size: Size | None, batch: int) -> tuple[Tensor, Tensor]:
    """Tokens come from the host. Images are drawn on the device."""
    if size is None:
        with torch.device("cuda"):
            return torch.rand(batch, 3, IMAGE_SIDE, IMAGE_SIDE), torch.randint(CLASSES, (batch,))
    ids = torch.randint(size.vocab, (batch, size.seq + 1)).cuda()
    return ids[:, :-1].contiguous(), ids[:, 1:].contiguous()


def measure(size: Size | None, batch: int, mode: str, steps: int, channels_last: bool) -> dict[str, float | str]:
    """Without a size, the model is ResNet-50."""
    torch.compiler.reset()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    began = time.perf_counter()
    layout = torch.channels_last if channels_last else torch.contiguous_format
    with torch.device("cuda"):
        model = Decoder(size) if size else Classifier(layout)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, fused=True)
    forward = model if mode == "eager" else torch.compile(model, mode="reduce-overhead" if mode == "graphs" else None)
    ends = []
    for _ in range(steps):
        with torch.autocast("cuda", torch.bfloat16):
            loss = forward(*draw_batch(size, batch))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        last = loss.item()
        ends.append(time.perf_counter())
    step = statistics.median(b - a for a, b in pairwise(ends[steps // 2 :]))
    return {
        "step_ms": round(step * 1e3, 2),
        "tokens_per_s" if size else "images_per_s": round(batch * (size.seq if size else 1) / step),
        "peak_gib": round(torch.cuda.max_memory_reserved() / 2**30, 2),
        "first_step_s": round(ends[0] - began, 1),
        "loss": round(last, 3),
        "gpu": torch.cuda.get_device_name(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=[*MODELS, RESNET])
    parser.add_argument("modes", nargs="+", choices=["eager", "compile", "graphs"])
    parser.add_argument("--batch", type=int, help="sequences or images in a step (default: the model's own)")
    parser.add_argument("--steps", type=int, default=30, help="the median of the later half is reported")
    parser.add_argument("--channels-last", action="store_true", help="keep the ResNet's tensors in that layout")
    args = parser.parse_args()
    size = MODELS.get(args.model)
    batch = (size.batch if size else RESNET_BATCH) if args.batch is None else args.batch
    if batch < 1 or args.steps < 3:
        parser.error("--batch must be 1 or more, and --steps 3 or more")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA GPU")
    for mode in args.modes:
        figures = measure(size, batch, mode, args.steps, args.channels_last)
        print(json.dumps({"model": args.model, "mode": mode, **figures}), flush=True)


if __name__ == "__main__":
    main()
