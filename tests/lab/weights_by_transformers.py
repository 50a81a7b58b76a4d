"""Reads configs as JSON, builds each model on the meta device, and prints its weight matrices as [k, n, copies]."""

import json
import math
import sys

import torch
import transformers
from transformers.pytorch_utils import Conv1D


def matrices(model):
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            is_table = isinstance(module, torch.nn.Embedding) or name in ("cls_token", "position_embeddings", "probe")
            if weight.dim() < 2 or is_table or name.endswith("bias"):
                continue
            stored_kn = isinstance(module, Conv1D) or name == "mm_input_projection_weight"
            if isinstance(module, torch.nn.Conv2d | torch.nn.Conv3d):
                yield math.prod(weight.shape[1:]), weight.shape[0], 1
            elif stored_kn or type(module).__name__ == "GptOssExperts":
                yield weight.shape[-2], weight.shape[-1], math.prod(weight.shape[:-2])
            else:
                yield weight.shape[-1], weight.shape[-2], math.prod(weight.shape[:-2])


def build(config):
    with torch.device("meta"):
        return getattr(transformers, config["architectures"][0])(transformers.AutoConfig.for_model(**config))


if __name__ == "__main__":
    json.dump({name: list(matrices(build(config))) for name, config in json.load(sys.stdin).items()}, sys.stdout)
