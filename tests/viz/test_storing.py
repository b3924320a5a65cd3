"""What the figures of formats, sparse attention and offloading say, and what they refuse."""

import math
from itertools import permutations

import pytest
import torch
from matplotlib.lines import Line2D
from matplotlib.text import Text
from PIL import Image

from minikv import viz
from minikv.cache import CachingTable
from minikv.viz.drawing.callouts import place
from minikv.viz.drawing.canvas import Box
from minikv.viz.drawing.style import BLUE, GREY, INK, solid
from tests.viz import scenes
from tests.viz.test_serving import fills, words

pytestmark = pytest.mark.filterwarnings("error")

PAGE, VIEWS = scenes.keys_then_scales(4, 16)
SCORES = torch.tensor([0.5, -1, 3, 0.25, 1, 0, -2, 0.75, 0, 2])


def lines(figure, colour):
    return [line for line in figure.findobj(Line2D) if line.get_color() == colour]


def test_bars_write_each_value_at_a_distance_in_proportion(drawn):
    alt = scenes.bars({"$a$": 81920, "b": torch.tensor(40960), "c": 0}).alt
    assert "$a$: 81,920; b: 40,960; c: 0." in alt
    at = {text.get_text(): text.get_position()[0] for text in reversed(drawn[0].findobj(Text))}
    assert "$a$" in at and at["81,920"] - at["40,960"] == pytest.approx(at["40,960"] - at["0"])


def test_points_are_all_named(drawn):
    alt = scenes.points(scenes.ERRORS, log_y=True).alt
    assert "e4m3, no scale at (64, 0.027); e4m3, scaled at (68, 0.025)" in alt
    assert {*scenes.ERRORS, "error (log scale)"} <= set(words(drawn[0]))


def test_only_crowded_points_are_joined_to_their_names():
    spots = [(100, 100), (103, 101), (100, 100), (400, 200)]
    callouts = place(spots, [80] * 4, Box(0, 0, 600, 300))
    assert [callout.leader[:1] for callout in callouts] == [*([s] for s in spots[:3]), []]
    assert all(math.dist(a.leader[1], b.leader[1]) > 10 for a, b in permutations(callouts[:3], 2))


def test_page_bytes_finds_keys_and_then_scales(drawn):
    alt = viz.draw_page_bytes(*scenes.keys_then_scales(64, 128), token=37).alt
    assert "Token 37 has keys in bytes 4,736–4,863; scales in bytes 8,340–8,343." in alt
    assert "keys: bytes 0–8,191. scales: bytes 8,192–8,447." in alt
    assert {f"{view} {token}" for view in VIEWS for token in range(64)} <= set(words(drawn[0]))
    assert solid(37 % 7).fill in fills(drawn[0]) and solid(0).fill not in fills(drawn[0])


def test_page_bytes_follows_strides(drawn):
    alt = viz.draw_page_bytes(*scenes.interleaved(4), token=1).alt
    assert "codes in bytes 656–1,167; scales in bytes 1,168–1,183; rotary in bytes 1,184–" in alt
    assert {"scales 3", "2,480–2,495"} <= set(words(drawn[0]))
    alt = viz.draw_page_bytes(PAGE, {"k": PAGE[8:72].view(2, 4, 8).transpose(0, 1)}, token=3).alt
    assert "k in bytes 32–39; k in bytes 64–71. In no view: 16 bytes." in alt


def test_selection_counts_tokens_and_pages(drawn):
    picked = torch.tensor([9, 2, -1], dtype=torch.int32)
    alt = viz.draw_selection(SCORES.bfloat16(), picked, page_size=4, needle=4).alt
    assert "The cut-off is 2." in alt and "Pages with a selected token: 0, 2." in alt
    heading = "2 of 10 tokens selected, in 2 of 3 pages"
    assert {heading, "needle at 4: not selected"} <= set(words(drawn[0]))
    assert [
        len(dots.get_xdata()) for dots in lines(drawn[0], BLUE) if dots.get_marker() == "o"
    ] == [2]


def test_selection_owns_up_to_better_scores_and_masked_ones():
    scores = torch.cat([SCORES, torch.tensor([-math.inf])])
    alt = viz.draw_selection(scores, [4], page_size=4, needle=4).alt
    assert "needle at 4: selected" in alt and "not selected: 2 tokens" in alt
    assert "1 score of −∞" in alt


def test_tiers_show_pages_and_moves(drawn):
    table = scenes.tiered(4, 8, "ABA")
    saves, loads = table.moves
    alt = viz.draw_tiers(table, {"Ann": scenes.CHATS["A"]}).alt
    assert saves and loads and table.moves == (saves, loads) and "A is Ann." in alt
    for index, (device, host) in enumerate(table.locate(scenes.CHATS["A"])):
        assert f"A{index} in page {device}" in alt and words(drawn[0]).count(f"A{index}") == 2
        assert f"Load host page {host} into device page {device}." in alt
    assert {solid(0).fill, GREY.fill} <= fills(drawn[0])
    ys = [
        (line.is_dashed(), line.get_ydata()[0], line.get_ydata()[-1])
        for line in lines(drawn[0], INK)
    ]
    assert sum(not dashed and end > start for dashed, start, end in ys) == len(saves)
    assert sum(dashed and end < start for dashed, start, end in ys) == len(loads)


def test_frames_of_tiers_have_one_size(tmp_path):
    sizes = set()
    for turns, chats, title in [("", {}, ""), ("ABCA", scenes.CHATS, scenes.LONG)]:
        viz.draw_tiers(scenes.tiered(6, 10, turns), chats, title=title).save(tmp_path / "a.png")
        with Image.open(tmp_path / "a.png") as image:
            sizes.add(image.size)
    assert len(sizes) == 1


@pytest.mark.gpu
def test_tensors_may_be_on_the_gpu():
    page = PAGE.cuda()
    assert "bytes 20–39" in viz.draw_page_bytes(page, {"k": page.view(4, 20)}, token=1).alt
    scores = SCORES.cuda()
    assert "Selected: 2, 9." in viz.draw_selection(scores, scores.topk(2)[1], page_size=4).alt


def page_bytes(**views):
    return viz.draw_page_bytes(PAGE, views)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scenes.bars([1, 2]), "must be a dict"),
        (lambda: scenes.bars({}), "1 to 24 entries"),
        (lambda: scenes.bars({"a": "1"}), "'a' must be a finite number"),
        (lambda: scenes.bars({"a": -1}), "negative"),
        (lambda: scenes.points({"a": (1, 2, 3)}), "pair"),
        (lambda: scenes.points({"a": (1, math.nan)}), "y of 'a' must be a finite"),
        (lambda: scenes.points({"a": (1, 0)}, log_y=True), "above zero"),
        (lambda: scenes.points({f"{i}{scenes.LONG}": (1, 1) for i in range(16)}), "too crowded"),
        (lambda: viz.draw_page_bytes(PAGE.float(), VIEWS), "uint8"),
        (lambda: viz.draw_page_bytes(PAGE[::2], VIEWS), "contiguous"),
        (lambda: viz.draw_page_bytes(PAGE[:70], VIEWS), "'scales' reaches outside the page"),
        (lambda: viz.draw_page_bytes(PAGE, VIEWS, token=4), "below 4"),
        (lambda: page_bytes(k=PAGE.clone()), "'k' does not share .* a copy"),
        (lambda: page_bytes(k=PAGE[0]), "first axis"),
        (lambda: page_bytes(k=PAGE[:4].expand(2, 4)), "overlaps itself"),
        (lambda: page_bytes(k=PAGE[:4], s=PAGE[3:7]), "'k' and 's' overlap at byte 3"),
        (lambda: page_bytes(k=PAGE[:4], s=PAGE[4:7]), "3 long in view 's'"),
        (lambda: viz.draw_selection(SCORES[None], [0], page_size=4), "1-D"),
        (lambda: viz.draw_selection(SCORES / 0, [0], page_size=4), "NaN"),
        (lambda: viz.draw_selection(SCORES, [10], page_size=4), "Position 10 of selected"),
        (lambda: viz.draw_selection(SCORES, [1, 1], page_size=4), "twice"),
        (lambda: viz.draw_selection(SCORES, [1], page_size=0), "page_size"),
        (lambda: viz.draw_selection(SCORES, [1], page_size=4, needle=10), "of needle"),
        (lambda: viz.draw_tiers(CachingTable(2, 2), {}), "TieredTable"),
        (lambda: viz.draw_tiers(scenes.tiered(4, 25, ""), {}), "host pool has 25 pages"),
        (lambda: viz.draw_tiers(scenes.tiered(4, 8, ""), {"A": "text"}), "Conversation 'A'"),
    ],
)
def test_bad_input_gets_one_sentence(call, message):
    with pytest.raises(ValueError, match=message):
        call()
