from collections.abc import Sequence

FFI_VERSION: tuple[int, int]
BYTES_PER_SCRATCH_WORD: int

def handlers() -> dict[str, dict[str, object]]: ...
def cpu_instruction_set() -> str: ...
def cpu_has_instruction_set(name: str) -> bool: ...
def plan_cpu(
    target: str,
    operands: Sequence[tuple[str, Sequence[int]]],
    results: Sequence[tuple[str, Sequence[int]]],
    attributes: dict[str, object],
    threads: int,
) -> dict[str, int | str]: ...
def cuda_driver_version() -> int: ...
def load_nvrtc(path: str) -> tuple[int, int]: ...
def compile_cuda(source: str, architecture: int) -> bytes: ...
def plan_cuda(
    target: str,
    operands: Sequence[tuple[str, Sequence[int]]],
    results: Sequence[tuple[str, Sequence[int]]],
    attributes: dict[str, object],
    shared_limit: int,
    operand_addresses: Sequence[int] = (),
    result_addresses: Sequence[int] = (),
) -> list[tuple[str, int, int, int, bytes]]: ...
def cuda_scratch(
    target: str,
    operands: Sequence[tuple[str, Sequence[int]]],
    results: Sequence[tuple[str, Sequence[int]]],
    attributes: dict[str, object],
) -> list[int]: ...
