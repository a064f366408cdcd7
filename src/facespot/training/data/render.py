"""Renders augmented samples from the image store, with the same PyTorch functions on every device.

A sample is a 4 x 4 grid of square blocks, each of which lies in one sub-image. On a GPU, every effect is computed for
every block, so that shapes are static and `torch.compile` fuses the whole renderer. On a CPU, an effect is computed
only for the blocks that have it, a few samples at a time, so that the intermediate tensors stay in the cache.

Tensors of pixel values and coordinates are (channels, blocks, rows, columns).
"""

from collections.abc import Callable, Mapping
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from facespot.arrays import FloatArray
from facespot.training.compilation import compile_function

GRID_SIZE = 4
BLUR_TAP_COUNT = 5
NOISE_LENGTH = 1 << 18
_PIXELS_PER_THREAD = 1 << 17

# The number of values of each parameter of a block. "source" means the pixels of the selected pyramid level.
_PARAMETER_WIDTHS = {
    "corner": 2,  # in the sample
    "source_size": 2,
    "source_origin": 2,  # the source point of the sample's top left corner
    "source_x_step": 2,  # the source offset per column
    "source_y_step": 2,  # the source offset per row
    "occluder_center": 2,
    "occluder_radii": 2,
    "occluder_is_rectangle": 1,
    "occluder_shift": 2,  # in the source; 0 disables the occluder
    "blur_step": 2,  # the source offset between taps; 0 disables blur
    "shadow_center": 2,
    "shadow_radii": 2,
    "shadow_gain": 1,  # 0 disables the shadow
    "glare": 1,
    "color_matrix": 9,
    "color_offset": 3,
    "stripe_frequencies": 4,  # two vectors, in cycles per pixel
    "stripe_duty_cycle": 1,
    "stripe_wobble": 1,
    "stripe_opacity": 1,
    "stripe_color": 3,
    "gamma": 1,
    "noise_std": 1,
    "noise_offset": 1,
    "dither_steps": 1,  # 0 disables dithering
    "fill": 1,  # the gray level outside the source image
}
_PARAMETER_STOPS = dict(zip(_PARAMETER_WIDTHS, accumulate(_PARAMETER_WIDTHS.values()), strict=True))


def pack_parameters(parameters: Mapping[str, FloatArray]) -> FloatArray:
    """Join the `parameters` of B blocks, each with B rows, into one float32 array (values, B)."""
    rows = [parameters[name].reshape(-1, width).T for name, width in _PARAMETER_WIDTHS.items()]
    return np.ascontiguousarray(np.concatenate(rows), np.float32)


class Renderer:
    """Renders samples of `crop_size` pixels from the buffer `pixels` of an `ImageStore`."""

    def __init__(self, pixels: Tensor, crop_size: int) -> None:
        self._pixels = pixels
        self._block_size = crop_size // GRID_SIZE
        # Rows: Gaussian-like noise of unit variance for R, G and B, mostly shared; then a dither threshold.
        uniform = torch.rand(5, NOISE_LENGTH, generator=torch.Generator().manual_seed(0)) - 0.5
        triangular = uniform[3:].sum(0, keepdim=True)
        self._noise = torch.cat([2.33 * triangular + 1.06 * uniform[:3], 0.5 + triangular / 2]).to(pixels.device)
        self._render_dense = compile_function(render_samples, pixels.device)

    def render(self, addresses: Tensor, parameters: Tensor) -> Tensor:
        """Render N samples of 16 blocks each, in row-major order.

        Args:
            addresses: (16 N,), the index in `pixels` at which each block's pyramid level starts.
            parameters: (values, 16 N), from `pack_parameters`.

        Returns:
            uint8 images (N, crop_size, crop_size, 3).
        """
        if self._pixels.device.type != "cpu":
            return self._render_dense(self._pixels, self._noise, addresses, parameters, self._block_size, True)
        sample_count = torch.get_num_threads() * _PIXELS_PER_THREAD // (GRID_SIZE * self._block_size) ** 2
        block_count = GRID_SIZE**2 * max(1, sample_count)
        chunks = zip(torch.split(addresses, block_count), torch.split(parameters, block_count, 1), strict=True)
        return torch.cat(
            [render_samples(self._pixels, self._noise, *chunk, self._block_size, False) for chunk in chunks]
        )


class _Blocks:
    """The inputs of B blocks of `size` x `size` pixels."""

    def __init__(self, pixels: Tensor, noise: Tensor, addresses: Tensor, parameters: Tensor, size: int) -> None:
        self.pixels = pixels
        self.noise = noise
        self.addresses = addresses
        self.parameters = parameters
        self.size = size
        centers = torch.arange(size, device=parameters.device) + 0.5
        corner = self.get("corner")
        self.x = corner[:1] + centers  # (1, B, 1, size)
        self.y = corner[1:] + centers[:, None]  # (1, B, size, 1)

    def get(self, name: str) -> Tensor:
        """Return the parameter `name` as (values, B, 1, 1)."""
        stop = _PARAMETER_STOPS[name]
        return self.parameters[stop - _PARAMETER_WIDTHS[name] : stop, :, None, None]

    def select(self, index: Tensor) -> "_Blocks":
        return _Blocks(self.pixels, self.noise, self.addresses[index], self.parameters[:, index], self.size)

    def map_to_source(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the source coordinates of the sample coordinates `x` and `y`."""
        return self.get("source_x_step") * x + (self.get("source_y_step") * y + self.get("source_origin"))

    def get_squared_offsets(self, shape_name: str) -> tuple[Tensor, Tensor]:
        """Return the squared x and y offsets from the center of the occluder or shadow, in multiples of its radii."""
        center = self.get(f"{shape_name}_center")
        radii = self.get(f"{shape_name}_radii")
        return ((self.x - center[:1]) / radii[:1]).square(), ((self.y - center[1:]) / radii[1:]).square()

    def get_noise(self, start: int, stop: int) -> Tensor:
        """Return the rows from `start` to `stop` of the noise table, at a different position for each pixel."""
        index = (self.get("noise_offset").long() + self.y.long() * (GRID_SIZE * self.size)) + self.x.long()
        index = (index & (NOISE_LENGTH - 1)).view(1, -1).expand(stop - start, -1)
        return self.noise[start:stop].gather(1, index).view(stop - start, -1, self.size, self.size)


_Effect = Callable[[Tensor, _Blocks], Tensor]


def render_samples(
    pixels: Tensor, noise: Tensor, addresses: Tensor, parameters: Tensor, block_size: int, is_dense: bool
) -> Tensor:
    """Implement `Renderer.render`. `is_dense` selects static shapes over the minimum work; the result is the same."""
    blocks = _Blocks(pixels, noise, addresses, parameters, block_size)

    def apply_effect(effect: _Effect, is_enabled: Tensor, values: Tensor, source: Tensor | None = None) -> Tensor:
        """Replace `values` by the effect's result on `source`, by default `values`, where `is_enabled` (B,)."""
        source = values if source is None else source
        if is_dense:
            return torch.where(is_enabled[:, None, None], effect(source, blocks), values)
        index = is_enabled.nonzero()[:, 0]
        if len(index):
            values.index_copy_(1, index, effect(source.index_select(1, index), blocks.select(index)))
        return values

    def is_enabled(name: str, neutral_value: float = 0) -> Tensor:
        return (blocks.get(name) != neutral_value).any(0).flatten()

    points = apply_effect(_shift_occluder, is_enabled("occluder_shift"), blocks.map_to_source(blocks.x, blocks.y))
    values = apply_effect(_sample_blurred, is_enabled("blur_step"), _sample_bilinear(points, blocks), points)
    values = apply_effect(_cast_shadow, is_enabled("shadow_gain"), values)
    values = _transform_colors(values, blocks)
    values = apply_effect(_draw_stripes, is_enabled("stripe_opacity"), values)
    values = apply_effect(_apply_gamma, is_enabled("gamma", 1), values)
    values = apply_effect(_add_noise, is_enabled("noise_std"), values)
    values = apply_effect(_dither_values, is_enabled("dither_steps"), values)
    corners = blocks.map_to_source(blocks.x[..., :: block_size - 1], blocks.y[..., :: block_size - 1, :])
    values = apply_effect(_fill_outside, _is_outside(corners, blocks)[0].flatten(1).any(1), values)
    grid = values.add_(0.5).int().byte().view(3, -1, GRID_SIZE, GRID_SIZE, block_size, block_size).transpose(3, 4)
    return torch.stack(grid.unbind(), -1).reshape(-1, GRID_SIZE * block_size, GRID_SIZE * block_size, 3)


def _sample_bilinear(points: Tensor, blocks: _Blocks) -> Tensor:
    """Interpolate the source at `points`, with edge replication."""
    size = blocks.get("source_size").ceil()
    position = (points - 0.5).clamp_(min=0).minimum(size - 1)
    column, row = position.int()
    x_weight, y_weight = position.frac().flatten(1)
    row_bytes = 3 * size[0].int()
    top = blocks.addresses[:, None, None] + (row * row_bytes).add_(column, alpha=3)
    pairs = blocks.pixels.unfold(0, 6, 1).T  # column i has the RGB of the pixel at byte i and of its right neighbor
    upper, lower = (pairs.gather(1, index.view(1, -1).expand(6, -1)).float() for index in (top, top + row_bytes))
    columns = upper.lerp_(lower, y_weight)
    return columns[:3].lerp(columns[3:], x_weight).view(3, *top.shape)


def _sample_blurred(points: Tensor, blocks: _Blocks) -> Tensor:
    step = blocks.get("blur_step")
    total = _sample_bilinear(points - BLUR_TAP_COUNT // 2 * step, blocks)
    for tap in range(1, BLUR_TAP_COUNT):
        total = total + _sample_bilinear(points + (tap - BLUR_TAP_COUNT // 2) * step, blocks)
    return total / BLUR_TAP_COUNT


def _shift_occluder(points: Tensor, blocks: _Blocks) -> Tensor:
    x, y = blocks.get_squared_offsets("occluder")
    distance = torch.lerp(x + y, x.maximum(y), blocks.get("occluder_is_rectangle"))
    return points + (distance < 1) * blocks.get("occluder_shift")


def _cast_shadow(values: Tensor, blocks: _Blocks) -> Tensor:
    x, y = blocks.get_squared_offsets("shadow")
    outside = (2 * (x + y).sqrt() - 1.5).clamp(0, 1)
    gain = (1 - outside) * blocks.get("shadow_gain") + 1.4 * outside
    glare = outside * blocks.get("glare")
    return values * (gain * (1 - glare)) + 245 * glare


def _transform_colors(values: Tensor, blocks: _Blocks) -> Tensor:
    red, green, blue = blocks.get("color_matrix").chunk(3)
    result = (values[0] * red).add_(blocks.get("color_offset"))
    return result.addcmul_(values[1], green).addcmul_(values[2], blue).clamp_(0, 255)


def _draw_stripes(values: Tensor, blocks: _Blocks) -> Tensor:
    coverages = []
    for x_frequency, y_frequency in blocks.get("stripe_frequencies").chunk(2):
        along = x_frequency * blocks.y - y_frequency * blocks.x
        phase = x_frequency * blocks.x + y_frequency * blocks.y + blocks.get("stripe_wobble") * (1.5 * along).sin()
        margin = blocks.get("stripe_duty_cycle") / 2 - (phase - phase.floor() - 0.5).abs()
        coverages.append(margin * (x_frequency.square() + y_frequency.square()).rsqrt() + 0.5)  # antialiased over 1 px
    opacity = torch.maximum(*coverages).clamp(0, 1) * blocks.get("stripe_opacity")
    return values + (blocks.get("stripe_color") - values) * opacity


def _apply_gamma(values: Tensor, blocks: _Blocks) -> Tensor:
    # Five times faster than `pow` on a CPU. The lower bound avoids the slow path of log(0).
    return (values / 255).clamp_(min=1e-6).log_().mul_(blocks.get("gamma")).exp_().mul_(255)


def _add_noise(values: Tensor, blocks: _Blocks) -> Tensor:
    return blocks.get_noise(0, 3).mul_(blocks.get("noise_std")).add_(values).clamp_(0, 255)


def _dither_values(values: Tensor, blocks: _Blocks) -> Tensor:
    step = 255 / blocks.get("dither_steps").clamp(min=1)
    return ((values / step + blocks.get_noise(3, 4)).floor() * step).clamp(max=255)


def _is_outside(points: Tensor, blocks: _Blocks) -> Tensor:
    margins = points.minimum(blocks.get("source_size") - points)
    return margins[:1].minimum(margins[1:]) < 0


def _fill_outside(values: Tensor, blocks: _Blocks) -> Tensor:
    is_outside = _is_outside(blocks.map_to_source(blocks.x, blocks.y), blocks)
    return values + (blocks.get("fill") - values) * is_outside.float()
