"""Runs each lesson in its quick mode, in a real kernel, and the teacher's page on what a student hands in."""

import json
import os
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from course.tried_answers import ANSWERS, CORRECT, code_that_tries
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from panels.own_kernel import kernel_manager

from workbench import course
from workbench.engines.registry import why_no_gpu
from workbench.models.tuned_model import has_pytorch

ROOT = Path(__file__).parents[1]
LESSONS = sorted((ROOT / "notebooks").glob("[0-9]*.ipynb"))


def tagged(notebook, tag):
    (cell,) = (cell for cell in notebook.cells if tag in cell.metadata.get("tags", ()))
    return cell


def python_in(markdown):
    return "\n".join(re.findall(r"```python\n(.*?)```", markdown, re.DOTALL))


def printed(cell):
    return "".join(output.text for output in cell.outputs if output.get("name") == "stdout")


def execute(notebook, folder):
    manager = kernel_manager(AsyncKernelManager, folder)
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    env = {"WORKBENCH_QUICK": "1"} | os.environ | {"PYTHONPATH": paths, "IPYTHONDIR": str(folder / "ipython")}
    env["TORCHINDUCTOR_VEC_ISA_OK"] = "1"  # or it builds a probe for each vector instruction set
    NotebookClient(notebook, km=manager, timeout=300).execute(cwd=str(folder), env=env, cleanup_kc=True)


@pytest.mark.parametrize("path", LESSONS, ids=lambda path: path.stem)
def test_a_lesson_runs_and_its_solution_is_right(path, tmp_path, monkeypatch, history):
    if "pytorch" in path.stem and not has_pytorch():
        pytest.skip("PyTorch is not installed")
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    check, solution = tagged(notebook, "check"), tagged(notebook, "solution")
    assert solution.source.startswith("<details>") and tagged(notebook, "exercise").source.endswith("= ...")
    solved = nbformat.v4.new_code_cell(f"{python_in(solution.source)}\n{check.source}")
    variable = tagged(notebook, "exercise").source.removesuffix(" = ...")
    tried = nbformat.v4.new_code_cell(code_that_tries(path.stem, variable, check.source))
    place = notebook.cells.index(solution)
    notebook.cells[place:place] = solved, tried
    execute(notebook, tmp_path)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert "Not answered yet" in printed(check) and "Correct." in printed(solved)
    for answer, said in json.loads(printed(tried)).items():
        words = ANSWERS[path.stem][answer]
        assert words in said and (CORRECT in said) == (words == CORRECT), answer
        assert not ("stop at n" in said and answer != "SOURCE"), answer
    assert any("application/vnd.plotly.v1+json" in output.get("data", ()) for output in outputs)
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    assert not history.exists()  # the student's own is left alone
    if why_no_gpu():
        assert any(re.search("cpu engine|were recorded on", output.get("text", "")) for output in outputs)
    if (tmp_path / "hand-in.html").exists():
        monkeypatch.chdir(tmp_path)
        run_the_teachers_page()


def run_the_teachers_page():
    Path("hand-ins").mkdir()
    shutil.copy("hand-in.html", "hand-ins/student-a.html")
    exec(python_in((ROOT / "docs/teaching.md").read_text()), names := {})
    ((student, speedup),) = names["board"].frame[["student", "speedup"]].values
    assert student == "student-a" and f"{speedup:.2f}×" in Path("class.html").read_text()


def test_a_wrong_answer_stops_with_its_hint():
    with pytest.raises(AssertionError, match="Count again"):
        course.check(3, lambda answer: answer == 4, "Count again.")
