"""LZ4 compression of frames.

A compressed frame is a sequence of independent LZ4 blocks, without the header and end mark of the
LZ4 frame format. Any number of them, concatenated between one header and one end mark, decompress
in a single call. Each call releases the GIL and then waits for the emulator to release it again.
"""

import math
from typing import Any

import lz4.frame
import numpy as np
from numpy.typing import NDArray

from ..envs.preprocessing import stack_frames
from ..envs.spec import EnvironmentSpec, Frame

_LZ4_OPTIONS = {"block_linked": False, "block_size": lz4.frame.BLOCKSIZE_MAX64KB}
_HEADER_BYTES = 7  # of a header that does not store the content size
_END_MARK = bytes(4)
_ALIGNMENT_BYTES = 64  # TensorFlow copies an unaligned array, and holds the GIL meanwhile.


def compress_frame(frame: Frame) -> bytes:
    """Returns the LZ4 blocks of `frame`."""
    data = lz4.frame.compress(np.ascontiguousarray(frame), store_size=False, **_LZ4_OPTIONS)
    return data[_HEADER_BYTES : -len(_END_MARK)]


def decompress_observations(frames: NDArray[np.object_], spec: EnvironmentSpec) -> NDArray[Any]:
    """Converts compressed frames [..., stacked_frames] to an array [..., *observation_shape]."""
    frames_by_age = np.moveaxis(frames, -1, 0)
    shape, dtype = (*frames_by_age.shape, *spec.frame_shape), np.dtype(spec.observation_dtype)
    header = lz4.frame.LZ4FrameCompressor(**_LZ4_OPTIONS).begin(math.prod(shape) * dtype.itemsize)
    data = lz4.frame.decompress(b"".join([header, *frames_by_age.ravel().tolist(), _END_MARK]))
    memory = np.empty(len(data) + _ALIGNMENT_BYTES, np.uint8)
    aligned = memory[-memory.ctypes.data % _ALIGNMENT_BYTES :][: len(data)].view(dtype)
    output = aligned.reshape(*frames.shape[:-1], *spec.observation_shape)
    return stack_frames(list(np.frombuffer(data, dtype).reshape(shape)), output)
