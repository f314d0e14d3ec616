from collections.abc import Sequence

FFI_VERSION: tuple[int, int]

def handlers() -> dict[str, dict[str, object]]: ...
def cpu_instruction_set() -> str: ...
def cuda_driver_version() -> int: ...
def load_nvrtc(path: str) -> tuple[int, int]: ...
def compile_cuda(source: str, architecture: int) -> bytes: ...
def pool_cuda_source(
    *,
    average: bool,
    backward: bool,
    dtype: str,
    shape: Sequence[int],
    offsets: bool,
    window: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    pad_low: Sequence[int],
    pad_high: Sequence[int],
    ceil_mode: bool,
    channels_last: bool,
    count_include_pad: bool = False,
    divisor: float = 0.0,
) -> str: ...
