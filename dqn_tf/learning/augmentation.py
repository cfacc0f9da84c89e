"""Random-shift augmentation of image batches (Kostrikov et al. 2021)."""

from dataclasses import dataclass

from ..envs.preprocessing import is_channels_first
from ..envs.spec import EnvironmentSpec
from ..replay.transitions import Batch
from ..runtime.backend import tf


@dataclass(frozen=True)
class RandomShift:
    """An `augment_fn` for `Learner` that shifts each image independently. Its edges repeat.

    Attributes:
        spec: The environment's spec. In a structured observation, only image parts are shifted.
        max_pixels: The largest offset on each axis.
        seed: With the update's number, it determines the offsets.
    """

    spec: EnvironmentSpec
    max_pixels: int = 4
    seed: int = 0

    def __call__(self, batch: Batch, update_number: tf.Tensor) -> Batch:
        seed = tf.stack([tf.constant(self.seed, tf.int64), update_number])
        shape, limit = (2, tf.shape(batch.action)[0], 2), self.max_pixels
        offsets = tf.random.stateless_uniform(shape, seed, -limit, limit + 1, tf.int32)
        return batch._replace(
            observation=self._shift_observations(batch.observation, offsets[0]),
            next_observation=self._shift_observations(batch.next_observation, offsets[1]),
        )

    def _shift_observations(self, observations: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
        if not (parts := self.spec.parts):
            return shift_images(observations, offsets)
        sizes = [part.size for part in parts]
        columns = tf.split(observations, [*sizes, observations.shape[1] - sum(sizes)], axis=1)
        for index, part in enumerate(parts):
            if part.kind == "image":
                images = tf.reshape(columns[index], (-1, *part.shape))
                shifted = shift_images(images, offsets, 1 + is_channels_first(part.shape))
                columns[index] = tf.reshape(shifted, (-1, part.size))
        return tf.ensure_shape(tf.concat(columns, axis=1), observations.shape)


def shift_images(images: tf.Tensor, offsets: tf.Tensor, height_axis: int = 1) -> tf.Tensor:
    """Crops a batch of edge-padded images at `offsets` [batch_size, 2], keeping their size."""
    for index, axis in enumerate((height_axis, height_axis + 1)):
        size = images.shape[axis]
        indices = tf.clip_by_value(tf.range(size) + offsets[:, index, None], 0, size - 1)
        images = tf.gather(images, indices, axis=axis, batch_dims=1)
    return images
