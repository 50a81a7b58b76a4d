"""The back end of torch.compile(model, backend="anydim").

AOTAutograd hands over functional ATen graphs, and each goes through four stages:

  lower     graph.py and the @lowers rules turn each node into ops of the IR (ir.py, layout.py, sizes.py).
  fuse      fusion.py removes copies and fuses expressions, with unread_rows.py and precision.py.
  place     placement.py cuts the ops into segments at PyTorch fallbacks, and plans each segment's memory.
  generate  lists.py makes a native list of calls of each segment, and program.py the function that runs them.

No kernel is generated: every op is a call of the library's C API, or an ATen operator that stays in PyTorch.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition
from torch.fx import GraphModule

from .compiler import CompiledGraph, Options
from .decompositions import DECOMPOSITIONS
from .operators import use_own_layer_norm_gradient


def _read_options(given: dict[str, Any]) -> Options:
    known = [field.name for field in dataclasses.fields(Options)]
    for name, value in given.items():
        if name not in known:
            raise ValueError(f"anydim has no option {name!r}: its options are {' and '.join(map(repr, known))}")
        if not isinstance(value, bool):
            raise TypeError(f"the option {name!r} is {value!r}, and must be True or False")
    return Options(**given)


def _partition(joint: GraphModule, *arguments: Any, **keywords: Any) -> tuple[GraphModule, GraphModule]:
    """Splits the joint graph into forward and backward, after swapping in anydim's layer norm gradient."""
    use_own_layer_norm_gradient(joint)
    return default_partition(joint, *arguments, **keywords)


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The entry point that torch.compile calls.

    `mode` is Inductor's, and is ignored. It is accepted because Transformers' `generate` always passes one.
    """
    chosen = _read_options(options or {})
    # Inference tensors have no version counter, so a packed copy could not tell that one had changed.
    weights = [i for i, x in enumerate(example_inputs) if isinstance(x, torch.nn.Parameter) and not x.is_inference()]
    return aot_autograd(
        fw_compiler=lambda graph, _: CompiledGraph(graph, chosen),
        bw_compiler=lambda graph, _: CompiledGraph(graph, chosen, is_backward=True),
        inference_compiler=lambda graph, _: CompiledGraph(graph, chosen, weights if chosen.pack_weights else ()),
        decompositions=DECOMPOSITIONS,
        partition_fn=_partition,
        keep_inference_input_mutations=True,
    )(module, example_inputs)
