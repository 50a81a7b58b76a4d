"""Runs pretrained Hugging Face models on anydim: checks them against `eager`, and times whole forward passes.

It exits with 1 if a logit is off by more than 1e-3, or if the greedy text differs.
"""

import argparse
import copy
import inspect
from functools import partial
from typing import Any

import torch
import transformers
from timing import medians, seconds

import anydim

MODELS: dict[str, Any] = {
    "openai-community/gpt2": transformers.AutoModelForCausalLM,
    "google-bert/bert-base-uncased": transformers.AutoModelForMaskedLM,
    "google/vit-base-patch16-224": transformers.AutoModelForImageClassification,
    "HuggingFaceTB/SmolLM2-135M-Instruct": transformers.AutoModelForCausalLM,
}
PROMPTS = ["The capital of France is", "A matrix product is fast when the sizes of its two sides are", "Once"]
IMPLEMENTATIONS = "anydim", "sdpa", "eager"
TOLERANCE = 1e-3


def run(model: Any, implementation: str, method: str, inputs: dict[str, Any]) -> Any:
    model.set_attn_implementation(implementation)
    return getattr(model, method)(**inputs)


def logits_agree(model: Any, label: str, inputs: dict[str, Any]) -> bool:
    ours, eager = (run(model, name, "forward", inputs).logits for name in ("anydim", "eager"))
    # What a model says at a padding token means nothing, and differs between Transformers' own implementations too.
    real = inputs["attention_mask"].bool() if "attention_mask" in inputs else ...
    error = float((ours - eager)[real].abs().max())
    print(f"  {label}: logits within {error:.1e} of eager's")
    return error <= TOLERANCE


def text_agrees(model: Any, tokenizer: Any, inputs: dict[str, Any]) -> bool:
    inputs = {**inputs, "max_new_tokens": 20, "do_sample": False, "pad_token_id": tokenizer.pad_token_id}
    ours, eager = (run(model, name, "generate", inputs) for name in ("anydim", "eager"))
    is_same = torch.equal(ours, eager)
    text = tokenizer.decode(ours[1], skip_special_tokens=True)
    print(f"    greedy text {'is the same' if is_same else 'DIFFERS'}: {text!r}")
    return is_same


def check(name: str, model: Any) -> bool:
    if model.main_input_name == "pixel_values":
        return logits_agree(model, "random images", {"pixel_values": torch.rand(3, 3, 224, 224) * 2 - 1})
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    verdicts = []
    for side in ("left", "right"):
        inputs = dict(tokenizer(PROMPTS, padding=True, padding_side=side, return_tensors="pt"))
        verdicts.append(logits_agree(model, f"padded on the {side}", inputs))
        if model.can_generate():
            verdicts.append(text_agrees(model, tokenizer, inputs))
    return all(verdicts)


def compare(model: Any, label: str, inputs: dict[str, Any], rounds: int) -> None:
    def trial(implementation: str) -> float:
        model.set_attn_implementation(implementation)
        return seconds(lambda: model(**inputs[implementation]))

    times = medians({name: partial(trial, name) for name in IMPLEMENTATIONS}, rounds)
    ours = times.pop("anydim")
    speedups = ", ".join(f"{theirs / ours:.2f}× {name}" for name, theirs in times.items())
    print(f"  {label}: {ours * 1e3:.1f} ms end to end, {speedups}")


def time_forward(model: Any, seq: int, rounds: int) -> None:
    inputs: dict[str, Any]
    if model.main_input_name == "pixel_values":
        label, inputs = "one image", {"pixel_values": torch.rand(1, 3, 224, 224)}
    else:
        seq = min(seq, model.config.max_position_embeddings)
        label, inputs = f"{seq} tokens", {"input_ids": torch.randint(1000, (1, seq))}
        if model.can_generate():
            inputs["logits_to_keep"] = 1  # As when a prompt is read.
    compare(model, label, dict.fromkeys(IMPLEMENTATIONS, inputs), rounds)


def time_decoding(model: Any, seq: int, rounds: int) -> None:
    """Each implementation keeps its own cache, which grows by a token in each round."""
    prompt = torch.randint(1000, (1, min(seq, model.config.max_position_embeddings - rounds - 1)))
    keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    cache = transformers.DynamicCache(config=model.config)
    model(input_ids=prompt, logits_to_keep=1, **{keyword: cache})
    inputs = {name: {"input_ids": prompt[:, -1:], keyword: copy.deepcopy(cache)} for name in IMPLEMENTATIONS}
    compare(model, f"a token after {prompt.numel()}", inputs, rounds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help="by default, all of " + ", ".join(MODELS))
    parser.add_argument("--only", choices=("check", "time"))
    parser.add_argument("--seq", type=int, default=1024, help="the tokens to time, if the model takes so many")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()

    anydim.transformers.register()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    all_agree = True
    for name in options.models:
        print(f"{name}, f32, {torch.get_num_threads()} threads")
        auto = MODELS.get(name, transformers.AutoModelForCausalLM)
        model = auto.from_pretrained(name, attn_implementation="anydim", dtype=torch.float32)
        with torch.inference_mode():
            if options.only != "time":
                all_agree &= check(name, model)
            if options.only != "check":
                time_forward(model, options.seq, options.rounds)
                if model.can_generate():
                    time_decoding(model, options.seq, 5 * options.rounds)
    return 0 if all_agree else 1


if __name__ == "__main__":
    raise SystemExit(main())
