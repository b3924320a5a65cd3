"""The built book in Chromium."""

import pytest
from playwright.sync_api import expect

from minikv.course.book import lesson_source
from minikv.course.lessons import LESSONS
from minikv.course.notebooks.editions import render
from tests.book.pages import LESSON_PAGES, PAGES, read

expect.set_options(timeout=30_000)

PHONE, DESK = {"width": 360, "height": 740}, {"width": 1280, "height": 720}
# What sticks out of the screen, unless it lies in a small box that scrolls.
OVERFLOWING = """() => {
    const width = document.documentElement.clientWidth, article = document.querySelector('article');
    const scrolls = box => box != article && box != null
        && (/auto|scroll/.test(getComputedStyle(box).overflowX) || scrolls(box.parentElement));
    const wide = [...article.querySelectorAll(':not(mjx-assistive-mml, mjx-assistive-mml *)')]
        .filter(box => box.getBoundingClientRect().right > width + 1 && !scrolls(box.parentElement))
        .map(box => box.outerHTML.slice(0, 120));
    return document.documentElement.scrollWidth > width ? ['the page', ...wide] : wide;
}"""
BAD_IMAGES = "images => images.filter(i => !i.naturalWidth || !i.alt).map(i => i.src.slice(0, 80))"


@pytest.mark.parametrize("name", PAGES)
def test_a_page_renders_and_fits_a_phone(page, name):
    page.set_viewport_size(PHONE)
    page.goto(name)
    expect(page.locator("article h1")).to_be_visible()
    expect(page.locator("article .math:not(:has(mjx-container))")).to_have_count(0)
    assert page.locator("mjx-merror").count() == 0
    assert page.locator("article img").evaluate_all(BAD_IMAGES) == []
    assert page.locator("article details[open]").count() == 0
    page.locator("article details").evaluate_all("all => all.forEach(one => one.open = true)")
    assert page.evaluate(OVERFLOWING) == []


def test_overflow_would_be_noticed(page):
    page.set_viewport_size(PHONE)
    page.goto("glossary.html")
    page.locator("article dd").first.evaluate("box => box.style.width = '500px'")
    assert page.evaluate(OVERFLOWING)


def test_maths_is_typeset(page):
    page.goto(LESSON_PAGES[5])
    formula = page.locator("div.math").first
    expect(formula.locator("mjx-math")).to_be_visible()
    assert "\\sum" not in formula.inner_text()


def test_search_finds_a_term(page):
    page.set_viewport_size(DESK)
    page.goto("index.html")
    page.locator(".search-button-field:visible").first.click()
    page.keyboard.type("perplexity")
    page.keyboard.press("Enter")
    page.locator(f"ul.search a[href*='{LESSONS[12]}']").first.click()
    expect(page.locator("article h1")).to_contain_text("FP8")


@pytest.mark.parametrize("name", ["index.html", LESSON_PAGES[2]])
def test_a_step_through_moves_with_no_kernel(page, name):
    page.goto(name)
    steps = page.locator(".minikv-steps").first
    steps.get_by_role("slider").focus()
    first = steps.locator("img:visible").get_attribute("src")
    page.keyboard.press("ArrowRight")
    expect(steps.locator("span")).to_contain_text("2 / ")
    assert steps.locator("img:visible").get_attribute("src") != first
    assert page.url.endswith(name), "the arrow key turned the page"


@pytest.mark.parametrize("label", ["Hint 1", "Show the solution", "An answer"])
def test_a_fold_opens_on_a_click(page, label):
    page.goto(LESSON_PAGES[2])
    fold = page.locator("article details", has_text=label).first
    inside = fold.locator("> :not(summary)").first
    expect(inside).to_be_hidden()
    fold.locator("summary").click()
    expect(inside).to_be_visible()


def test_every_lesson_offers_its_blank_and_its_solved_notebook(page, address):
    for number, name in LESSON_PAGES.items():
        links = {link.text: link["href"] for link in read(name).select(".notebooks a[download]")}
        for edition in ("blank", "solved"):
            reply = page.request.get(f"{address}lessons/{links[f'{edition.title()} notebook']}")
            assert reply.text() == render(lesson_source(number), edition), (name, edition)


def test_a_click_saves_the_notebook_under_the_lessons_name(page):
    page.goto(LESSON_PAGES[2])
    with page.expect_download() as download:
        page.get_by_role("link", name="Blank notebook").click()
    assert download.value.suggested_filename == f"{LESSONS[2]}.ipynb"
