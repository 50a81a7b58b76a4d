"""Helpers for the operators' batching rules, which torch.vmap uses. An example is one index of the mapped axis.

A rule takes the number of examples, and then the operator's arguments. Each tensor has gained a first axis: of that
size, or of 1 if it is not mapped. The rule returns the operator's results, each with the examples on its first axis.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map, tree_map_only


def adapt(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps such a rule in the signature that torch.library.register_vmap takes."""

    def lead(argument: Any, axis: int | None) -> Any:
        if not isinstance(argument, Tensor):
            return argument
        return argument[None] if axis is None else argument.movedim(axis, 0)

    def adapted(info: Any, axes: tuple[Any, ...], *arguments: Any) -> Any:
        results = rule(info.batch_size, *tree_map(lead, arguments, axes))
        return results, tree_map(lambda result: None if result is None else 0, results)

    return adapted


def is_shared(*tensors: Tensor | None) -> bool:
    """Whether all the examples share each of these tensors."""
    return all(tensor is None or tensor.shape[0] == 1 for tensor in tensors)


def first(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor[0]


def for_each(count: int, tensor: Tensor) -> Tensor:
    """Expands the first axis to `count`, for a tensor that the examples may share."""
    return tensor.expand(count, *tensor.shape[1:])


def with_rank(tensor: Tensor, rank: int) -> Tensor:
    """Inserts axes of size 1 after the first, so that the examples stay lined up when tensors broadcast."""
    return tensor[(slice(None), *[None] * (rank - tensor.ndim))]


def one_by_one(operator: Callable[..., Any], count: int, *arguments: Any) -> Any:
    """The fallback rule: calls the operator on each example, and stacks the results."""
    arguments = tree_map_only(Tensor, lambda tensor: for_each(count, tensor), arguments)
    results = [operator(*tree_map_only(Tensor, itemgetter(i), arguments)) for i in range(count)]
    return tree_map(lambda *parts: None if parts[0] is None else torch.stack(parts), *results)
