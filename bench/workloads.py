"""The benchmarks' models, unedited, each with a batch as padded and skewed as real ones."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers as hf

import toolchain
from toolchain import REHEARSING, Batch

Subject = tuple[Any, Batch]

SMALL = {"vocab_size": 257, "hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
"""What an emulated GPU gets through."""


@dataclasses.dataclass(frozen=True)
class Workload:
    """On a GPU it runs in bf16 with fp32 weights, and on the CPU in fp32."""

    make: Callable[[], Subject]
    target: str
    has_dropout: bool = False
    can_be_tuned: bool = False

    def build(self) -> Subject:
        torch.manual_seed(0)
        model, batch = self.make()
        return model.train(), batch

    def export(self, folder: Path) -> int:
        """Writes model.onnx and data.npz, and returns the rows of a batch."""
        model, batch = self.build()
        toolchain.export(Loss(model, list(batch)), batch, folder / "model.onnx")
        toolchain.save_data(batch, folder / "data.npz")
        return len(batch["labels"])

    def export_without_weights(self, path: Path) -> int:
        with torch.device("meta"):
            model, batch = self.build()
        toolchain.export_without_weights(Loss(model, list(batch)), batch, path)
        return len(batch["labels"])

    @property
    def on_gpu(self) -> bool:
        return self.target == "cuda"

    @property
    def device(self) -> str:
        """Where PyTorch runs it, which cannot use the emulated GPU."""
        return "cpu" if REHEARSING else self.target

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device, torch.bfloat16, enabled=self.on_gpu)


class Loss(torch.nn.Module):
    """Gives a workload's model the positional arguments and single result that export needs."""

    def __init__(self, net: Any, names: list[str]) -> None:
        super().__init__()
        self.net, self.names = net, names

    def forward(self, a: Any, b: Any, c: Any = None, d: Any = None) -> Any:
        return self.net(**dict(zip(self.names, (a, b, c, d), strict=False)))["loss"]


class Classifier(torch.nn.Module):
    def __init__(self, net: torch.nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"loss": torch.nn.functional.cross_entropy(self.net(images), labels)}


def padded_text(rows: int, length: int, vocabulary: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Ids by Zipf's law, in rows that end in up to half of padding with id 0; and their mask."""
    ids = (vocabulary ** torch.rand(rows, length)).long()
    is_real = torch.arange(length) < torch.randint(length // 2, length + 1, (rows, 1))
    return ids * is_real, is_real


def causal_lm(config: Any, rows: int, length: int) -> Subject:
    """No token sees the padding after it, so there is no mask."""
    config.use_cache = False
    ids, is_real = padded_text(rows, length, config.vocab_size)
    batch = {"input_ids": ids, "labels": ids.masked_fill(~is_real, -100)}
    return hf.AutoModelForCausalLM.from_config(config), batch


def gpt2(rows: int, length: int, layers: int, **sizes: int) -> Subject:
    config = hf.GPT2Config(n_layer=layers, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, **sizes)
    return causal_lm(config, rows, length)


def small_llama(rows: int, length: int, **sizes: int) -> Subject:
    config = hf.LlamaConfig(**SMALL, **sizes, intermediate_size=64, num_key_value_heads=1)
    return causal_lm(config, rows, length)


def llama_1b(rows: int, length: int) -> Subject:
    config = hf.LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=True,
    )
    return causal_lm(config, rows, length)


def llama(rows: int, length: int, width: int, layers: int, inner: int) -> Subject:
    """With Llama 3's vocabulary and heads."""
    config = hf.LlamaConfig(
        vocab_size=128256,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=width // 128,
        num_key_value_heads=8,
    )
    return causal_lm(config, rows, length)


def mixture(rows: int, length: int, layers: int) -> Subject:
    """With the layers of Qwen3 235B, whose experts are exported as a lookup of their weights."""
    config = hf.Qwen3MoeConfig(
        hidden_size=4096,
        moe_intermediate_size=1536,
        num_hidden_layers=layers,
        num_attention_heads=64,
        num_key_value_heads=4,
        head_dim=128,
        num_experts=128,
        num_experts_per_tok=8,
        experts_implementation="batched_mm",
    )
    return causal_lm(config, rows, length)


def bert(rows: int, length: int, **sizes: int) -> Subject:
    """Each row is a pair of sentences."""
    config = hf.BertConfig(**sizes)
    ids, is_real = padded_text(rows, length, config.vocab_size)
    is_second = torch.arange(length) >= is_real.sum(1, keepdim=True) // 2
    return hf.BertForSequenceClassification(config), {
        "input_ids": ids,
        "attention_mask": is_real.long(),
        "token_type_ids": (is_real & is_second).long(),
        "labels": torch.randint(2, (rows,)),
    }


def resnet(name: str, rows: int, side: int) -> Subject:
    """In channels-last order, in which PyTorch is fastest. acc's file and data have no order."""
    import torchvision  # Here, so that the other workloads run without it.

    net = torchvision.models.get_model(name).to(memory_format=torch.channels_last)
    images = torch.randn(rows, 3, side, side).contiguous(memory_format=torch.channels_last)
    return Classifier(net), {"images": images, "labels": torch.randint(1000, (rows,))}


def small_convolutions(rows: int, side: int) -> Subject:
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    net = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 10))
    images = torch.randn(rows, 3, side, side)
    return Classifier(net), {"images": images, "labels": torch.randint(10, (rows,))}


class Residual(torch.nn.Linear):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x).tanh()


def mlp(rows: int, width: int, layers: int) -> Subject:
    net = torch.nn.Sequential(*(Residual(width, width) for _ in range(layers)))
    return Classifier(net), {
        "images": torch.randn(rows, width),
        "labels": torch.randint(width, (rows,)),
    }


WORKLOADS = {
    "gpt2": Workload(lambda: gpt2(16, 1024, layers=12), "cuda", can_be_tuned=True),
    "llama-1b": Workload(lambda: llama_1b(4, 2048), "cuda", can_be_tuned=True),
    "bert": Workload(lambda: bert(32, 128), "cuda", has_dropout=True),
    "resnet50": Workload(lambda: resnet("resnet50", 256, 224), "cuda"),
    "cpu-distilgpt2": Workload(lambda: gpt2(4, 128, layers=6), "cpu"),
    "cpu-bert": Workload(lambda: bert(4, 128), "cpu", has_dropout=True),
    "cpu-resnet18": Workload(lambda: resnet("resnet18", 16, 128), "cpu"),
}
if REHEARSING:
    WORKLOADS |= {
        name: dataclasses.replace(WORKLOADS[name], make=make)
        for name, make in {
            "gpt2": lambda: gpt2(4, 40, layers=1, **SMALL),
            "llama-1b": lambda: small_llama(2, 32),
            "bert": lambda: bert(8, 24, intermediate_size=64, **SMALL),
            "resnet50": lambda: small_convolutions(4, 9),
        }.items()
    }
