"""What the loop needs of the pytrees that it carries from round to round."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from glbjax._backend.batching import conformed
from glbjax.errors import InputError


def strong_types(tree: Any) -> Any:
    """Arrays with no weak types, so that a carry has the same type on the way in and out."""

    def one(leaf: Any) -> Array:
        leaf = jnp.asarray(leaf)
        return lax.convert_element_type(leaf, leaf.dtype) if jax.typeof(leaf).weak_type else leaf

    return jax.tree.map(one, tree)


def zeros(shapes: Any, *leading: int) -> Any:
    """Zeros in the shapes that `jax.eval_shape` gave, behind any `leading` axes."""
    return jax.tree.map(lambda leaf: jnp.zeros((*leading, *leaf.shape), leaf.dtype), shapes)


def kept_alike(method: str, before: Any, after: Any, name: str = "state") -> Any:
    """What a method gave, in the widths that it was given. Another structure, shape or kind of number is refused."""
    if jax.tree.structure(before) == jax.tree.structure(after):  # type: ignore[operator]
        after = jax.tree.map(conformed, after, before)

    def outline(tree: Any) -> dict[str, str]:
        leaves = jax.tree_util.tree_leaves_with_path(tree)
        return {name + jax.tree_util.keystr(path): f"{leaf.dtype}{list(leaf.shape)}" for path, leaf in leaves}

    old = outline(before)
    new = outline(after)
    for part in old | new:
        if old.get(part) != new.get(part):
            raise InputError(
                f"{method} changed {part} from {old.get(part, 'absent')} to {new.get(part, 'absent')}; "
                f"a {name} must keep the structure, shapes and dtypes that init gave it"
            )
    return after
