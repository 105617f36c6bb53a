"""`workbench lab`, as a real server."""

import json
import sys
import urllib.error
import urllib.request

import pytest
from panels.lab_server import listening_addresses, running_lab

from workbench.core.folders import shipped

pytest.importorskip("jupyterlab", reason="JupyterLab is not installed")

SLOW_TO_BIND = """
import time
from jupyter_server.serverapp import ServerApp
start = ServerApp.start_ioloop
ServerApp.start_ioloop = lambda server: (time.sleep(1), start(server))
"""


def ask(lab, path, *, token=True):
    headers = {"Authorization": f"token {lab.token}"} if token else {}
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(urllib.request.Request(f"{lab.origin}/api/{path}", headers=headers)) as answer:
        return json.load(answer)


def write(path, content):
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(content))


def test_serves_a_copy_of_the_notebook_and_keeps_the_edits(tmp_path):
    original = (shipped("notebooks") / "workbench.ipynb").read_text()
    with running_lab(tmp_path) as lab:
        assert lab.url.endswith("/lab/tree/workbench.ipynb")
        assert "wb.Workbench()" in str(ask(lab, "contents/workbench.ipynb"))
    (copy,) = tmp_path.rglob("workbench.ipynb")
    assert copy.read_text() == original

    copy.write_text(original.replace("Tune a matmul", "My own words"))
    with running_lab(tmp_path) as lab:
        assert "My own words" in str(ask(lab, "contents/workbench.ipynb"))
    assert (shipped("notebooks") / "workbench.ipynb").read_text() == original


def test_keeps_to_loopback_a_token_and_this_interpreter_whatever_the_users_config(tmp_path):
    config = {"IdentityProvider": {"token": ""}, "ServerApp": {"ip": "127.0.0.2"}}
    write(tmp_path / ".jupyter/jupyter_server_config.json", config)
    spec = {"argv": ["another-python"], "display_name": "Another", "language": "python"}
    write(tmp_path / ".local/share/jupyter/kernels/python3/kernel.json", spec)
    with running_lab(tmp_path) as lab:
        assert ask(lab, "kernelspecs")["kernelspecs"]["python3"]["spec"]["argv"][0] == sys.executable
        assert listening_addresses(lab.pid) == ["127.0.0.1"]
        with pytest.raises(urllib.error.HTTPError, match="403"):
            ask(lab, "contents", token=False)


def test_a_server_that_binds_long_after_printing_its_address_is_waited_for(tmp_path):
    (tmp_path / ".jupyter").mkdir()
    (tmp_path / ".jupyter/jupyter_server_config.py").write_text(SLOW_TO_BIND)
    with running_lab(tmp_path) as lab:
        assert ask(lab, "status")["kernels"] == 0


def test_the_users_arguments_replace_the_defaults(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").touch()
    with running_lab(tmp_path, "--notebook-dir", "mine", "--ip=127.0.0.1", "--allow-root") as lab:
        assert [entry["name"] for entry in ask(lab, "contents")["content"]] == ["notes.txt"]
