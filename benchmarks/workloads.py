"""The suites of workloads. On a GPU each input is several times the L2 cache."""

from typing import NamedTuple


class Pool(NamedTuple):
    name: str
    op: str  # "max", "avg" with padding not counted, "lp" with p = 2, or "adaptive_" and either
    batch: int
    channels: int
    spatial: tuple[int, ...]
    window: tuple[int, ...]  # the output size, for adaptive ops
    stride: int | tuple[int, ...] = 1
    padding: int | tuple[int, ...] = 0
    dilation: int = 1
    ceil_mode: bool = False
    return_indices: bool = False
    dtypes: tuple[str, ...] = ("float32", "bfloat16")

    @property
    def is_adaptive(self) -> bool:
        return self.op.startswith("adaptive")

    def each_axis(self, value: int | tuple[int, ...]) -> tuple[int, ...]:
        return value if isinstance(value, tuple) else (value,) * len(self.window)

    def shape(self, channels_last: bool) -> tuple[int, ...]:
        if channels_last:
            return (self.batch, *self.spatial, self.channels)
        return (self.batch, self.channels, *self.spatial)

    def for_cpu(self) -> "Pool":
        return self._replace(batch=max(1, self.batch // 8))


# Layers of real models.
POOLS = [
    Pool("resnet_stem", "max", 256, 64, (112, 112), (3, 3), 2, 1),
    Pool("vgg", "max", 64, 64, (224, 224), (2, 2), 2),
    Pool("densenet", "avg", 256, 128, (56, 56), (2, 2), 2),
    Pool("video", "max", 8, 64, (32, 112, 112), (3, 3, 3), 2, 1),
    Pool("inception", "avg", 256, 288, (35, 35), (3, 3), 1, 1),
    Pool("yolo_sppf", "max", 128, 512, (40, 40), (5, 5), 1, 2),
    Pool("yolo_spp", "max", 128, 512, (40, 40), (13, 13), 1, 6),
    Pool("rolling_max", "max", 64, 16, (65536,), (255,), 1, 127),
    Pool("box_filter", "avg", 32, 3, (1024, 1024), (31, 31), 1, 15),
    Pool("l2_pool", "lp", 256, 128, (56, 56), (3, 3), 2),
    Pool("pspnet", "adaptive_avg", 16, 2048, (65, 65), (6, 6)),
    Pool("roi_grid", "adaptive_max", 256, 256, (38, 50), (7, 7)),
    Pool("global_head", "adaptive_avg", 1024, 2048, (7, 7), (1, 1)),
    Pool("squeeze_excite", "adaptive_avg", 128, 96, (112, 112), (1, 1)),
    Pool("global_image", "adaptive_max", 2, 3, (4096, 4096), (1, 1)),
]

# Stride-1 windows of every size, on two shapes.
WINDOWS = [
    Pool(
        f"{op}_{len(spatial)}d_{k}", op, batch, channels, spatial, (k,) * len(spatial), 1, k // 2
    )._replace(dtypes=("bfloat16",))
    for batch, channels, spatial, windows in [
        (64, 16, (65536,), (3, 7, 15, 63, 255, 1023)),
        (32, 32, (256, 256), (3, 7, 15, 31, 63)),
    ]
    for op in ("max", "avg")
    for k in windows
]

_HALF = {"dtypes": ("float16",)}
# Shapes and options beside the common ones.
EDGES = [
    Pool("odd_max_3s2", "max", 256, 64, (111, 111), (3, 3), 2, 1),
    Pool("odd_max_2s2", "max", 64, 64, (223, 223), (2, 2), 2),
    Pool("odd_avg_2s2", "avg", 256, 256, (55, 55), (2, 2), 2),
    Pool("odd_max_3s1", "max", 256, 128, (57, 57), (3, 3), 1, 1),
    Pool("1_channel", "max", 1024, 1, (448, 448), (3, 3), 2, 1),
    Pool("3_channels_max", "max", 1024, 3, (224, 224), (3, 3), 2, 1),
    Pool("3_channels_avg", "avg", 1024, 3, (224, 224), (2, 2), 2),
    Pool("3_channels_odd", "avg", 512, 3, (299, 299), (3, 3), 2),
    Pool("100_channels_max", "max", 128, 100, (112, 112), (3, 3), 2, 1),
    Pool("100_channels_avg", "avg", 256, 100, (56, 56), (3, 3), 1, 1),
    Pool("max_1x7", "max", 128, 64, (112, 112), (1, 7), 1, (0, 3)),
    Pool("max_7x1", "max", 128, 64, (112, 112), (7, 1), 1, (3, 0)),
    Pool("avg_3x9", "avg", 128, 64, (112, 112), (3, 9), 1, (1, 4)),
    Pool("max_2x4", "max", 256, 64, (112, 112), (2, 4), (2, 4)),
    Pool("dilated_max_3s1", "max", 128, 64, (112, 112), (3, 3), 1, 2, dilation=2),
    Pool("dilated_max_3s2", "max", 256, 64, (112, 112), (3, 3), 2, 2, dilation=2),
    Pool("dilated_avg_5s1", "avg", 128, 64, (112, 112), (5, 5), 1, 6, dilation=3),
    Pool("ceil_max", "max", 256, 64, (112, 112), (3, 3), 2, ceil_mode=True),
    Pool("ceil_avg", "avg", 256, 256, (57, 57), (2, 2), 2, ceil_mode=True),
    Pool("indices_2s2", "max", 64, 64, (224, 224), (2, 2), 2, return_indices=True),
    Pool("indices_3s1", "max", 128, 64, (112, 112), (3, 3), 1, 1, return_indices=True),
    Pool("f16_max_3s2", "max", 256, 64, (112, 112), (3, 3), 2, 1, **_HALF),
    Pool("f16_max_13s1", "max", 128, 512, (40, 40), (13, 13), 1, 6, **_HALF),
    Pool("f16_avg_3s1", "avg", 256, 288, (35, 35), (3, 3), 1, 1, **_HALF),
    Pool("7x7_max_3s1", "max", 1024, 2048, (7, 7), (3, 3), 1, 1),
    Pool("7x7_max_3s2", "max", 1024, 2048, (7, 7), (3, 3), 2, 1),
    Pool("7x7_avg_2s2", "avg", 2048, 2048, (7, 7), (2, 2), 2),
    Pool("8192_max_3s2", "max", 1, 1, (8192, 8192), (3, 3), 2, 1),
    Pool("8192_avg_2s2", "avg", 1, 1, (8192, 8192), (2, 2), 2),
    Pool("8192_max_15s1", "max", 1, 1, (8192, 8192), (15, 15), 1, 7),
]


class Reduce(NamedTuple):
    name: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    ops: tuple[str, ...] = ("sum", "max", "norm2", "var", "logsumexp", "argmax")
    dtypes: tuple[str, ...] = ("float32", "bfloat16")

    def for_cpu(self) -> "Reduce":
        """The first extent that is long enough is divided by 8."""
        axis = next(axis for axis, size in enumerate(self.shape) if size >= 8)
        shape = (*self.shape[:axis], self.shape[axis] // 8, *self.shape[axis + 1 :])
        return self._replace(shape=shape)


REDUCTIONS = [
    Reduce("rows", (32768, 4096), (1,)),
    Reduce("short_rows", (4194304, 24), (1,)),
    Reduce("vocabulary", (2048, 50257), (1,)),
    Reduce("columns", (32768, 4096), (0,)),
    Reduce("batchnorm_nhwc", (256, 56, 56, 128), (0, 1, 2)),
    Reduce("batchnorm_nchw", (256, 128, 56, 56), (0, 2, 3)),
    Reduce("everything", (134217728,), (0,)),
]

_FEW = {"ops": ("sum", "var", "argmax")}
REDUCTION_EDGES = [
    Reduce("short_leading", (2, 256, 256, 256), (0,), **_FEW),
    Reduce("few_long_rows", (4, 33554433), (1,), **_FEW),
    Reduce("rows_of_3", (33554432, 3), (1,), **_FEW),
    Reduce("rows_of_49", (2097152, 49), (1,), **_FEW),
    Reduce("rows_of_768", (131072, 768), (1,), **_FEW),
    Reduce("rows_of_1001", (131072, 1001), (1,), **_FEW),
    Reduce("3_columns", (33554432, 3), (0,), **_FEW),
    Reduce("odd_columns", (2048, 50257), (0,), **_FEW),
    Reduce("middle_axis", (1024, 49, 2048), (1,), **_FEW),
    Reduce("batchnorm_7x7", (1024, 2048, 7, 7), (0, 2, 3), **_FEW),
    Reduce("batchnorm_27x27", (512, 256, 27, 27), (0, 2, 3), **_FEW),
    Reduce("groupnorm_nhwc", (64, 4096, 32, 16), (1, 3), **_FEW),
    Reduce("other_ops", (32768, 4096), (1,), ("prod", "moments", "count_nonzero")),
    # A producer that XLA fuses into its own sum: sum((a - b) ** 2).
    Reduce("producer", (32768, 4096), (1,), ("squared_error",)),
]


class Block(NamedTuple):
    """Reductions with their neighbours, channels last. Weights are always float32."""

    name: str
    shape: tuple[int, ...]
    forward: float  # the floor, in passes over an array of that shape
    training: float  # forward + backward, with the gradients of scales and biases
    dtypes: tuple[str, ...] = ("float32", "bfloat16")

    def with_batch(self, batch: int) -> "Block":
        return self._replace(shape=(batch, *self.shape[1:]))

    def for_cpu(self) -> "Block":
        return self.with_batch(max(1, self.shape[0] // 8))


BLOCKS = [
    Block("squared_distance", (65536, 2048), 2, 6),
    Block("masked_mean", (64, 2048, 1024), 1, 2),
    Block("layer_norm", (131072, 1024), 2, 5),
    Block("layer_norm_narrow", (128, 56, 56, 128), 2, 5),
    Block("add_rms_norm", (16384, 8192), 4, 8),
    Block("softmax", (65536, 2048), 2, 5),
    Block("softmax_long", (2048, 65536), 2, 5),
    Block("cross_entropy", (8192, 32000), 1, 3),
    Block("cross_entropy_long", (2048, 151936), 1, 3),
    Block("batch_norm_relu", (256, 28, 28, 512), 3, 8),
    Block("batch_norm_add_relu", (128, 56, 56, 256), 4, 10),
    Block("group_norm_silu", (32, 64, 64, 640), 3, 8),
    Block("bias_relu_max_pool", (128, 112, 112, 128), 1.25, 2.5),
    Block("batch_norm_relu_max_pool", (128, 112, 112, 64), 2.25, 5.75),
]
GROUPS = 32  # of a group norm
# The window, the stride and the padding of the blocks' max pools.
VGG_POOL, STEM_POOL = (2, 2, 0), (3, 2, 1)
EPSILON = 1e-5  # of every norm


def formula_of(name: str) -> str:
    """The blocks that differ only in their shapes share a formula."""
    return name.removesuffix("_narrow").removesuffix("_long")


PACKED = "packed matmul"  # of bytes, whose weights are packed before the timing


class Quant(NamedTuple):
    name: str
    op: str  # "rescale", or "apply" or "matmul" with a bias, a scale and a clamp
    shape: tuple[int, ...]  # (m, k, n) for a matmul
    axis: int | None = None  # from the end: the one with a scale for each index
    dtypes: tuple[str, ...] = ("int32",)

    @property
    def ops(self) -> tuple[str, ...]:
        return (self.op, PACKED) if self.op == "matmul" else (self.op,)

    def for_cpu(self) -> "Quant":
        if self.op == "matmul":
            return self
        return self._replace(shape=(self.shape[0] // 8, *self.shape[1:]))


_BYTES = ("int8", "uint8")
QUANT = [
    Quant("per_tensor", "rescale", (2**27,)),
    Quant("per_column", "rescale", (32768, 4096), -1),
    Quant("channels_first", "rescale", (256, 128, 64, 64), -3),
    Quant("planes_of_49", "rescale", (1336, 2048, 7, 7), -3),
    Quant("per_tensor", "apply", (32768, 4096)),
    Quant("per_column", "apply", (32768, 4096), -1),
    Quant("odd_columns", "apply", (2672, 50257), -1),
    Quant("3_columns", "apply", (44739240, 3), -1),
    Quant("4096x4096x4096", "matmul", (4096, 4096, 4096), None, _BYTES),
    Quant("1024x1024x1024", "matmul", (1024, 1024, 1024), None, (*_BYTES, "float32", "bfloat16")),
    Quant("3136x576x64", "matmul", (3136, 576, 64), None, (*_BYTES, "float32")),
    Quant("1x4096x4096", "matmul", (1, 4096, 4096), None, (*_BYTES, "float32", "bfloat16")),
    Quant("16x4096x4096", "matmul", (16, 4096, 4096), -1, _BYTES),
    Quant("512x768x3072", "matmul", (512, 768, 3072), -1, _BYTES),
    Quant("12544x27x32", "matmul", (12544, 27, 32), -1, _BYTES),
]


class Segments(NamedTuple):
    name: str
    rows: int
    width: int
    segments: int
    skew: int  # an id is floor(segments * uniform() ** skew)
    is_sorted: bool = False
    ops: tuple[str, ...] = ("sum", "max", "softmax")
    dtypes: tuple[str, ...] = ("float32", "bfloat16")

    def for_cpu(self) -> "Segments":
        return self._replace(rows=self.rows // 8)


_SHUFFLED = [
    Segments("molecules", 2_000_000, 64, 100_000, 1),
    Segments("social_graph", 1_000_000, 128, 50_000, 6),
    Segments("embedding_gradient", 131_072, 1024, 50_257, 4),
    Segments("group_by", 100_000_000, 1, 4096, 1),
]
SEGMENTS = [*_SHUFFLED, *(x._replace(name=f"{x.name}_sorted", is_sorted=True) for x in _SHUFFLED)]
SEGMENTS += [  # these show what skew costs
    x._replace(name=f"{x.name}_even", skew=1, ops=("sum",)) for x in SEGMENTS if x.skew == 6
]

_SCANS = "cumsum", "cummax", "cumlogsumexp"
SCANS = [
    Reduce("rows", (4096, 32768), (1,), _SCANS),
    Reduce("short_rows", (1048576, 100), (1,), _SCANS),
    Reduce("columns", (65536, 2048), (0,), _SCANS),
    Reduce("everything", (134217728,), (0,), _SCANS),
]

ROLLING = [  # each at every one of ROLLING_WINDOWS, with 1% NaN
    Reduce("series", (1024, 131072), (1,), ("mean", "max", "std")),
    Reduce("table", (262144, 512), (0,), ("mean", "max", "std")),
]
ROLLING_WINDOWS = [5, 60, 1440]

SUITES = {
    "layers": POOLS,
    "windows": WINDOWS,
    "edges": EDGES,
    "reductions": REDUCTIONS,
    "reduction-edges": REDUCTION_EDGES,
    "blocks": BLOCKS,
    "segments": SEGMENTS,
    "scans": SCANS,
    "quant": QUANT,
}
