import re
from pathlib import Path

import pytest

import facespot.review

PAGE_DIRECTORY = Path(facespot.review.__file__).with_name("page")


@pytest.fixture
def client(start_review, photo_directory, tmp_path):
    return start_review(photo_directory / "a.png", tmp_path / "out.png")


def test_requests_without_the_token_are_rejected(client):
    origin, token = client.url.rstrip("/").rsplit("/", 1)
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+", origin)
    assert len(token) >= 32
    for name in ("", "main.js", "api/status", "api/frame?index=0", "api/thumbnail?id=1"):
        assert client.http.get(name).status_code == 200
        for prefix in ("", f"/{token[:-1]}", f"/{token}x", "/é"):
            assert client.http.get(f"{origin}{prefix}/{name}").status_code == 403
    assert client.http.post(f"{origin}/api/edit", json={"action": "delete", "id": 1, "index": 0}).status_code == 403
    assert len(client.list_regions()) == 1


def test_untrusted_host_and_origin_headers_are_rejected(client):
    port = client.http.base_url.port
    for name, value in [
        ("Host", f"example.test:{port}"),
        ("Host", "127.0.0.1"),
        ("Origin", "http://example.test"),
        ("Origin", f"http://127.0.0.1:{port + 1}"),
        ("Origin", "null"),
    ]:
        assert client.http.get("api/status", headers={name: value}).status_code == 403
        assert client.http.post("api/export", headers={name: value}).status_code == 403
    assert client.http.get("api/status", headers={"Origin": f"http://127.0.0.1:{port}"}).status_code == 200
    assert client.get_json("status")["export"]["state"] == "idle"


def test_only_the_inputs_and_the_page_are_served(client, photo_directory):
    for name in ("%2e%2e/app.py", "..%2fapp.py", "z.png", str(photo_directory / "z.png").lstrip("/")):
        assert client.http.get(name).status_code == 404
    for index, status_code in (("1", 409), ("-1", 422), ("z.png", 422)):
        assert client.http.get("api/frame", params={"index": index}).status_code == status_code


def test_responses_forbid_caching_and_other_hosts(client):
    for name in ("", "api/frame?index=0"):
        headers = client.http.get(name).headers
        assert headers["Cache-Control"] == "no-store"
        assert headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
    for path in PAGE_DIRECTORY.iterdir():
        text = path.read_text().replace("http://www.w3.org/2000/svg", "")
        assert not re.search(r"https?://|innerHTML|insertAdjacentHTML", text), path.name
