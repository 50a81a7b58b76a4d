"""Small configs of every family, with sizes that are all different, so that a confusion of two shows."""

SIZES = {"hidden_size": 48, "num_hidden_layers": 4, "num_attention_heads": 6, "intermediate_size": 100}
DECODER = {**SIZES, "num_key_value_heads": 2, "vocab_size": 1001, "pad_token_id": 0}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 22}
IMAGES = {"hidden_size": 40, "num_hidden_layers": 3, "num_attention_heads": 5, "image_size": 28, "patch_size": 7}
LATENT = {
    **DECODER,
    "num_key_value_heads": 6,
    "kv_lora_rank": 18,
    "q_lora_rank": 26,
    "qk_nope_head_dim": 10,
    "qk_rope_head_dim": 4,
    "v_head_dim": 12,
    "n_routed_experts": 16,
    "n_shared_experts": 3,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 22,
    "first_k_dense_replace": 1,
}
GPT2 = {"n_embd": 48, "n_layer": 3, "n_head": 4, "vocab_size": 1001}
FALCON = {"hidden_size": 48, "num_hidden_layers": 3, "num_attention_heads": 6, "vocab_size": 1001}
T5 = {"d_model": 48, "num_layers": 3, "num_heads": 5, "d_kv": 7, "d_ff": 100, "vocab_size": 1001}
QWEN_IMAGES = {"depth": 3, "hidden_size": 40, "num_heads": 5, "out_hidden_size": 48, "deepstack_visual_indexes": [0, 1]}


def config(model_type, architecture, keys=None, **more):
    return {"model_type": model_type, "architectures": [architecture], **(keys or {}), **more}


CONFIGS = {
    "gpt2": config("gpt2", "GPT2LMHeadModel", GPT2, n_inner=None),
    "gpt2 with n_inner": config("gpt2", "GPT2Model", GPT2, n_inner=70),
    "gpt_neox": config("gpt_neox", "GPTNeoXForCausalLM", SIZES),
    "falcon, one kv head": config("falcon", "FalconForCausalLM", FALCON, num_kv_heads=6),
    "falcon, all kv heads": config("falcon", "FalconForCausalLM", FALCON, multi_query=False, ffn_hidden_size=70),
    "falcon, grouped": config("falcon", "FalconForCausalLM", FALCON, new_decoder_architecture=True, num_kv_heads=2),
    "bert": config("bert", "BertForMaskedLM", SIZES),
    "bert, bare": config("bert", "BertModel", SIZES),
    "bert, classifier": config("bert", "BertForSequenceClassification", SIZES, id2label={0: "a", 1: "b", 2: "c"}),
    "roberta": config("roberta", "RobertaForMaskedLM", SIZES),
    "t5": config("t5", "T5ForConditionalGeneration", T5, is_encoder_decoder=True),
    "t5, gated": config("t5", "T5ForConditionalGeneration", T5, feed_forward_proj="gated-gelu", num_decoder_layers=2),
    "t5, encoder": config("t5", "T5EncoderModel", T5),
    "vit": config("vit", "ViTModel", IMAGES),
    "vit, classifier": config("vit", "ViTForImageClassification", IMAGES, id2label={0: "a", 1: "b", 2: "c"}),
    "clip": config("clip", "CLIPModel", text_config=SIZES, vision_config=IMAGES, projection_dim=30),
    "clip by default": config("clip", "CLIPModel", text_config={}, vision_config={}),
    "clip, text alone": config("clip_text_model", "CLIPTextModelWithProjection", SIZES, projection_dim=30),
    "siglip": config("siglip", "SiglipModel", text_config=SIZES, vision_config=IMAGES),
    "siglip by default": config("siglip", "SiglipModel"),
    "llama": config("llama", "LlamaForCausalLM", DECODER),
    "llama with head_dim": config("llama", "LlamaForCausalLM", DECODER, head_dim=14),
    "mistral": config("mistral", "MistralForCausalLM", DECODER, head_dim=None),
    "mixtral": config("mixtral", "MixtralForCausalLM", DECODER, num_local_experts=5),
    "qwen2": config("qwen2", "Qwen2ForCausalLM", DECODER),
    "qwen3": config("qwen3", "Qwen3ForCausalLM", DECODER),
    "qwen2_moe": config("qwen2_moe", "Qwen2MoeForCausalLM", DECODER | EXPERTS, shared_expert_intermediate_size=34),
    "qwen3_moe": config(
        "qwen3_moe", "Qwen3MoeForCausalLM", DECODER | EXPERTS, decoder_sparse_step=2, mlp_only_layers=[1]
    ),
    "phi": config("phi", "PhiForCausalLM", DECODER),
    "phi3": config("phi3", "Phi3ForCausalLM", DECODER),
    "gemma": config("gemma", "GemmaForCausalLM", DECODER),
    "gemma2": config("gemma2", "Gemma2ForCausalLM", DECODER, head_dim=14),
    "gpt_oss": config("gpt_oss", "GptOssForCausalLM", DECODER, num_local_experts=5),
    "deepseek_v2": config("deepseek_v2", "DeepseekV2ForCausalLM", LATENT, q_lora_rank=None),
    "deepseek_v3": config("deepseek_v3", "DeepseekV3ForCausalLM", LATENT, head_dim=4),
    "gemma3": config(
        "gemma3",
        "Gemma3ForConditionalGeneration",
        text_config={"model_type": "gemma3_text", "hidden_size": 48, "num_hidden_layers": 7},
        vision_config={**IMAGES, "vision_use_head": False},
        mm_tokens_per_image=4,
    ),
    "llava": config(
        "llava",
        "LlavaForConditionalGeneration",
        text_config={"model_type": "mistral", "num_hidden_layers": 2},
        vision_config={"model_type": "clip_vision_model", **IMAGES},
    ),
    "qwen3_vl": config("qwen3_vl", "Qwen3VLForConditionalGeneration", text_config=DECODER, vision_config=QWEN_IMAGES),
    "qwen3_vl_moe": config(
        "qwen3_vl_moe",
        "Qwen3VLMoeForConditionalGeneration",
        text_config={"num_hidden_layers": 2},
        vision_config={"model_type": "qwen3_vl_moe"},
    ),
    "an unknown family": config("olmo2", "Olmo2ForCausalLM", DECODER, hidden_act="silu"),
}

# Every default of a family is taken when it is nested and gives only its type.
DECODERS = """gpt2 gpt_neox falcon llama mistral mixtral qwen2 qwen3 qwen2_moe qwen3_moe phi phi3 gemma gemma2
              gemma3_text gpt_oss deepseek_v3"""
for family in DECODERS.split():
    CONFIGS[f"{family} by default"] = config(
        "llava",
        "LlavaForConditionalGeneration",
        text_config={"model_type": family, "tie_word_embeddings": False},
        vision_config={"model_type": "siglip_vision_model", **IMAGES},
    )
