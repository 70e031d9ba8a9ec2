"""Which index uv asks, and what may not influence its answer."""

import base64
import os
import subprocess
import sys
import traceback

import psutil
import pytest

from tests.host.fault_server import FaultServer
from tests.host.mirrors import only_loopback, package_index, resolved_version, root, wheel, write
from toolchain.errors import SourceError
from toolchain.progress import Progress
from toolchain.recipe.source import Source
from toolchain.store.cache import Cache
from toolchain.store.sources import SourceStore
from toolchain.store.uv import run_uv

SECRET = "s3cret"
PIP_SYSTEM, PIP_OLD, PIP_USER = "etc/pip/pip.conf", ".pip/pip.conf", ".config/pip/pip.conf"
UV_SYSTEM, UV_USER = "etc/uv/uv.toml", ".config/uv/uv.toml"
PIP = {PIP_USER: "[global]\nindex-url = URL/9\nextra-index-url = URL/8"}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's places for settings")


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    with only_loopback(monkeypatch, tmp_path):
        monkeypatch.setenv("XDG_CONFIG_DIRS", str(tmp_path / "etc"))
        write(tmp_path / UV_SYSTEM, "")  # hides the machine's
        for name in ("PIP_CONFIG_FILE", "UV_NO_SYSTEM_CONFIG"):
            monkeypatch.delenv(name)
        yield


@pytest.fixture
def configure(monkeypatch, tmp_path):
    """Sets variables and writes files, in which URL stands for a running index."""

    def apply(settings):
        for name, text in settings.items():
            text = text.replace("URL", root(server)).replace("HOME", str(tmp_path))
            monkeypatch.setenv(name, text) if name.isupper() else write(tmp_path / name, text)

    with FaultServer(package_index) as server:
        yield apply


def pip_index(number, section="global"):
    return f"[{section}]\nindex-url = URL/{number}\n"


# In each, the index that should be asked is number 2.
PIP_CASES = {
    "system": {PIP_SYSTEM: pip_index(2)},
    "old place": {PIP_SYSTEM: pip_index(1), PIP_OLD: pip_index(2)},
    "user": {PIP_OLD: pip_index(1), PIP_USER: pip_index(2)},
    "XDG": {"XDG_CONFIG_HOME": "HOME/x", "x/pip/pip.conf": pip_index(2), PIP_USER: pip_index(1)},
    "chosen": {"PIP_CONFIG_FILE": "HOME/a", "a": pip_index(2), PIP_SYSTEM: pip_index(1)},
    "chosen hides user": {"PIP_CONFIG_FILE": "HOME/a", "a": "", PIP_SYSTEM: pip_index(2)} | PIP,
    "chosen is missing": {"PIP_CONFIG_FILE": "HOME/a", PIP_USER: pip_index(2)},
    "no files": {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": "URL/2"} | PIP,
    "install": {PIP_SYSTEM: pip_index(2, "install"), PIP_USER: pip_index(1)},
    "other command": {PIP_USER: pip_index(2) + pip_index(1, "download")},
    "spelling": {PIP_USER: "[global]\nIndex_Url: URL/2"},
    "variable": {"PIP_INDEX_URL": "URL/2", PIP_USER: pip_index(3)},
    "extras": {PIP_USER: pip_index(1) + "extra-index-url =\n  URL/2\n  URL/1"},
}
UV_CASES = {
    "UV_INDEX_URL": {"UV_INDEX_URL": "URL/2"},
    "UV_DEFAULT_INDEX": {"UV_DEFAULT_INDEX": "URL/2"},
    "UV_INDEX": {"UV_INDEX": "URL/2"},
    "user": {UV_USER: 'index-url = "URL/2"'},
    "system": {UV_SYSTEM: '[[index]]\nurl = "URL/2"\ndefault = true'},
    "pip table": {UV_USER: '[pip]\nindex-url = "URL/2"'},
    "further index": {UV_USER: '[[index]]\nurl = "URL/2"'},
    "chosen": {"UV_CONFIG_FILE": "HOME/a.toml", "a.toml": 'index-url = "URL/2"'},
}


@pytest.mark.parametrize("case", PIP_CASES)
def test_pips_index_is_the_one_that_pip_asks(case, configure, tmp_path):
    configure(PIP_CASES[case])
    assert resolved_version(tmp_path / "scratch") == 2
    install = [sys.executable, "-m", "pip", "install", "--dry-run", "--no-cache-dir", "tiny"]
    said = subprocess.check_output([*install, "--disable-pip-version-check"], text=True)
    assert "Would install tiny-2" in said


@pytest.mark.parametrize("case", UV_CASES)
def test_uvs_own_settings_win_over_pips(case, configure, tmp_path):
    configure(PIP | UV_CASES[case])
    assert resolved_version(tmp_path / "scratch") == 2


@pytest.mark.parametrize(
    "settings",
    [
        {UV_USER: "concurrent-downloads = 2"},
        {UV_USER: '[[index]]\nurl = "URL/0"'},
        {UV_USER: 'index-url = "URL/1"', "UV_NO_CONFIG": "1"},
        {UV_SYSTEM: 'index-url = "URL/1"', "UV_NO_SYSTEM_CONFIG": "1"},
    ],
)
def test_pips_index_stays_where_uv_has_no_default_one(settings, configure, tmp_path):
    configure({PIP_USER: pip_index(2)} | settings)
    assert resolved_version(tmp_path / "scratch") == 2


PROJECT = '[project]\nname = "outer"\nversion = "1"\n'
OLD_TINY = 'override-dependencies = ["tiny==1"]\n'


@pytest.mark.parametrize("own", [UV_USER, UV_SYSTEM])
@pytest.mark.parametrize(
    "project",
    [
        {"project/pyproject.toml": f"{PROJECT}[tool.uv]\n{OLD_TINY}"},
        {"project/pyproject.toml": f'[tool.uv]\n{OLD_TINY}workspace.members = ["*/*"]'},
        {"project/pyproject.toml": PROJECT, "project/uv.toml": '[[index]]\nurl = "URL/1"'},
        {"other/uv.toml": OLD_TINY, "UV_PROJECT": "HOME/other"},
        {"other/uv.toml": OLD_TINY, "UV_WORKING_DIR": "HOME/other"},
    ],
    ids=["tool.uv", "workspace", "uv.toml", "UV_PROJECT", "UV_WORKING_DIR"],
)
def test_a_project_around_the_cache_changes_nothing(project, own, configure, tmp_path):
    configure(project | {own: 'index-url = "URL/2"'})
    scratch = tmp_path / "project/cache/scratch"
    assert resolved_version(scratch) == 2
    run_uv(["install", "tiny", "--python", sys.executable, "--target", "out"], scratch, "install")
    assert (scratch / "out/tiny-2.dist-info").is_dir()


def test_resolving_needs_no_python_on_the_path(configure, monkeypatch, tmp_path):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    configure({"PATH": "HOME/empty", "UV_INDEX_URL": "URL/2"})
    assert resolved_version(tmp_path / "scratch") == 2


def test_a_silent_index_ends_with_advice(monkeypatch, tmp_path):
    monkeypatch.setenv("UV_HTTP_TIMEOUT", "1")
    with FaultServer(lambda request: request.stall()) as server:
        monkeypatch.setenv("UV_INDEX_URL", root(server))
        with pytest.raises(SourceError, match="raise UV_HTTP_TIMEOUT"):
            resolved_version(tmp_path / "scratch")


def test_pips_password_reaches_its_index_and_nothing_else(configure, tmp_path):
    login, command_lines = "Basic " + base64.b64encode(f"me:{SECRET}/".encode()).decode(), []

    def guarded(request):
        command_lines.extend(" ".join(it.cmdline()) for it in psutil.Process().children())
        package_index(request) if request.headers["Authorization"] == login else request.reply(401)

    store = SourceStore(Cache(tmp_path / "cache"), Progress())
    with FaultServer(guarded) as index, FaultServer() as other:
        configure({PIP_USER: f"[global]\nindex-url = http://me:{SECRET}%2F@{index.host}/2"})
        assert resolved_version(tmp_path / "scratch") == 2
        assert store.remote("data", Source(pypi="tiny==2"), None, None).path.read_bytes() == wheel(
            "2"
        )
        store.remote("data", Source(url=[other.url]), None, None)
    assert other.seen("Authorization") == [None]
    assert any("compile" in it for it in command_lines) and SECRET not in "".join(command_lines)
    stored = [it for name in ("scratch", "cache") for it in (tmp_path / name).rglob("*")]
    assert not [it for it in stored if it.is_file() and SECRET.encode() in it.read_bytes()]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("index-url = http://me:SECRET@127.0.0.1/2", "pip.conf: MissingSectionHeaderError"),
        ("[global]\nindex-url = http://me:SECRET/x@127.0.0.1/2", "`index-url` in"),
        ("[global]\nindex-url = http://me:SECRET x@127.0.0.1/2", "`index-url` in"),
        ("[global]\nextra-index-url = me:SECRET@127.0.0.1/2", "`extra-index-url` in"),
        ("[global]\nindex-url = http://me:SECRET@SERVER/2", "uv says"),
    ],
)
def test_a_failure_shows_no_password(text, named, configure, tmp_path):
    with FaultServer(lambda request: request.reply(500)) as server:
        configure({PIP_USER: text.replace("SECRET", SECRET).replace("SERVER", server.host)})
        with pytest.raises(SourceError, match=named) as caught:
            resolved_version(tmp_path / "scratch")
    assert SECRET not in "".join(traceback.format_exception(caught.value))
