"""The memory and the streams of the pipeline."""

from ..cache import Buffer, Pool
from ..cache.specs import CacheSpec
from ..streams import Streams
from .memory import HostBlock, StagingBuffer


class Ring:
    """`size` staging buffers on the device and `num_blocks` host blocks, in every layer.

    `buffers[layer][index]` and `blocks[layer][page]` are views of the two pools. A buffer's index
    names its transfer stream in all layers, so the next layer's loads queue up behind this one's.
    `kv` describes both the keys and the values. Given cache specs, their layers follow each other.
    """

    def __init__(
        self,
        streams: Streams,
        size: int,
        num_blocks: int,
        block_size: int,
        kv: Buffer | list[CacheSpec],
    ) -> None:
        check_ring_size(size)
        self.streams, self.size, self.block_size = streams, size, block_size
        on_gpu = streams.device.type == "cuda"
        groups = [{"k": kv, "v": kv}] if isinstance(kv, Buffer) else [spec.buffers for spec in kv]
        kinds = {name: buffer for group in groups for name, buffer in group.items()}
        layers = [(group, i) for group in groups for i in range(next(iter(group.values())).layers)]
        self.host = Pool(num_blocks, block_size, kinds, pinned=on_gpu)
        self.staging = Pool(size, block_size, kinds, streams.device)
        self.compute = streams.stream("compute")
        self.transfers = [streams.stream(f"transfer {index}") for index in range(size)]
        self.offload = streams.stream("offload")

        def place(pool: Pool, name: str, layer: int, page: int) -> tuple[str, tuple]:
            name = f"{name} {page}" if len(layers) == 1 else f"layer {layer}, {name} {page}"
            names, index = layers[layer]
            tensors = tuple(pool[each][index, page] for each in names)
            streams.label(name, *tensors)
            return name, tensors

        self.buffers = [
            [
                StagingBuffer(*place(self.staging, "buffer", layer, index), stream)
                for index, stream in enumerate(self.transfers)
            ]
            for layer in range(len(layers))
        ]
        self.blocks = [
            [HostBlock(*place(self.host, "block", layer, page)) for page in range(num_blocks)]
            for layer in range(len(layers))
        ]


def check_ring_size(size: int) -> None:
    if not isinstance(size, int) or size < 2:
        raise ValueError(
            f"A ring needs at least 2 buffers, one for new tokens and one to load into, not {size}."
        )
