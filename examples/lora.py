"""Three sites fine-tune distilgpt2 with LoRA, and share only the secure mean of their adapters.

An adapter adds `B @ A` to a layer, and the mean of such products is not the product of the factors'
means. So all sites keep the same random A and train B alone, which makes the two equal.

    pip install torch transformers
    python examples/lora.py
"""

import argparse

import torch
from torch import nn

import secure_agg as sa

RANK = 8
FROZEN = ["*.weight", "*.bias", "*.lora_A"]
NOTE = "Ward note: the patient with {} was given {} and will be seen again on {}."
SITES = {
    "north": [("a cough", "syrup", "Monday"), ("a rash", "cream", "Friday")],
    "south": [("a fever", "fluids", "Tuesday"), ("a sprain", "ice", "Sunday")],
    "west": [
        ("a cut", "stitches", "Thursday"),
        ("asthma", "an inhaler", "Monday"),
        ("a burn", "a dressing", "Saturday"),
    ],
}
HELD_OUT = [("a headache", "aspirin", "Wednesday"), ("a cold", "tea", "Friday")]


class Adapted(nn.Module):
    def __init__(self, base, inputs, outputs):
        super().__init__()
        self.base = base
        self.register_buffer("lora_A", torch.randn(RANK, inputs) / inputs**0.5)
        self.lora_B = nn.Parameter(torch.zeros(outputs, RANK))

    def forward(self, x):
        return self.base(x) + x @ self.lora_A.T @ self.lora_B.T


def add_adapters(model):
    torch.manual_seed(0)  # The seed is public, and gives every site the same A.
    model.requires_grad_(False).eval()
    for block in model.transformer.h:
        block.attn.c_attn = Adapted(block.attn.c_attn, *block.attn.c_attn.weight.shape)
    return model


def loss_on(model, texts):
    losses = [nn.functional.cross_entropy(model(x[None]).logits[0, :-1], x[1:]) for x in texts]
    return torch.stack(losses).mean()


def adapters(model):
    return {name: x.detach().clone() for name, x in model.named_parameters() if x.requires_grad}


def train(model, start, texts, steps=2):
    """One site's work. Its value holds the whole model, of which the round reads the adapters."""
    model.load_state_dict(start, strict=False)
    optimizer = torch.optim.Adam([x for x in model.parameters() if x.requires_grad], lr=0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := loss_on(model, texts)).backward()
        optimizer.step()
    return {"model": model.state_dict() | adapters(model), "loss": loss.item()}


def federate(model, sites):
    """One round, after which the model holds the mean. The sites take turns on one copy of it."""
    start = adapters(model)
    result = sa.secure_mean(
        [train(model, start, texts) for texts in sites],
        weights=[len(texts) for texts in sites],
        max_weight=4,
        exclude=FROZEN,
        updates=True,
        broadcast={"model": start, "loss": 0.0},
        l2_bound=8,  # For the change in all adapters together.
        float_bound={"loss": 20},  # The loss stays outside that norm.
    )
    model.load_state_dict(sa.cast_like(result.value["model"], start), strict=False)
    return result


def main():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2's name or folder")
    parser.add_argument("--rounds", type=int, default=4)
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = add_adapters(AutoModelForCausalLM.from_pretrained(options.model))

    def tokens(rows):
        return [torch.tensor(tokenizer(NOTE.format(*row)).input_ids) for row in rows]

    sites, held_out = list(map(tokens, SITES.values())), tokens(HELD_OUT)
    print(f"held-out loss at the start: {loss_on(model, held_out).item():.2f}")
    for number in range(1, options.rounds + 1):
        result = federate(model, sites)
        print(
            f"round {number}: {result.report.upload_bytes:,} bytes from each site, training loss "
            f"{result.value['loss']:.2f}, held-out loss {loss_on(model, held_out).item():.2f}"
        )


if __name__ == "__main__":
    main()
