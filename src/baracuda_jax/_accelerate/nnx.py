"""Lets a traced function change Flax NNX objects, as batch norm and `eval()` do."""

import sys
from collections.abc import Callable
from typing import Any

import jax

from baracuda_jax._accelerate.references import reachable, replace

Thunk = Callable[[], Any]


def _is_node(value: Any) -> bool:
    nnx = sys.modules["flax.nnx"]
    return issubclass(type(value), (nnx.Pytree, nnx.Variable))


def _may_change(node: Any) -> bool:
    """Whether the node belongs to the current trace. Flax checks that when it is given a prefix."""
    try:
        sys.modules["flax.nnx"].to_tree(node, prefix=0, split_fn=lambda *_: None)
    except (ValueError, sys.modules["flax.errors"].TraceContextError):
        return False
    return True


def _nodes_and_containers(roots: list[Any]) -> tuple[list[Any], list[Any]]:
    objects = reachable(roots, _is_node)
    nodes = [each for each in objects if _is_node(each) and _may_change(each)]
    return nodes, [each for each in objects if not _is_node(each)]


def _swap(containers: list[Any], old: list[Any], new: list[Any]) -> list[Any]:
    return replace(containers, dict(zip(map(id, old), new, strict=True))) if old else []


def carrying_state(run: Callable[[Thunk], Any], thunk: Thunk, root: Any) -> Any:
    """Returns `run(thunk)`, and keeps the changes that `thunk` makes to NNX objects.

    `run` traces `thunk`, which uses the objects that `root` refers to. NNX forbids changing an
    object from within a later trace. So copies replace the objects during the trace, and Flax then
    writes their changes back, as it does for its own transforms.
    """
    nnx = sys.modules.get("flax.nnx")  # whoever holds such an object has imported it
    if nnx is None:
        return run(thunk)
    nodes, containers = _nodes_and_containers([root])
    copies: list[Any] = []
    tag = object()

    def merged(pure: Any, is_inner: bool) -> Any:
        # Variables that are unflattened belong to the current trace.
        return nnx.from_tree(jax.tree.map(lambda x: x, pure), ctxtag=tag, is_inner=is_inner)

    def on_copies() -> Any:
        copies.extend(merged(pure, is_inner=True))
        _swap(containers, nodes, copies)
        # The call may change a layer and then detach it.
        parts = [part for _, part in nnx.iter_graph(copies) if _is_node(part)]
        result = [thunk()]
        found, _ = _nodes_and_containers([result, *containers])
        inner = [*copies, *parts, *found]
        return result, inner, nnx.to_tree(inner, ctxtag=tag)

    with nnx.update_context(tag):
        pure = nnx.to_tree(nodes, ctxtag=tag)
        try:
            result, inner, changed = run(on_copies)
        except BaseException:
            _swap(containers, copies, nodes[: len(copies)])
            raise
        outer = merged(changed, is_inner=False)
    if inner:
        _swap(
            [x for x in reachable([result, *containers], _is_node) if not _is_node(x)], inner, outer
        )
    return result[0]
