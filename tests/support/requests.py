import numpy as np


def as_request(operands, results, attributes):
    """The buffers and attributes of an FFI call, as `plan_cpu` and `plan_cuda` take them."""
    types = [[(a.dtype.name, a.shape) for a in side] for side in (operands, results)]
    return *types, {name: np.asarray(value).tolist() for name, value in attributes.items()}
