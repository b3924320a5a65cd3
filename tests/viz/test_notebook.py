"""How figures reach a notebook, a static page, and a machine with no Jupyter."""

import importlib
import shutil
import sys
from html.parser import HTMLParser

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell

from minikv import viz
from minikv.cache import Buffer, CachingTable, PageTable, Pool
from tests.viz.scenes import cached

HOSTILE = """</div><img src=x onerror="window.hit=1">'"&amp; $x$ `${window.hit=1}`"""


@pytest.fixture(scope="module")
def steps():
    small, large = viz.draw_head_groups(2, 1), viz.draw_recompute(3, 3)
    return viz.step_through([(HOSTILE, small), ("long " * 60, large), (HOSTILE + "!", small)])


def test_without_scripts_a_step_through_is_one_image_and_its_caption(steps):
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), text.append
    parser.feed(steps._repr_html_())
    assert [name for name, _ in tags] == ["div", "div", "img"]
    assert dict(tags[-1][1])["alt"] == steps.frames[0][1].alt
    assert text == [HOSTILE]


@pytest.mark.slow
def test_the_slider_changes_image_and_caption_in_a_browser(steps):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_content(steps._repr_html_())
        page.get_by_role("slider").focus()
        size = page.locator(".minikv-steps").bounding_box()
        for i, (caption, picture) in enumerate(steps.frames):
            image = page.locator("img:visible")
            assert f'src="{image.get_attribute("src")}"' in picture.img()
            assert image.get_attribute("alt") == picture.alt
            assert page.locator(".minikv-frame > div:visible").text_content() == caption
            assert page.locator("span").text_content() == f"{i + 1} / 3"
            assert page.locator(".minikv-steps").bounding_box() == size
            page.keyboard.press("ArrowRight")
        assert page.evaluate("window.hit") is None


def test_explore_redraws_and_carries_a_static_picture():
    widget = viz.explore(viz.draw_head_groups, query_heads=[6], kv_heads=torch.tensor([1, 2, 4]))
    _, slider, view = widget.children
    bundle = widget._repr_mimebundle_()
    assert "application/vnd.jupyter.widget-view+json" in bundle
    assert "6 query heads, 2 KV heads" in bundle["text/html"]
    slider.index = 2
    assert "must be a multiple" in view.value
    slider.index = 0
    assert "6 query heads, 1 KV head" in view.value


def test_tables_and_pools_display_themselves(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # a shell replaces it
    shell = InteractiveShell.instance()
    try:
        viz.formatters.register()
        pool = Pool(2, 4, {"k": Buffer(1, (1, 2), torch.float32)})
        html = shell.display_formatter.formatters["text/html"]
        html.enabled = True
        assert 'alt="0 requests in a pool of 2 pages' in html(PageTable(2, 4))
        assert 'alt="A pool of 2 pages' in html(pool)
        assert 'alt="0 requests in a pool' in html(CachingTable(2, 4))
        assert 'alt="A prefix tree of 1 node' in html(cached(2, 4, ["abcd"]))
    finally:
        InteractiveShell.clear_instance()


def test_figures_need_neither_jupyter_nor_pyplot(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("minikv.viz")]:
        monkeypatch.delitem(sys.modules, name)
    for name in ("IPython", "ipywidgets", "matplotlib.pyplot"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(sys.modules["minikv"], "viz", viz)  # the import below rebinds it
    fresh = importlib.import_module("minikv.viz")
    assert fresh is not viz
    assert "<img" in fresh.step_through([("", fresh.draw_head_groups(2, 1))])._repr_html_()
