"""A 4-bit base stays in 4 bits, and adapters train around it as they do in bitsandbytes."""

import bitsandbytes as bnb
import peft
import pytest
import torch
import transformers as hf
from torch import nn

from harness.script_sessions import agrees_with_pytorch, trained


@pytest.mark.parametrize(
    ("width", "kind", "options"),
    [
        (128, "nf4", {"devices": 2, "strategy": "fsdp", "grad_accum": 2}),
        (40, "fp4", {"devices": 2, "strategy": "fsdp"}),
        (128, "nf4", {"mesh": "tp=2,pp=2"}),
    ],
    ids=str,
)
def test_layers(enable, planned, width, kind, options):
    def program():
        def frozen(*sizes):
            return bnb.nn.Linear4bit(*sizes, quant_type=kind, compute_dtype=torch.float32)

        layers = nn.Linear(4, width), frozen(width, 192), nn.Tanh(), frozen(192, 3)
        model = nn.Sequential(*layers).to("cpu")
        return trained(model, (model(torch.randn(8, 4)).square().mean() for _ in range(3)))

    agrees_with_pytorch(enable, program, **options)
    states = [line for line in planned()[0].splitlines() if "step.state" in line]
    codes = [line for line in states if "xi32>" in line]
    assert codes
    assert options.get("mesh") or all('split<"fsdp"' in line for line in codes)
    assert not any(f"192x{width}xf32" in line for line in states)


def test_no_decoded_weight_is_kept(enable):

    enable(devices=2, strategy="fsdp", memory_limit="3MiB")
    layers = [bnb.nn.Linear4bit(512, 512, bias=False, quant_type="nf4") for _ in range(8)]
    model = nn.Sequential(nn.Linear(4, 512), *layers).to("cpu")
    (losses, _) = trained(model, (model(torch.randn(4, 4)).square().mean() for _ in range(2)))
    assert all(0 < x.item() < 1 for x in losses)  # In fp32, the weights alone are 8 MiB.


def test_qlora(enable, tmp_path):
    config = hf.LlamaConfig(
        vocab_size=50, hidden_size=64, intermediate_size=128, num_hidden_layers=2,
        num_attention_heads=2, initializer_range=0.1,
    )  # fmt: skip
    hf.LlamaForCausalLM(config).save_pretrained(tmp_path)

    def program():
        in_four_bits = hf.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
        )
        base = hf.AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=in_four_bits)
        base = peft.prepare_model_for_kbit_training(base)
        model = peft.get_peft_model(base, peft.LoraConfig(r=4, target_modules="all-linear")).train()
        batches = (torch.randint(50, (4, 12)) for _ in range(3))
        losses, weights = trained(model, (model(ids, labels=ids).loss for ids in batches))
        merged = model.merge_and_unload()
        return losses, weights, merged(torch.arange(12)[None]).logits

    agrees_with_pytorch(enable, program, 1e-2, devices=2, strategy="fsdp")
