"""Re-tune on save, through the panel's widgets."""

import threading

import numpy as np
from panels.panel_driver import Driver

import workbench as wb

SOURCE = """#include <unistd.h>
#include "pause.h"
void one(float *y) { usleep(PAUSE); *y = 1; }
"""


def test_saves_start_from_the_last_winners_and_outlast_a_mistake_and_a_hang(tmp_path):
    (path := tmp_path / "one.c").write_text(SOURCE)
    (header := tmp_path / "pause.h").write_text("#define PAUSE (V == 1 ? 0 : 20000)\n")
    kernel = wb.Kernel(path, "one", args={"y": np.zeros(1, np.float32)}, expect=[1], knobs={"V": [0, 1]})
    driver = Driver(panel := wb.Workbench(kernel=kernel))
    driver.fill(**{"Re-tune on save": True})

    def expect(words):
        driver.wait_until(lambda: words in driver.text)
        driver.wait_for_end()

    driver.editor("Source").saves += 1
    expect("with V=1.")
    stored = len(wb.History().rows())
    path.write_text(SOURCE.replace("*y = 1;", "*y = ;"))
    expect("Not tuned")
    assert len(wb.History().rows()) == stored

    path.write_text(SOURCE.replace("*y = 1;", "for (;;) pause();"))
    driver.wait_until(lambda: "Tuning…" in driver.text)
    header.write_text("#define PAUSE (V == 0 ? 0 : 20000)\n")
    path.write_text(SOURCE)
    expect("with V=0. Before:")
    assert list(panel.frame.config) == ['{"V": 1}', '{"V": 0}']

    header.write_text("#define PAUSE (V == 1 ? 0 : 30000)\n")
    expect("with V=1. Before:")
    panel.close()
    driver.wait_until(lambda: all(thread.name != "workbench-retune" for thread in threading.enumerate()))
