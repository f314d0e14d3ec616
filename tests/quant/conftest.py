import jax
import pytest


@pytest.fixture
def optimised():
    """Turns LLVM's optimisations on in the quick suite too, because they may change a rounding."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
