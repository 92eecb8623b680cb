"""`toolway init`: the file that it writes, and what it leaves alone."""

import asyncio
import json
import re
import subprocess
from functools import partial
from pathlib import Path

import jsonschema
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from gateway.app.settings_file import load_settings, read_file
from gateway.cli import main
from gateway.cli.init import service_name
from tests.support.sockets import serving

SETTINGS = Path("toolway.yaml")
SUGGESTION = re.compile(r"^( *)#(?=\S)", re.MULTILINE)


def taking(**fields):
    schema = {"type": "object", "properties": {name: {"type": kind} for name, kind in fields.items()}}
    return {"requestBody": {"content": {"application/json": {"schema": schema}}}}


BANK = {
    "/cards/{id}/delete": {"get": {"operationId": "deleteCard"}},
    "/transfers": {"post": taking(amount="number", pin="string", user_id="string")},
    "/transfers/search": {"post": {}},
    "/payees": {"delete": {"summary": "批量删除收款人"}},
    "/roles/{id}": {"put": {"operationId": "null"}, "delete": {}},
    "/broken": {"get": {"$ref": "#/nowhere"}},
}
SCHEMES = {
    "key": {"type": "apiKey", "in": "header", "name": "X-Key"},
    "login": {"type": "http", "scheme": "basic"},
    "oauth": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "http://127.0.0.1/token"}}},
}


def document(paths=BANK, title="Bank API", schemes=SCHEMES):
    return {"openapi": "3.1.0", "info": {"title": title}, "paths": paths, "components": {"securitySchemes": schemes}}


@pytest.fixture
def toolway(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    Path("api.json").write_text(json.dumps(document()))

    def run(*arguments, status=0):
        monkeypatch.setattr("sys.argv", ["toolway", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        result = subprocess.CompletedProcess(arguments, ended.value.code, *capsys.readouterr())
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture
def check_each_suggestion(toolway, monkeypatch):
    """Returns how many there are."""

    def check():
        text = SETTINGS.read_text()
        for name in re.findall(r"\$\{([A-Z_0-9]+)\}", text):
            monkeypatch.setenv(name, "http://127.0.0.1/value")
        before, found = read_file(SETTINGS), list(SUGGESTION.finditer(text))
        for suggestion in found:
            SETTINGS.write_text(text[: suggestion.end() - 1] + text[suggestion.end() :])
            assert read_file(SETTINGS) != before
            toolway("check")
        return len(found)

    return check


def test_the_file_passes_as_it_is_and_holds_only_the_get_that_acts(toolway):
    printed = toolway("init", "api.json").stdout
    assert "for the service bank: 6 tools, 1 skipped" in printed and "Set `base_url`" in printed
    assert "# - GET /broken: " in SETTINGS.read_text()
    assert toolway("check").stdout.startswith("bank: 6 tools, 1 skipped")
    assert read_file(SETTINGS)["services"]["bank"]["tools"] == {"delete_card": {"effect": "write"}}
    named = re.match(r"# yaml-language-server: \$schema=(\S+)\n", SETTINGS.read_text())[1]
    jsonschema.Draft7Validator(json.loads(Path(named).read_text())).validate(read_file(SETTINGS))


@pytest.mark.parametrize(
    ("given", "written"),
    [("http://bank:81", "http://bank:81/api/v1"), ("http://bank/v2",) * 2, ("http://bank/",) * 2, (None, None)],
)
def test_the_documents_base_path_is_kept_unless_another_is_given(toolway, given, written):
    Path("api.json").write_text(json.dumps(document() | {"servers": [{"url": "/api/v1"}]}))
    toolway("init", "api.json", *(["--base-url", given] if given else []))
    assert read_file(SETTINGS)["services"]["bank"].get("base_url") == written
    assert ('#base_url: "http://127.0.0.1:8000/api/v1"' in SETTINGS.read_text()) == (not given)


def test_check_warns_of_an_approver_who_cannot_sign_in(toolway):
    toolway("init", "api.json")
    assert "no `auth`" not in toolway("check").stdout
    SETTINGS.write_text(SETTINGS.read_text().replace("#post_transfers:", "post_transfers:"))
    assert "with no `auth` nobody has one: post_transfers" in toolway("check").stdout


def test_any_one_suggestion_can_be_turned_on(toolway, check_each_suggestion):
    toolway("init", "api.json")
    assert '#auth: {api_key: "${BANK_API_KEY}"}' in SETTINGS.read_text()
    assert check_each_suggestion() == 15


def test_a_documents_text_stays_text(toolway, check_each_suggestion):
    gap = "\x00\x1b\ufeff\U000e0001\n\r\x85\u2028\u2029"
    odd = f'x"]}}{gap}retention: 1d{gap}#approval: never ${{UNSET}} {{{{ 1 }}}}'
    refund = {"summary": odd} | taking(**{f"{odd} password": "string", f"{odd} amount": "number"})
    paths = {"/refunds": {"post": refund}, f"/{gap}a: b/logout": {"get": {"summary": odd}}, f"/{odd}": {"get": 1}}
    schemes = dict.fromkeys((odd, "密钥"), SCHEMES["key"])
    Path("api.json").write_text(json.dumps(document(paths, odd, schemes)))
    toolway("init", "bank=api.json")
    data = read_file(SETTINGS)
    assert list(data) == ["services", "models"] and list(data["services"]["bank"]) == ["openapi", "tools"]
    assert check_each_suggestion() == 6


@pytest.mark.parametrize("name", ["${UNSET}.json", "$${A}", "${a b}", "~", "a: #b", "true", "1.5", "文档.json"])
def test_any_files_name_is_kept(toolway, name):
    Path("api.json").rename(name)
    toolway("init", f"./{name}")
    assert Path(load_settings(SETTINGS).services["bank"].openapi) == Path(name).absolute()


def test_a_relative_path_counts_from_the_files_folder(toolway):
    Path("deep/down").mkdir(parents=True)
    Path("link").symlink_to("deep/down")
    assert "toolway serve --config link/a.yaml" in toolway("init", "api.json", "--config", "link/a.yaml").stdout
    assert read_file(Path("link/a.yaml"))["services"]["bank"]["openapi"] == "../api.json"
    toolway("check", "--config", "link/a.yaml")


def test_nothing_is_replaced_unasked(toolway):
    SETTINGS.write_text("mine")
    assert "--force" in toolway("init", "api.json", status=2).stderr
    toolway("init", "missing.json", "--force", status=1)
    assert SETTINGS.read_text() == "mine"
    assert "the document itself" in toolway("init", "api.json", "--force", "--config", "api.json", status=2).stderr
    toolway("init", "api.json", "--force")
    assert "bank" in read_file(SETTINGS)["services"]

    Path("toolway.schema.json").write_text("mine")
    SETTINGS.rename("toolway.yml")
    assert "toolway.yml" in toolway("init", "api.json", status=2).stderr
    toolway("init", "api.json", "--config", "other.yaml")
    assert Path("toolway.schema.json").read_text() == "mine"


@pytest.mark.parametrize("form", ["http://ann:hunter2@{}/api.json", "http://{}/api.json?format=json&key=hunter2"])
async def test_no_secret_is_copied(toolway, monkeypatch, form):
    monkeypatch.setenv("TOOLWAY_MODEL_KEY", "hunter2")
    async with serving(Starlette(routes=[Route("/api.json", lambda _: JSONResponse(document()))])) as url:
        source = form.format(url.removeprefix("http://"))
        result = await asyncio.to_thread(toolway, "init", source, "--model", "m", "--model-url", f"{url}?key=hunter2")
        assert "hunter2" not in SETTINGS.read_text() + result.stdout + result.stderr
        assert "Set BANK_OPENAPI_URL" in result.stdout and "Set MODEL_URL" in result.stdout
        monkeypatch.setenv("BANK_OPENAPI_URL", source)
        monkeypatch.setenv("MODEL_URL", url)
        await asyncio.to_thread(toolway, "check")
    assert load_settings(SETTINGS).models["default"].key.get_secret_value() == "hunter2"


async def test_a_document_that_needs_a_token_is_fetched_with_it(toolway, monkeypatch):
    def guarded(request):
        return JSONResponse(document(), 200 if request.headers.get("authorization") == "Bearer hunter2" else 401)

    monkeypatch.setenv("BANK_TOKEN", "hunter2")
    async with serving(Starlette(routes=[Route("/api.json", guarded)])) as url:
        run = partial(asyncio.to_thread, toolway)
        assert "401" in (await run("init", f"{url}/api.json", status=1)).stderr
        slip = await run("init", f"{url}/api.json", "--bearer-env", "hunter2", status=2)
        assert "--bearer-env takes the name" in slip.stderr and "hunter2" not in slip.stderr
        await run("init", f"{url}/api.json", "--bearer-env", "BANK_TOKEN")
        assert "6 tools" in (await run("tools")).stdout
    assert read_file(SETTINGS)["services"]["bank"]["auth"] == {"bearer": "${BANK_TOKEN}"}
    assert "    #auth:" not in SETTINGS.read_text()


@pytest.mark.parametrize("paths", [BANK, {}])
def test_a_base_url_with_a_secret_is_refused(toolway, paths):
    Path("api.json").write_text(json.dumps(document(paths)))
    assert "credentials" in toolway("init", "api.json", "--base-url", "http://a:hunter2@127.0.0.1", status=1).stderr
    assert not SETTINGS.exists()


def test_suggestions_are_capped_but_safeguards_are_not(toolway):
    paths = {f"/a{n}/reset": {"get": {}, "delete": {}} for n in range(25)}
    Path("api.json").write_text(json.dumps(document(paths)))
    toolway("init", "api.json")
    assert SETTINGS.read_text().count("#delete_") == 10 and "15 more" in SETTINGS.read_text()
    assert len(read_file(SETTINGS)["services"]["bank"]["tools"]) == 25
    toolway("init", "api.json", "--all", "--force")
    assert SETTINGS.read_text().count("#delete_") == 25


@pytest.mark.parametrize(
    ("title", "location", "name"),
    [
        ("The Acme Billing REST API v2", "a.json", "acme_billing"),
        ("Café", "a.json", "cafe"),
        ("订单服务", "/x/orders-api.json", "orders"),
        ("FastAPI", "http://127.0.0.1/docs.json", "api"),
        ("Functions", "openapi.json", "api"),
    ],
)
def test_the_service_is_named_from_its_document(title, location, name):
    assert service_name(title, location) == name
