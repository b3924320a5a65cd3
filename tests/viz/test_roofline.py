"""Where the roofline puts its points and labels, and what it refuses."""

import io
import math

import numpy as np
import pytest
import torch
from matplotlib.lines import Line2D
from matplotlib.text import Text
from PIL import Image

from minikv.viz.charts.lines import COLOURS
from minikv.viz.drawing.style import INK
from tests.viz.scenes import KERNELS, RIVALS, roofline

pytestmark = pytest.mark.filterwarnings("error")


def line(figure, colour):
    """The first line of a colour, in the image's pixels."""
    found = next(each for each in figure.findobj(Line2D) if each.get_color() == colour)
    return found.get_transform().transform(found.get_xydata())


def test_the_limits_and_each_series_are_named(drawn):
    series = {
        "ours": [(1e9, 4e9, 500), (1e8, 2e11, 1000)],
        "theirs": torch.tensor([[1e9, 2e9, 250]]),
    }
    alt = roofline(series, 4e12, 8e14).alt
    assert "at 4 TB/s until 200 flops per byte, and is then flat at 800 TFLOP/s" in alt
    assert "ours has 2 points, at 4 to 2,000 flops per byte and 25 to 50% of the roof" in alt
    assert "theirs has 1 point, at 2 flops per byte and 100% of the roof" in alt
    words = {text.get_text() for text in drawn[0].findobj(Text)}
    assert {"memory: 4 TB/s", "arithmetic: 800 TFLOP/s", "ours", "theirs"} <= words


def test_a_kernel_at_its_limit_lies_on_the_roof_and_at_its_ticks(drawn):
    roofline({"a": [(1e9, 1e10, 1000), (1e9, 1e11, 1000), (1e9, 5e11, 5000)]}, 1e12, 1e14)
    roof, points = line(drawn[0], INK), line(drawn[0], COLOURS[0])
    assert points[1] == pytest.approx(roof[1])
    assert points[:, 1] == pytest.approx(np.interp(points[:, 0], *roof.T))
    tens = [text for text in drawn[0].findobj(Text) if text.get_text() == "10"]
    up, across = (text.get_window_extent() for text in tens)
    assert across.x0 < points[0, 0] < across.x1 and up.y0 < points[0, 1] < up.y1


def test_series_that_coincide_all_show():
    def pixels(series, colour):
        image = np.array(Image.open(io.BytesIO(roofline(series).png)).convert("RGB"))
        return (image == list(bytes.fromhex(colour[1:]))).all(2).sum()

    point = KERNELS[-1:]
    for index, colour in enumerate(COLOURS[:4]):
        last = pixels(dict.fromkeys("abcd"[: index + 1], point), colour)
        assert pixels(dict.fromkeys("abcd", point), colour) > 0.75 * last > 0


@pytest.mark.parametrize("share", [1.03, 1.3, 1.6])
def test_labels_make_way_for_points_above_the_roof(drawn, share):
    flops = [1e9 * x for x in (1, 4, 6, 9, 1000, 1400)]
    roofline({"a": [(1e9, f, 1e6 * max(1e9 / 4.2e12, f / 8e14) / share) for f in flops]})
    labels = [text for text in drawn[0].findobj(Text) if ": " in text.get_text()]
    boxes = [label.get_window_extent().padded(10) for label in labels]
    assert [box.count_contains(line(drawn[0], COLOURS[0])) for box in boxes] == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((RIVALS, 0), "bandwidth must be above zero, not 0"),
        ((RIVALS, 1e12, math.inf), "rate must be a finite number"),
        ((KERNELS,), "series must be a dict"),
        (({},), "1 to 4 entries"),
        ((dict.fromkeys("abcde", KERNELS),), "1 to 4 entries"),
        (({"a": []},), "'a' must be a list of at least one"),
        (({"a": None},), "'a' must be a list of at least one"),
        (({"a": (1, 2, 3)},), "Point 0 of 'a' must be a 1-D array"),
        (({"a": [(1, 2, 3), (1, 2)]},), r"Point 1 of 'a' must be \(bytes, flops, microseconds\)"),
        (({"a": [(1, 0, 3)]},), "flops of point 0 of 'a' must be above zero"),
        (({"a": [(1, 2, math.nan)]},), "microseconds of point 0 of 'a' must be a finite"),
    ],
)
def test_bad_input_gets_one_sentence(arguments, message):
    with pytest.raises(ValueError, match=message):
        roofline(*arguments)
