"""Pooling layers of real models. On a GPU each input is several times the L2 cache."""

from typing import NamedTuple


class Pool(NamedTuple):
    name: str
    op: str  # "max", or "avg" with padding not counted
    batch: int
    channels: int
    spatial: tuple[int, ...]
    window: tuple[int, ...]
    stride: int = 1
    padding: int = 0

    def shape(self, channels_last: bool) -> tuple[int, ...]:
        if channels_last:
            return (self.batch, *self.spatial, self.channels)
        return (self.batch, self.channels, *self.spatial)

    def for_cpu(self) -> "Pool":
        return self._replace(batch=max(1, self.batch // 8))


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
]
