import pytest
from plans.test_plan_manuals import test_the_examples_run_as_written as run_examples


@pytest.mark.parametrize("page", ["history.md", "comparing.md", "reports.md", "from-kernel-tuner.md"])
def test_the_examples_run_as_written(page, tmp_path, monkeypatch):
    run_examples(page, tmp_path, monkeypatch)
