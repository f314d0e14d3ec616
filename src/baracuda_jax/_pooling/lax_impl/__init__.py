"""The pooling primitives in `jax.lax` operations, for platforms without native kernels."""
