"""Each page's examples run as written, in order. They make their own assertions."""

import linecache
import re
from pathlib import Path

import pytest

import workbench as wb

ROOT = Path(__file__).parent.parent
NEEDS_HAND_INS = "teaching.md"  # test_course.py supplies them


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page.name != NEEDS_HAND_INS], ids=lambda p: p.name
)
def test_the_examples_run_as_written(page, tmp_path, monkeypatch):
    if page.name == "many-gpus.md":
        pytest.importorskip("distributed")
    if page.name == "from-triton-autotune.md":
        pytest.importorskip("triton")
    monkeypatch.chdir(tmp_path)
    # Triton reads a function's source, which a notebook keeps in linecache.
    code, name = "\n".join(examples(page)), f"<{page.name}>"
    monkeypatch.setitem(linecache.cache, name, (len(code), None, code.splitlines(keepends=True), name))
    exec(compile(code, name, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_api_page_has_every_public_name():
    listed = set(re.findall(r"`wb\.(\w+)`", (ROOT / "docs/api.md").read_text()))
    assert listed == set(dir(wb)) - {"__version__"}
