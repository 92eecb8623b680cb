import gzip
import logging
import time

import pytest

from discovery.sources import Access, SourceError, read
from tests.support.sockets import free_port


def with_key(url):
    return url + ("&" if "?" in url else "?") + "key=s3cret", {"X-Key": "s3cret"}


@pytest.mark.parametrize(
    ("given", "place"), [("", "/v3/api-docs"), ("/shop/", "/shop/swagger.json"), ("/docs", "/openapi.json")]
)
def test_a_root_url_leads_to_its_document(site, api, given, place):
    site.otherwise = "<!doctype html><title>Shop</title>"
    site.pages[place] = api()
    bundle = read(site.url + given)
    assert bundle.root == site.url + place
    assert bool(bundle.warnings) == (given == "/docs")


@pytest.mark.parametrize(
    ("page", "message"), [(401, "401 Unauthorized"), (503, "503"), ('{"openapi": "3.1.0",\n', "line 2")]
)
def test_a_failing_document_is_not_replaced_by_another(site, api, page, message):
    site.pages.update({"/v3/api-docs/public": page, "/v3/api-docs": api("Everything")})
    with pytest.raises(SourceError, match=message):
        read(site.url + "/v3/api-docs/public")


def test_a_search_reports_what_was_in_its_way(site):
    site.pages["/v3/api-docs"] = 401
    with pytest.raises(SourceError, match=r"usual places.*/v3/api-docs answered 401"):
        read(site.url)


def test_credentials_reach_only_the_source_and_show_nowhere(site, make_site, api, caplog):
    caplog.set_level(logging.INFO)
    other = make_site()
    site.pages["/a.json"] = lambda request: (302, {"Location": "/v2" + request.path}, "")
    site.pages["/v2/a.json"] = api(A={"$ref": "b.json"}, B={"$ref": "gone.json"})
    site.pages["/v2/b.json"] = lambda request: (307, {"Location": other.url + request.path}, "")
    other.pages.update({"/v2/b.json": {"items": {"$ref": "c.json"}}, "/v2/c.json": {"type": "string"}})
    source = site.url.replace("//", "//me:s3cret@") + "/a.json"
    bundle = read(source, Access(authorize=with_key, allow_references=[other.url]))
    assert list(bundle.documents) == [
        site.url + "/v2/a.json",
        site.url + "/v2/b.json",
        other.url + "/v2/c.json",
    ]
    assert list(bundle.unreadable) == [site.url + "/v2/gone.json"]
    for request in site.requests:
        assert request.target.count("key=s3cret") == 1
        assert (request.headers["X-Key"], request.headers["Authorization"]) == (
            "s3cret",
            "Basic bWU6czNjcmV0",
        )
    elsewhere = str([(request.target, request.headers.items()) for request in other.requests])
    assert "Basic" not in elsewhere
    assert "s3cret" not in elsewhere + repr(bundle) + caplog.text


def test_other_origins_and_files_are_not_read(site, make_site, api, write):
    other, local = make_site(), write("a.json", {})
    site.pages["/a.json"] = api(A={"$ref": other.url + "/b"}, B={"$ref": local.as_uri()}, C={"$ref": "moved.json"})
    site.pages["/moved.json"] = (302, {"Location": other.url + "/b"}, "")
    bundle = read(site.url + "/a.json")
    assert (len(bundle.documents), len(bundle.unreadable)) == (1, 3)
    with pytest.raises(SourceError, match="another origin"):
        read(site.url + "/moved.json")
    assert other.requests == []


@pytest.mark.parametrize(
    ("page", "message"),
    [
        (403, "403 Forbidden"),
        ("<html>Sign in</html>", "an HTML page"),
        ((302, {"Location": "/a.json"}, ""), "more than 5 times"),
        ((200, {"Content-Length": 99}, "openapi: 3.1.0"), "cut short"),
        ((200, {"Content-Encoding": "gzip"}, "openapi: 3.1.0"), "malformed"),
        (lambda _: (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(65 << 20), 1)), "64 MB"),
    ],
)
def test_failures_name_the_cause_and_no_secret(site, page, message):
    site.pages["/a.json"] = page
    with pytest.raises(SourceError, match=message) as caught:
        read(site.url.replace("//", "//me:s3cret@") + "/a.json?token=s3cret", Access(authorize=with_key))
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://127.0.0.1:{port}/?key=s3cret", "Connection refused|Connect call failed"),
        ("127.0.0.1:{port}/?key=s3cret", "must start with http"),
        ("http://127.0.0.1:s3cret/", "no valid host and port"),
    ],
)
def test_bad_addresses(url, message):
    with pytest.raises(SourceError, match=message) as caught:
        read(url.format(port=free_port()))
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\nX-Slow: ", b"HTTP/1.0 200 OK\r\n\r\nopenapi: 3.1.0\n#"])
def test_a_dripping_server_is_cut_off(site, start):
    finished = []

    def drip(request):
        request.wfile.write(start)
        for _ in range(250):
            request.wfile.write(b"x")
            time.sleep(0.02)
        finished.append(True)

    site.pages["/a.json"] = drip
    with pytest.raises(SourceError, match=r"timed out after 0\.3 s"):
        read(site.url + "/a.json", Access(timeout=0.3))
    assert not finished
