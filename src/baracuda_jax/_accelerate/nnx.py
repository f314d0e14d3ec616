"""Lets a traced function update the Flax NNX objects that it is given, as batch norm does."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import jax

Run = Callable[[Callable[[], Any]], Any]


def call_with_state(run: Run, function: Any, args: Any, kwargs: Any) -> Any:
    """`run(lambda: function(*args, **kwargs))`, where `run` traces.

    NNX forbids updating an object from within a later trace, so the function gets copies, whose
    variables are written back.
    """
    nnx = sys.modules.get("flax.nnx")  # whoever holds such an object has imported it
    if nnx is None:
        return run(functools.partial(function, *args, **kwargs))

    def is_node(value: Any) -> bool:
        return isinstance(value, (nnx.Pytree, nnx.Variable))

    if inspect.ismethod(function) and is_node(function.__self__):
        function, args = function.__func__, (function.__self__, *args)
    leaves, structure = jax.tree.flatten((function, args, kwargs), is_leaf=is_node)
    nodes = {i: leaf for i, leaf in enumerate(leaves) if is_node(leaf)}
    if not nodes:
        return run(functools.partial(function, *args, **kwargs))

    def on_copies() -> Any:
        copies = nnx.clone(nodes)
        before = {path: jax.tree.leaves(v) for path, v in nnx.to_flat_state(nnx.state(copies))}
        own, own_args, own_kwargs = jax.tree.unflatten(
            structure, [copies.get(i, leaf) for i, leaf in enumerate(leaves)]
        )
        result = own(*own_args, **own_kwargs)
        changed = [
            (path, variable)
            for path, variable in nnx.to_flat_state(nnx.state(copies))
            if list(map(id, before.get(path, ()))) != list(map(id, jax.tree.leaves(variable)))
        ]
        return result, nnx.from_flat_state(changed)

    result, changes = run(on_copies)
    nnx.update(nodes, changes)
    return result
