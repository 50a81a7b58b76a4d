"""Gives an operator its gradients, under autograd and at each level of torch.func's transforms.

torch.library's register_autograd serves only plain autograd: torch.func.grad rejects it, and a forward-mode tangent is
silently dropped. So this registers an Autograd kernel that works as those of PyTorch's own operators do: it records a
node for the current level, and redispatches to the next.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

Gradients = tuple[Tensor | None, ...]


def _tensors_in(arguments: Sequence[Any]) -> Iterator[Tensor]:
    for argument in arguments:
        if isinstance(argument, list):
            yield from _tensors_in(argument)
        elif isinstance(argument, Tensor):
            yield argument


def refuse_tangent(name: str, argument: object) -> None:
    for tensor in _tensors_in([argument]):
        if forward_ad.unpack_dual(tensor).tangent is not None:
            raise NotImplementedError(f"{name} has a tangent, and anydim has no forward-mode derivatives")


def refuse_second_derivative(what: str, operator_name: str) -> Callable[..., NoReturn]:
    """The `backward` of an operator that computes gradients."""

    def backward(*_: object) -> NoReturn:
        raise NotImplementedError(f"there is no second derivative of {what}: anydim.{operator_name} has no gradient")

    return backward


def allocate_wanted(inputs: Sequence[Any], wanted: Sequence[bool]) -> Gradients:
    return tuple(torch.empty_like(x) if is_wanted else None for x, is_wanted in zip(inputs, wanted, strict=True))


def autograd_kernel(
    operator: Any, backward: Callable[..., Gradients] | None, save: Callable[..., None] | None
) -> Callable[..., Any]:
    """Makes the kernel for an operator's Autograd dispatch key.

    `save` and `backward` are as an autograd.Function's `setup_context` and `backward`, except that `backward` may leave
    out trailing gradients, and `ctx.needs_input_grad` has one extra entry at its end.

    A Function does not look inside lists. So an operator that returns a list must take all its tensors as one list, in
    its first argument. The gradients and `ctx.needs_input_grad` then refer to that list's elements.
    """
    names = [argument.name for argument in operator._schema.arguments]
    has_lists = isinstance(operator._schema.returns[0].type, torch.ListType)

    def run_below(keys: Any, arguments: Sequence[Any]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return operator.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

    def record(ctx: Any, *given: Any) -> Any:
        keys, sees_tangents, rest = given[-1]
        arguments = (list(given[:-1]), *rest) if has_lists else given[:-1]
        # A Function's forward runs with reverse and forward mode off, but the outer transforms need them on.
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(sees_tangents):
            results = run_below(keys, arguments)
        if save:
            save(ctx, arguments, results)
        return tuple(results) if has_lists else results

    def differentiate(ctx: Any, *grads: Tensor | None) -> Gradients:
        assert backward
        gradients = backward(ctx, *grads)
        return gradients + (None,) * (len(ctx.needs_input_grad) - len(gradients))

    function: Any = type(
        f"Anydim{operator._opname.title().replace('_', '')}",
        (_SingleLevelFunction,),
        {
            "forward": staticmethod(record),
            "backward": staticmethod(differentiate),
            "_compiled_autograd_key": staticmethod(torch.autograd.Function._compiled_autograd_key),
        },
    )

    def kernel(keys: Any, *arguments: Any) -> Any:
        if forward_ad._current_level >= 0:
            for name, argument in zip(names, arguments, strict=False):  # Those at their defaults are left out.
                refuse_tangent(name, argument)
        tensors = arguments[0] if has_lists else arguments  # _any_requires_grad skips a list that holds a None.
        if not (torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)):
            return run_below(keys, arguments)
        if not backward:
            raise ValueError(f"an argument requires a gradient, and {operator.name()} has none: detach it")
        sees_tangents = torch._C._is_fwd_grad_enabled()
        with enable_single_level_autograd_function():
            if has_lists:
                return list(function.apply(*tensors, (keys, sees_tangents, arguments[1:])))
            return function.apply(*arguments, (keys, sees_tangents, ()))

    return kernel
