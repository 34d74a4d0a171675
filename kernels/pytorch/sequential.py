"""A `Sequential` whose layers apply the activations that follow them.

It pairs them anew in each call, so that indexing, slicing, editing and hooks behave as before.
"""

from typing import Any

from torch import nn
from torch.nn.modules import module as all_modules

from .activations import activation_of
from .layer import Layer


def _is_watched(module: nn.Module) -> bool:
    """Whether a hook or a patch needs to see its own input or output."""
    hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return bool(hooks) or "forward" in module.__dict__


class Sequential(nn.Sequential):
    def forward(self, input: Any) -> Any:
        if all_modules._has_any_global_hook():
            return super().forward(input)
        modules: list[Any] = [*self._modules.values(), None]
        at = 0
        while at < len(modules) - 1:
            module, following = modules[at], modules[at + 1]
            if (
                isinstance(module, Layer)
                and activation_of(following)
                and not (_is_watched(module) or _is_watched(following))
            ):
                input, at = module.forward(input, following), at + 2
            else:
                input, at = module(input), at + 1
        return input
