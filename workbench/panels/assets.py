"""The scripts and the style sheet that the widgets send to the page."""

from pathlib import Path


def asset(name: str) -> str:
    return (Path(__file__).parent / "static" / name).read_text(encoding="utf-8")
