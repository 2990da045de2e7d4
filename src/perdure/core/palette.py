"""The colour of an object, which is the same wherever it is drawn."""

import colorsys

_GOLDEN = 0.618034


def color_of(id_: int) -> tuple[int, int, int]:
    """Neighbouring ids differ in lightness as well as in hue."""
    rgb = colorsys.hls_to_rgb(id_ * _GOLDEN % 1, (0.42, 0.56, 0.7)[id_ % 3], 0.75)
    red, green, blue = (round(255 * value) for value in rgb)
    return red, green, blue
