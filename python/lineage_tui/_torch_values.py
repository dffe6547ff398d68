"""The tensors among the arguments and results of a PyTorch module, each by its path, such as `output.logits`."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np


def _cache_layers(cache: Any) -> list[tuple[Any, Any]] | None:
    """The keys and values of each layer of one of transformers' caches, or None for anything else."""
    if not hasattr(cache, "get_seq_length"):
        return None
    if hasattr(cache, "layers"):
        return [(getattr(layer, "keys", None), getattr(layer, "values", None)) for layer in cache.layers]
    keys, values = getattr(cache, "key_cache", []), getattr(cache, "value_cache", [])
    return [(key, values[layer]) for layer, key in enumerate(keys)]


def _cache_items(cache: Any) -> Iterator[tuple[str, Any]]:
    """Named and ordered as Optimum has them. A layer that has seen no token gives nothing."""
    if hasattr(cache, "self_attention_cache"):
        parts = {"decoder.": cache.self_attention_cache, "encoder.": cache.cross_attention_cache}
    else:
        parts = {"": cache}
    layers = {prefix: _cache_layers(part) or [] for prefix, part in parts.items()}
    for index in range(max(map(len, layers.values()))):
        for prefix, of_part in layers.items():
            for key, value in of_part[index : index + 1]:
                if getattr(key, "ndim", 0) > 1:
                    yield f"{index}.{prefix}key", key
                    yield f"{index}.{prefix}value", value


def _items(value: Any, with_caches: bool) -> Iterator[tuple[object, Any]] | None:
    """None for a value that has no parts."""
    if isinstance(value, Mapping):
        return iter(value.items())
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return iter(value._asdict().items())
    if isinstance(value, (tuple, list)):
        return enumerate(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    if with_caches and _cache_layers(value) is not None:
        return _cache_items(value)
    return None


def _leaves(path: str, value: Any, with_caches: bool) -> Iterator[tuple[str, Any]]:
    items = _items(value, with_caches)
    if items is None:
        yield path, value
    for key, item in items or ():
        yield from _leaves(f"{path}.{key}" if path else str(key), item, with_caches)


def _array(tensor: Any) -> Any:
    """A copy, since a later module may change it in place. A complex number is two floats, as in an export."""
    import torch

    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    tensor = tensor.to_dense()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    is_beyond_numpy = tensor.is_floating_point() and tensor.dtype not in (torch.half, torch.float, torch.double)
    return (tensor.float() if is_beyond_numpy else tensor).numpy().copy()


def arrays(path: str, value: Any, *, with_caches: bool = False, with_numbers: bool = False) -> dict[str, Any]:
    """Every layer is handed the whole cache, so it is wanted only once. Tracing makes inputs of plain numbers too."""
    import torch

    found = {}
    for name, leaf in _leaves(path, value, with_caches):
        if isinstance(leaf, torch.Tensor) and not leaf.is_nested:
            found[name] = _array(leaf)
        elif with_numbers and isinstance(leaf, (bool, int, float)):
            found[name] = np.array(leaf)
    return found


def by_parameter(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """In the order of `forward`'s parameters, which is that of the exported graph's inputs. Defaults count too."""
    try:
        signature = inspect.signature(module.forward)
        bound = signature.bind(*args, **kwargs)
    except (TypeError, ValueError):
        return {**{str(index): value for index, value in enumerate(args)}, **kwargs}
    bound.apply_defaults()
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        is_keywords = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        named.update(value if is_keywords else {name: value})
    return named


def copied(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The same arguments, for a call that may extend a cache or change a tensor in place."""
    import torch

    # `deepcopy` refuses a tensor with a gradient, so its memo is given a copy of each. Other leaves stay as they are.
    memo: dict[int, Any] = {}
    for _, leaf in _leaves("", [args, kwargs], with_caches=True):
        memo[id(leaf)] = leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf
    return copy.deepcopy(list(args), memo), copy.deepcopy(dict(kwargs), memo)
