"""What each figure says, and what it refuses."""

import math

import matplotlib
import pytest
import torch
from matplotlib.patches import PathPatch
from matplotlib.text import Text

from minikv import viz
from minikv.cache import Buffer, PageTable, Pool
from minikv.viz.drawing.style import solid

pytestmark = pytest.mark.filterwarnings("error")


def words(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def difference(expected, got, wrong):
    return viz.draw_difference(expected, got, wrong, name="out", axes=("head", "column"))


def lines(x, ys, **options):
    return viz.draw_lines(x, {"a": ys}, xlabel="size", ylabel="waste", title="Waste", **options)


def test_pages_traces_a_position_to_its_slot_from_tensors():
    alt = viz.draw_pages(torch.tensor([5, 2, 7, -1]), torch.tensor(9), 4, highlight=6).alt
    assert "pages 5, 2, 7 of a pool of 8, with 3 slots reserved" in alt
    assert "2 × 4 + 2 = 10" in alt


def test_a_long_request_is_cropped_around_the_highlight(drawn):
    alt = viz.draw_pages(range(125), 2000, 16, highlight=1234).alt
    assert "Cropped to table entries 75 to 78 of 125" in alt
    assert words(drawn[0]).count("1234") == 2  # as a position, and as a slot


def test_token_text_is_never_markup(drawn):
    picture = viz.draw_pages([0], 4, 4, tokens=["$^$", "\n", '"><b>', "漢"])
    assert {"$^$", "\\n", '"><b>', "\\u6f22"} <= set(words(drawn[0]))
    html = picture._repr_html_()
    assert html.count("<") == html.count(">") == 1
    assert "&quot;&gt;&lt;b&gt;" in html


def test_picture_saves_and_describes_itself(tmp_path):
    picture = viz.draw_head_groups(9, 3)
    picture.save(tmp_path / "heads.png")
    assert (tmp_path / "heads.png").read_bytes() == picture.png
    assert "Query head h reads KV head h // 3" in repr(picture)


def test_the_users_matplotlib_style_is_neither_used_nor_changed():
    before = dict(matplotlib.rcParams)
    plain = viz.draw_head_groups(2, 1)
    assert dict(matplotlib.rcParams) == before
    style = {"figure.facecolor": "black", "text.color": "white", "font.family": "serif"}
    with matplotlib.rc_context({**style, "savefig.bbox": "tight", "figure.autolayout": True}):
        assert viz.draw_head_groups(2, 1) == plain


def test_table_counts_slots_and_a_request_keeps_its_colour(drawn):
    table = PageTable(6, 4)
    first, second = table.add(), table.add()
    table.extend({first: 5, second: 3})
    assert "8 slots in use, 4 reserved but empty, 3 pages free" in viz.draw_table(table).alt
    table.release(first)
    table.allocator.allocate(1)
    assert "3 slots in use, 1 reserved but empty, 4 pages free" in viz.draw_table(table).alt
    assert "held, but by no request" in words(drawn[1])
    fills = {matplotlib.colors.to_hex(p.get_facecolor()) for p in drawn[1].findobj(PathPatch)}
    assert solid(second).fill in fills


def test_pool_gives_shapes_and_bytes():
    buffers = {"k": Buffer(2, (3, 64), torch.float16), "scale": Buffer(1, (), torch.float32)}
    alt = viz.draw_pool(Pool(8, 4, buffers)).alt
    assert "k: [2, 8, 4, 3, 64], float16, 24 KiB; scale: [1, 8, 4], float32, 128 bytes" in alt


def test_lines_put_log_ticks_at_the_given_values(drawn):
    alt = lines([3, 48, 768], torch.tensor([1, math.nan, 7]).bfloat16(), log_x=True).alt
    assert "waste against size, from 3 to 768: a goes from 1 to 7" in alt
    assert {"3", "48", "768"} <= set(words(drawn[0]))


def test_recompute_totals():
    alt = viz.draw_recompute(5, 3).alt
    assert f"so far: {5 + 6 + 7} in all" in alt
    assert f"the rest: {5 + 1 + 1} in all" in alt


def test_programs_tell_shared_cells_from_cells_touched_twice(drawn):
    touched = {(0,): [(0, 0), (0, 0), (0, 1)], (1,): torch.tensor([[0, 1], [0, 2]])}
    alt = viz.draw_programs([viz.Panel("x", (1, 5), ("", "index"), touched)]).alt
    assert "3 cells touched, 1 by several programs, 2 untouched" in alt
    assert {"0+1", "program 1"} <= set(words(drawn[0]))


def test_softmax_marks_rises_and_its_frames_are_one_size(drawn):
    scores, tops, totals = [0, 1, 0, 0, 3, 2], [1, 1, 3], [1.37, 2.1, 1.65]
    *_, last = (viz.draw_running_softmax(scores, 2, tops[:n], totals[:n]) for n in (0, 3))
    assert "maximum is 3 and the sum 1.65" in last.alt and last.alt.endswith("rescaled: 2.")
    assert f"{math.exp(1 - 3):.2f}" in words(drawn[1])
    assert drawn[0].bbox.bounds == drawn[1].bbox.bounds


def test_splits_list_empty_ones_and_show_gaps(drawn):
    alt = viz.draw_splits([1, 0], 7, 4, [(0, 4), (5, 7), (8, 7)]).alt
    assert "split 0 reads [0, 4); split 1 reads [5, 7); split 2 is empty" in alt
    assert "read by no split" in words(drawn[0])


def test_tiles_are_counted_and_wrong_ranges_marked():
    visible = torch.ones(4, 6).tril(2).bool()
    right = viz.draw_tiles(visible, 2, 2, [(2, 4), (4, 6)]).alt
    assert "after 2 of history" in right and "3 full, 2 masked, 1 skipped" in right
    assert "Outlined" not in right
    assert "Outlined" in viz.draw_tiles(visible, 2, 2, [(4, 4), (4, 6)]).alt


def test_difference_crops_to_true_indices_and_shows_enough_digits(drawn):
    expected = torch.ones(100, 300)
    got = expected.clone()
    got[70, 250] = 1.0001
    alt = difference(expected, got, expected != got).alt
    assert "head 70, column 250: expected 1, got 1.0001" in alt and "Cropped" in alt
    assert {"head 70", "250", "1.0001"} <= set(words(drawn[0]))


def test_slots_keep_distant_differences_in_view(drawn):
    expected, got = ([[None, None] for _ in range(100)] for _ in range(2))
    expected[3][1] = got[90][0] = (2, 5)
    alt = viz.draw_slots(expected, got).alt
    assert "2 of 200 slots wrong" in alt
    assert "page 3, row 1: expected request 2, position 5; got an untouched slot" in alt
    assert words(drawn[0]).count("2:5") == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: viz.draw_pages([1], 9, 4), "needs 3 pages"),
        (lambda: viz.draw_pages([1, 1], 5, 4), "twice"),
        (lambda: viz.draw_pages([1.5], 1, 4), "whole numbers"),
        (lambda: viz.draw_pages([1], 1, 0), "page_size must be at least 1"),
        (lambda: viz.draw_pages([9], 1, 4, num_pages=4), "outside a pool"),
        (lambda: viz.draw_pages([0], 2, 4, highlight=2), "below 2"),
        (lambda: viz.draw_pages([0], 2, 4, tokens=["a"]), "2 strings"),
        (lambda: viz.draw_table([[0]]), "PageTable"),
        (lambda: viz.draw_pool(torch.zeros(1)), "Pool"),
        (lambda: lines([1, 2], [1]), "has 1 value, but x has 2"),
        (lambda: lines([1], [0], log_y=True), "above zero"),
        (lambda: viz.draw_recompute(2.5, 1), "whole number"),
        (lambda: viz.draw_head_groups(9, 2), "multiple"),
        (
            lambda: viz.draw_programs([viz.Panel("x", (1, 2), ("", ""), {(0,): [(0, 2)]})]),
            "outside",
        ),
        (lambda: viz.draw_running_softmax([1], 1, [1, 1], [1, 1]), "only 1 tile"),
        (lambda: viz.draw_splits([0], 2, 4, [(0, 1, 2)]), "pair"),
        (lambda: viz.draw_tiles([[True]], 1, 1, []), "1 pair"),
        (lambda: difference([[1]], [[1, 2]], [[True]]), "one shape"),
        (lambda: difference([[1], [1, 2]], [[1]], [[True]]), "2-D"),
        (lambda: viz.draw_slots([[None]], [[7]]), "A slot must be"),
        (lambda: viz.step_through([]), "at least one"),
        (lambda: viz.step_through([("caption", None)]), "pair"),
        (lambda: viz.explore(viz.draw_head_groups, kv_heads=[]), "list of values"),
    ],
)
def test_bad_input_gets_one_sentence(call, message):
    with pytest.raises(ValueError, match=message):
        call()
