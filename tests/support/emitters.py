import os

import jax


def use_faster_emitters():
    """JAX 0.10's older CPU emitters compile twice as fast. Later versions have no such flag."""
    if jax.__version_info__ < (0, 11):
        flags = os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_use_fusion_emitters=false"
