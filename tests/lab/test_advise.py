"""`anydim advise`: the shapes that it derives from a config, and the advice that it gives."""

import json
import platform
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from measuring import compile_library
from model_configs import CONFIGS

LLAMA = CONFIGS["llama"]


def save(anydim, config):
    return anydim.write("my model/config.json", config if isinstance(config, str | bytes) else json.dumps(config))


def only_run(anydim):
    (run,) = anydim.folder.glob("results/*/*")
    return run


def derived(anydim, config, *flags, phase="prefill"):
    lines = anydim.records("advise", save(anydim, config), "--dry-run", "--phase", phase, *flags)
    return {line["operator"]: {**line["case"], "count": line["count"]} for line in lines}


def products(operators):
    return {name: (op["m"], op["k"], op["n"], op["count"]) for name, op in operators.items() if "m" in op}


def picked(operator, *names):
    return tuple(operator[name] for name in names)


def notes(anydim, config, *flags):
    return anydim("advise", save(anydim, config), "--dry-run", *flags).stdout


@pytest.fixture(scope="module")
def weights_by_transformers(torch_python):
    script = Path(__file__).with_name("weights_by_transformers.py")
    result = subprocess.run(
        [torch_python, script], input=json.dumps(CONFIGS), capture_output=True, text=True, check=False
    )
    if "No module named 'transformers'" in result.stderr:
        pytest.skip("transformers is not installed beside PyTorch")
    assert result.returncode == 0, result.stderr[-1000:]
    return json.loads(result.stdout)


@pytest.mark.parametrize("family", CONFIGS)
def test_the_weights_are_those_of_the_model_that_transformers_builds(anydim, weights_by_transformers, family):
    ours, theirs = Counter(), Counter()
    # With this many tokens every expert is called, so a count of calls is a count of matrices.
    for _, k, n, count in products(derived(anydim, CONFIGS[family], "--seq", 512)).values():
        ours[k, n] += count
    for k, n, copies in weights_by_transformers[family]:
        theirs[k, n] += copies
    assert ours == theirs


def test_each_weight_of_a_gated_model_is_a_line_with_its_calls(anydim):
    operators = derived(anydim, CONFIGS["llama with head_dim"], "--batch", 3, "--seq", 10)
    assert products(operators) == {
        "q_proj": (30, 48, 84, 4),
        "k_proj": (30, 48, 28, 4),
        "v_proj": (30, 48, 28, 4),
        "o_proj": (30, 84, 48, 4),
        "gate_proj": (30, 48, 100, 4),
        "up_proj": (30, 48, 100, 4),
        "down_proj": (30, 100, 48, 4),
        "lm_head": (3, 48, 1001, 1),
    }
    axes = ("batch", "heads", "kv_heads", "seq", "kv_seq", "head_dim", "causal", "count")
    assert picked(operators["attention"], *axes) == (3, 6, 2, 10, 10, 14, True, 4)


def test_shards_split_heads_and_widths_copy_scarce_kv_heads_and_pad_the_vocabulary(anydim):
    config = {**LLAMA, "num_attention_heads": 8, "head_dim": 5}
    operators = derived(anydim, config, "--tp", 4, "--seq", 10)
    shapes = {name: shape[1:3] for name, shape in products(operators).items()}
    assert picked(shapes, "q_proj", "k_proj", "o_proj") == ((48, 10), (48, 5), (10, 48))
    assert picked(shapes, "up_proj", "down_proj", "lm_head") == ((48, 25), (25, 48), (48, 251))
    assert picked(operators["attention"], "heads", "kv_heads") == (2, 1)
    text = notes(anydim, config, "--tp", 4)
    assert "each shard has a copy" in text
    assert "vocab_size is padded from 1001 to 1004" in text


def test_latent_attention_has_its_own_dims_and_whole_down_projections(anydim):
    operators = derived(anydim, CONFIGS["deepseek_v3"], "--tp", 2, "--seq", 4)
    assert picked(operators["attention"], "heads", "kv_heads", "head_dim", "value_dim") == (3, 3, 14, 12)
    shapes = products(operators)
    assert picked(shapes, "kv_a_proj", "kv_b_proj") == ((4, 48, 22, 4), (4, 18, 66, 4))
    # One dense layer, and three in which 4 tokens reach 8 of the 16 experts.
    assert picked(shapes, "down_proj", "experts.down_proj") == ((4, 50, 48, 1), (1, 11, 48, 3 * 8))


@pytest.mark.parametrize(
    ("config", "windowed", "full"),
    [
        (CONFIGS["mistral"], 4, 0),
        (CONFIGS["gemma2"], 2, 2),
        ({**CONFIGS["gemma2"], "model_type": "gemma3_text", "num_hidden_layers": 7}, 6, 1),
        ({**CONFIGS["gpt_oss"], "layer_types": ["sliding_attention"] * 3 + ["full_attention"]}, 3, 1),
        (CONFIGS["qwen2"], 0, 4),
        ({**CONFIGS["qwen2"], "use_sliding_window": True, "max_window_layers": 3}, 1, 3),
    ],
)
def test_windowed_and_full_layers_are_each_counted(anydim, config, windowed, full):
    prefill, decode = (derived(anydim, {**config, "sliding_window": 8}, phase=name) for name in ("prefill", "decode"))
    assert [prefill.get(name, {"count": 0})["count"] for name in ("sliding_attention", "attention")] == [windowed, full]
    if windowed:
        assert picked(prefill["sliding_attention"], "window", "kv_seq") == (7, 1024)
        assert picked(decode["sliding_attention"], "seq", "kv_seq") == (1, 8)


def test_training_adds_both_gradients_and_has_logits_for_every_token(anydim):
    operators = derived(anydim, LLAMA, "--seq", 10, phase="train")
    names = ("lm_head", "lm_head.grad_input", "lm_head.grad_weight")
    assert picked(products(operators), *names) == ((10, 48, 1001, 1), (10, 1001, 48, 1), (1001, 10, 48, 1))
    assert [operators[name]["layout"] for name in names] == ["nt", "nn", "tn"]
    assert operators["attention.backward"]["pass"] == "backward"


def test_only_what_generates_tokens_decodes(anydim):
    t5 = derived(anydim, CONFIGS["t5"], phase="decode")
    assert all(name.startswith("decoder.") for name in t5)
    assert "decoder.cross.q_proj" in t5
    assert "decoder.cross.k_proj" not in t5
    assert derived(anydim, CONFIGS["vit"])["attention"]["seq"] == 4 * 4 + 1
    assert "no decode phase" in anydim.refusal("advise", save(anydim, CONFIGS["bert"]), "--phase", "decode")


TEXT = json.dumps({**LLAMA, "torch_dtype": "bfloat16", "note": 'größe "NaN\\'}, indent=2, ensure_ascii=False)
SAVED_FORMS = {
    "bom and crlf": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 without a bom": TEXT.encode("utf-16-be"),
    "latin-1": TEXT.encode("latin-1"),
    "numbers as text or with a point": TEXT.replace("48", '"48"').replace("1001", "1001.0"),
    "python's own numbers": TEXT.replace(
        "{", '{"limits": [NaN, Infinity, -Infinity, 1000000000000000019884624838656],'
    ),
    "the newer key for the dtype": TEXT.replace('"torch_dtype": "bfloat16"', '"dtype": "torch.bfloat16"'),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_config_gives_the_same_shapes_however_it_was_saved(anydim, form):
    assert derived(anydim, SAVED_FORMS[form]) == derived(anydim, LLAMA, "--dtype", "bf16")


@pytest.mark.parametrize("name", ["my model", "someone/tiny", "tiny"])
def test_a_model_is_found_by_its_folder_or_its_name_in_the_cache(anydim, name):
    expected = anydim.records("advise", save(anydim, LLAMA), "--dry-run")
    for commit, config in (("abc", CONFIGS["gpt2"]), ("def", LLAMA)):
        anydim.write(f"hf [home]/hub/models--someone--tiny/snapshots/{commit}/config.json", json.dumps(config))
    anydim.write("hf [home]/hub/models--someone--tiny/refs/main", "def")
    cache = {"HF_HOME": str(anydim.folder / "hf [home]"), "HF_HUB_CACHE": "", "HUGGINGFACE_HUB_CACHE": ""}
    assert anydim.records("advise", name, "--dry-run", env=cache) == expected
    assert "advise downloads nothing" in anydim.refusal("advise", "someone/other", env=cache)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (CONFIGS["an unknown family"], ["'olmo2' is unknown", "taken to have three matrices", "head_dim 8"]),
        (CONFIGS["gemma3"], ["text_config.num_key_value_heads 4", "text_config.head_dim 256"]),
        (CONFIGS["gpt2"], ["n_inner 192", "gives no dtype"]),
        ({**LLAMA, "layer_types": ["mamba"] * 3 + ["attention"], "mamba_d_state": 4}, ["3 of the layers are 'mamba'"]),
        ({**CONFIGS["an unknown family"], "vision_config": {"width": 8}}, ["vision tower is not counted"]),
        ({**LLAMA, "quantization_config": {"bits": 4}}, ["is quantized"]),
    ],
)
def test_nothing_is_assumed_or_left_out_in_silence(anydim, config, expected):
    text = notes(anydim, config)
    assert [phrase for phrase in expected if phrase not in text] == []


def without(config, key):
    return {name: value for name, value in config.items() if name != key}


@pytest.mark.parametrize(
    ("config", "flags", "cause"),
    [
        (without(LLAMA, "hidden_size"), "", "the key hidden_size is missing"),
        (without(CONFIGS["gpt2"], "n_head"), "", "the key n_head is missing"),
        (without(CONFIGS["an unknown family"], "intermediate_size"), "", "the key intermediate_size is missing"),
        ({**LLAMA, "hidden_size": 50}, "", "6 heads do not divide a width of 50"),
        ({**LLAMA, "vocab_size": "many"}, "", "vocab_size is 'many'"),
        ({**LLAMA, "num_hidden_layers": 0}, "", "num_hidden_layers is 0"),
        ({**LLAMA, "num_key_value_heads": 4}, "", "not a multiple of kv_heads"),
        ({**LLAMA, "layer_types": ["full_attention"]}, "", "4 layers, but lists the types of 1"),
        ({**LLAMA, "torch_dtype": "float64"}, "", "choose one with --dtype"),
        ({"model_type": "mamba", "hidden_size": 8, "state_size": 16}, "", "state-space layers (state_size)"),
        ({**LLAMA, "model_type": "new", "is_encoder_decoder": True}, "", "an encoder and a decoder"),
        ('{\n"hidden_size": 8,\n}', "", "config.json:3: not JSON"),
        ("version https://git-lfs.github.com/spec/v1\n", "", "Git LFS pointer"),
        (LLAMA, "--tp 4", "--tp 4 does not divide num_attention_heads, which is 6"),
        (LLAMA, "--tp 3", "--tp 3 does not divide num_key_value_heads, which is 2"),
        (LLAMA, "--tp 0", "--tp is 0"),
        (LLAMA, "--phase prefil", "did you mean 'prefill'"),
        (LLAMA, "--impl torch", "cannot use torch"),
        (LLAMA, "--impl manual", "'manual' does not implement"),
        (LLAMA, "--vary intermediate_size", "not KEY=VALUES"),
        (LLAMA, "--vary intermediate_sise=8", "did you mean 'intermediate_size'"),
        (LLAMA, "--vary intermediate_size=9..8", "runs backward"),
        (LLAMA, "--vary image_size=8", "change no shape"),
        (LLAMA, "--vary hidden_size=49..53", "no value of hidden_size is possible"),
    ],
)
def test_what_cannot_be_modelled_is_named_before_anything_runs(anydim, config, flags, cause):
    assert cause in anydim.refusal("advise", save(anydim, config), *flags.split())


ROUND = {"model_type": "gpt2", "n_embd": 256, "n_layer": 2, "n_head": 1, "n_inner": 256, "vocab_size": 256}
SMALL = ("--phase", "decode", "--seq", 16, "--cache", "warm", "--budget", 3000)


def test_a_model_of_round_sizes_has_nothing_to_gain_and_gets_the_usual_folder(anydim):
    text = anydim("advise", save(anydim, ROUND), *SMALL).stdout
    assert "Nothing to gain" in text
    run = only_run(anydim)
    assert run.parent.name == "my model"
    (phase,) = json.loads((run / "advice.json").read_text())["phases"]
    assert phase["ms"] == pytest.approx(sum(operator["ms"] for operator in phase["operators"]))
    # o_proj, up_proj and down_proj are one case. The output head differs from them in its layout.
    assert len(json.loads((run / "raw.json").read_text())["records"]) == 4
    assert anydim.records("run", "--resume", run, "--dry-run") == []
    (run / "report.html").unlink()
    anydim("report", run)
    assert "Nothing to gain" in (run / "report.html").read_text()

    # As when other work on the machine has disturbed every measurement.
    advice = json.loads((run / "advice.json").read_text())
    advice["phases"][0]["ms"] = 0
    (run / "advice.json").write_text(json.dumps(advice))
    anydim("report", run)
    report = (run / "report.md").read_text()
    assert "No operator could be timed" in report
    assert "one pass take" not in report


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        ('```json\n{"n_embd": 8}\n```', ":1: not JSON: a Markdown fence"),
        ('{\n  // the width\n  "n_embd": 8\n}', ":2: not JSON: JSON has no comments"),
        ('{\n  "n_embd": 8,\n}', ":3: not JSON: a comma follows the last item"),
    ],
)
def test_a_config_that_is_not_json_is_refused_with_the_reason(anydim, text, cause):
    assert cause in anydim.refusal("advise", anydim.write("model.json", text), "--dry-run")


def test_the_advice_is_for_the_first_implementation_even_if_that_is_anydim(anydim):
    (advice,) = anydim.records("advise", save(anydim, ROUND), *SMALL, "--impl", "anydim", "separate")
    assert (advice["impl"], list(advice["phases"][0]["ms_with"])) == ("anydim", ["separate"])


def test_a_model_too_large_for_the_memory_is_scaled_down_and_says_so(anydim):
    config = save(anydim, {**ROUND, "vocab_size": 1024 * 1024})
    (advice,) = anydim.records("advise", config, *SMALL, env={"ANYDIM_MEMORY_MB": "200"})
    head = advice["phases"][0]["operators"][-1]
    assert head["ms"] > 0
    assert head["measured_case"]["n"] * 256 * 4 < 200e6
    assert "1 operator was scaled down" in (only_run(anydim) / "report.md").read_text()


def test_cold_caches_cost_advice_nothing_however_large_the_last_cache_is(anydim):
    """A sweep of four times that cache before each call ate the budget. Here it does not even fit in memory."""
    if platform.machine() == "x86_64" and "clflushopt" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this CPU cannot evict a line, and so has to sweep")
    library = compile_library("large_cache.c", anydim.folder / "large_cache.so", "-ldl")
    sanitizer = anydim.environment.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    anydim.environment |= {"LD_PRELOAD": str(library), "ANYDIM_MEMORY_MB": "1000", "ASAN_OPTIONS": sanitizer}

    config = save(anydim, {**ROUND, "vocab_size": 250})
    (advice,) = anydim.records("advise", config, "--phase", "decode", "--seq", 16, "--threads", 1, "--budget", 3000)
    assert (advice["phases"][0]["tried"], advice["phases"][0]["untried"]) == ({"vocab_size": [256]}, {})
    records = json.loads((only_run(anydim) / "raw.json").read_text())["records"]
    assert {(record["cache"], record["status"]) for record in records} == {("cold", "ok")}

    (swept,) = anydim.records("bench", "gemm", "--sizes", 8, "--impl", "anydim", "--cache", "cold", *anydim.once)
    assert swept["status"] == "out_of_memory"


def test_vary_ranks_the_possible_values_by_the_layers_rate(anydim):
    (advice,) = anydim.records("advise", save(anydim, ROUND), *SMALL, "--vary", "n_head=1..3")
    ranking = advice["phases"][0]["vary"]["ranking"]
    assert sorted(entry["value"] for entry in ranking) == [1, 2]
    assert ranking[0]["tflops"] >= ranking[1]["tflops"] > 0
    assert any("3 heads do not divide" in note for note in advice["notes"])


PICKY_PRODUCT = """
import time

def product(a, b):
    time.sleep(0.002 if b.shape[-1] % 64 == 0 else 0.06)
    return a @ b
"""


def test_a_product_that_is_slow_at_odd_widths_gets_the_vocabulary_padded_and_nothing_else(anydim, torch_python):
    anydim.write("picky.py", PICKY_PRODUCT)
    config = save(anydim, {"model_type": "gpt2", "n_embd": 192, "n_layer": 2, "n_head": 3, "vocab_size": 50257})
    flags = ("--python", torch_python, "--impl", "python:picky.py:product")
    (advice,) = anydim.records("advise", config, *SMALL, *flags)
    (phase,) = advice["phases"]
    assert [picked(change, "key", "from", "to", "kind", "extra_bytes") for change in phase["changes"]] == [
        ("vocab_size", 50257, 50304, "padding", 47 * 192 * 4)
    ]
    assert phase["tried"] == {"vocab_size": [50264, 50272, 50304, 50432], "n_embd": [256]}
    assert phase["ms_with"]["anydim"] < phase["ms"]
    assert "Pad vocab_size from 50257 to 50304" in (only_run(anydim) / "report.html").read_text()


def test_vary_puts_first_the_value_that_the_implementation_likes(anydim, torch_python):
    anydim.write("picky.py", PICKY_PRODUCT)
    flags = ("--python", torch_python, "--impl", "python:picky.py:product", "--vary", "n_inner=304..336:16")
    (advice,) = anydim.records("advise", save(anydim, {**ROUND, "n_inner": 300}), *SMALL, *flags)
    vary = advice["phases"][0]["vary"]
    assert vary["ranking"][0]["value"] == 320
    assert vary["best_speedup"] > 1.5
