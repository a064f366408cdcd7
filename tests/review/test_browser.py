"""The main flows, in the system's Chromium."""

import os
import shutil

import av
import pytest
from playwright.sync_api import expect, sync_playwright

import facespot
from facespot.video import Tracks

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
READ_BRIGHTNESS = "([x, y]) => document.getElementById('image').getContext('2d').getImageData(x, y, 1, 1).data[0]"

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    executable = os.environ.get("FACESPOT_CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    assert executable, "these tests need chromium on PATH, or its path in FACESPOT_CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)


@pytest.fixture
def open_page(browser):
    """Open a review's page. The test fails on a script error or a request to another address."""
    page = browser.new_page(viewport={"width": 1200, "height": 700})
    errors = []

    def open_url(url):
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: request.url.startswith(url) or errors.append(request.url))
        page.goto(url)
        expect(page.locator("#position")).not_to_be_empty()
        return page

    yield open_url
    page.close()
    assert errors == []


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def drag_in_image(page, image_width, start, end):
    bounds = page.locator("#image").bounding_box()
    scale = bounds["width"] / image_width
    page.mouse.move(bounds["x"] + scale * start[0], bounds["y"] + scale * start[1])
    page.mouse.down()
    page.mouse.move(bounds["x"] + scale * end[0], bounds["y"] + scale * end[1], steps=2)
    page.mouse.up()


def export_with_keyboard(page):
    page.keyboard.press("x")
    expect(page.locator("#export-start")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#export-result")).to_contain_text("Exported")


def test_photos_with_the_keyboard_only(open_page, start_review, photo_directory, tmp_path):
    client = start_review(photo_directory, tmp_path / "out", "--threshold", "0.99")
    page = open_page(client.url)
    press_keys(page, "2", "ArrowDown", "a", "a")
    expect(page.locator("#masked-count")).to_have_text("2")
    press_keys(page, "1", "Escape", "ArrowDown", "Delete")
    expect(page.locator("#masked-count")).to_have_text("1")
    page.keyboard.press("Control+z")
    expect(page.locator("#masked-count")).to_have_text("2")
    expect(page.locator(".thumbnail.masked.loaded")).to_have_count(2)
    press_keys(page, "Home", "c", "u")
    expect(page.locator("#candidate-count")).to_have_text("1")
    press_keys(page, "End", "n")
    expect(page.locator("#frame-notice")).to_contain_text("Arrows move")
    press_keys(page, "ArrowLeft", "Shift+ArrowDown", "Enter")
    expect(page.locator("#masked-count")).to_have_text("2")
    export_with_keyboard(page)
    assert facespot.read_image(tmp_path / "out" / "a.png")[45, 84].all()
    assert not facespot.read_image(tmp_path / "out" / "b.png")[45, 84].any()
    assert not facespot.read_image(tmp_path / "out" / "z.png")[64, 96].any()


def test_photo_with_the_mouse_while_detection_finishes(open_page, start_review, photo_directory, tmp_path, wait_until):
    name = "<img src=x onerror=alert(1)>&amp;.png"
    source = (photo_directory / "a.png").rename(photo_directory / name)
    client = start_review(source, tmp_path / "out", detect=False)
    page = open_page(client.url)
    expect(page.locator("#frame-name")).to_have_text(name)
    expect(page.locator("h1")).to_have_text(name)
    assert page.evaluate(READ_BRIGHTNESS, [84, 45]) > 100
    client.run_detection()
    wait_until(lambda: page.evaluate(READ_BRIGHTNESS, [84, 45]) < 10)

    def wait_for_drawn_box(expected_box):
        wait_until(lambda: client.list_regions()[-1]["box"] == pytest.approx(expected_box, abs=1))
        expect(page.locator("#save-state")).to_have_text("Saved")

    drag_in_image(page, 192, (170, 110), (140, 90))
    wait_for_drawn_box([140, 90, 170, 110])
    drag_in_image(page, 192, (150, 100), (50, 100))
    wait_for_drawn_box([40, 90, 70, 110])
    drag_in_image(page, 192, (70.3, 110.3), (90.3, 120.3))
    wait_for_drawn_box([40, 90, 90, 120])
    page.locator(".thumbnail.masked").first.click()
    page.get_by_role("button", name="Leave unmasked").click()
    wait_until(lambda: page.evaluate(READ_BRIGHTNESS, [84, 45]) > 100)
    page.reload()
    expect(page.locator("#unmasked-count")).to_have_text("1")


def test_video_draw_scrub_split_play_and_export(open_page, start_review, video_path, tmp_path):
    client = start_review(video_path, tmp_path / "out.mp4", "--no-rotate")
    page = open_page(client.url)
    drag_in_image(page, 256, (10, 134), (50, 154))
    expect(page.locator("#selection-label")).to_contain_text("drawn")
    width = page.locator("#timeline").bounding_box()["width"]
    page.locator("#timeline").click(position={"x": width / 2, "y": 10})
    expect(page.locator("#position")).to_have_text("0:02.00")
    assert page.evaluate(READ_BRIGHTNESS, [110, 144]) < 10
    press_keys(page, "s", "u")
    expect(page.locator("#unmasked-count")).to_have_text("1")
    press_keys(page, "Shift+ArrowRight", "Space")
    expect(page.locator("#frame-name")).to_have_text("frame 40 of 40")
    export_with_keyboard(page)

    drawn_tracks = [track for track in Tracks.load(client.session.saved_path).tracks if track.score is None]
    assert [(track.times[0], track.cover) for track in drawn_tracks] == [(0, True), (2, False)]
    expect(page.locator(".region.unmasked span")).to_contain_text(f"#{drawn_tracks[1].id}")
    with av.open(tmp_path / "out.mp4") as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    assert frames[10][144, 70].max() < 25
    assert frames[39][144, 186].max() > 50
