"""Colours that tell objects apart."""

import colorsys

_GOLDEN = 0.618034


def color_of(id_: int) -> tuple[int, int, int]:
    """Neighbouring ids differ in lightness as well as in hue."""
    rgb = colorsys.hls_to_rgb(id_ * _GOLDEN % 1, (0.52, 0.63, 0.75)[id_ % 3], 0.75)
    red, green, blue = (round(255 * value) for value in rgb)
    return red, green, blue
