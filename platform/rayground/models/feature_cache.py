"""A store of a frozen vision encoder's outputs for training, limited by their size."""

from collections.abc import MutableMapping

from cachetools import Cache
from torch import Tensor


def create_feature_cache(gigabytes: float) -> MutableMapping[str, list[Tensor]]:
    return _FillOnceCache(gigabytes * 1e9, lambda tensors: sum(tensor.nbytes for tensor in tensors))


class _FillOnceCache(Cache[str, list[Tensor]]):
    """It never evicts. Training visits images in epochs, so the most recent one is the last to be needed again."""

    def __setitem__(self, key: str, tensors: list[Tensor]) -> None:
        if self.currsize + self.getsizeof(tensors) <= self.maxsize:
            super().__setitem__(key, tensors)
