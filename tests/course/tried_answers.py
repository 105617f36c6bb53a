"""For each lesson, answers as students might write them, and words that its check must then say.

They are evaluated in the lesson's own kernel, where `right` is the solution's answer.
"""

CORRECT = "Correct."

ANSWERS = {
    "01-tour": {
        "round(right, 2)": CORRECT,
        "f'{right:.1f}'": CORRECT,
        "np.float32(right)": CORRECT,
        "f'{right:.3f}x'": CORRECT,
        "100 * right": "percentage",
        "3 * right + 7": "Divide the largest",
        "0": "Divide the largest",
        "True": "one number, not the bool True",
        "ours.time_us / ours.time_us.min()": "one number, not a value of type Series",
    },
    "02-timing": {
        "[right]": CORRECT,
        "(clocks.Stopwatch / clocks.Events).head(1)": CORRECT,
        "right * 1.04": CORRECT,
        "right * 1.2 + 1e-5": "time_us plus its host_latency_us",
        "right - 1": "time_us plus its host_latency_us",
        "1 / right": "upside down",
        "None": "one number, not None",
    },
    "03-tiles": {
        "[[40, 40], [0, 0, 0], [0, 0, 8]]": CORRECT,
        "[[40, 20], [10, 0, 0], [0, 0, 8]]": CORRECT,
        "[[0, 0], [10, 10], [0, 0, 0]]": CORRECT,
        "[[20, 20], [10]]": CORRECT,
        "[[20, 20]]": CORRECT,
        "str(right)": CORRECT,
        "tuple(map(tuple, right))": CORRECT,
        "__import__('numpy').array([[40, 40, 0], [10, 10, 0], [0, 0, 8]])": CORRECT,
        "[[8, 8], [0, 0, 0], [0, 0, 8]]": "8×8 register tile does 4 multiply-adds",
        "[[40, 40], [1, 0, 0], [0, 0, 8]]": "1×40 register tile",
        "[[32, 32], [16, 16, 0], [0, 0, 8]]": "wastes 7.5%",
        "[[40, 40], [10, 10, 4]]": "entry for K must be 0",
        "[[40, 40], [10.5, 10]]": "whole numbers",
        "[40, 40]": "must be a list of sizes",
        "0": "a list of levels",
        "None": "a list of levels",
    },
    "04-matmul-ladder": {
        "85": CORRECT,
        "85.3": CORRECT,
        "'85'": CORRECT,
        "np.int64(85)": CORRECT,
        "86": CORRECT,
        "90": "one multiply-add",
        "right / 2": "one multiply-add",
        "[85, 0.25]": "one number, not the list",
        "'many'": "one number, not the str 'many'",
    },
    "05-graphs-and-solvers": {
        "right.tolist()": CORRECT,
        "right.astype(float).round(4)": CORRECT,
        "exact": "Round both operands",
        "right.astype(ml_dtypes.bfloat16)": "keep the result in float32",
        "right[0]": "with the shape (64, 64), not a value of type ndarray and shape (64,)",
        "right * np.nan": "NaN",
        "{'y': right}": "not the dict",
        "0": "not the int 0",
        "'A @ B'": "not the str",
        "None": "not None",
    },
    "06-benchmarking-and-waiting": {
        "wb.plan(g, engine='cpu', history=False, tiles=right.tiles[0])": CORRECT,
        "wb.plan(g, engine='cpu', history=history)": "bytes of workspace, and the limit is",
        "wb.plan(g, engine='cpu', history=False, tiles=[[3, 5], [3, 5], [0, 0, 3]])": "none of the trials",
        "config": "a plan, made by wb.plan, not the dict",
        "fitting.iloc[0]": "a plan, made by wb.plan",
        "None": "not None",
    },
    "07-your-own-kernel": {
        "SOURCE": "both inner loops must also stop at n",
        "right.replace('&& j < n', '&& j < m')": "it does not compile:",
        "right.replace('j * n + i', 'i * n + j')": "the fault is not at the edges",
        "right.replace('void transpose', 'void mended')": "transpose",
        "entry": "the C source, as text",
        "None": "not None",
    },
    "08-sets-and-reports": {
        "f' {right}\\n'": CORRECT,
        "theirs.nlargest(1, 'time_us').problem": CORRECT,
        "theirs.problem[theirs.time_us.idxmin()]": "Another problem took longer",
        "right[:20] + '...'": "cut that key short",
        "theirs.problem_name.iloc[0]": "No problem of the report has the key",
        "theirs.problem": "one problem's key, as text",
        "theirs.time_us.idxmax()": "one problem's key, as text",
        "None": "not None",
    },
    "09-triton": {
        "str(right)": CORRECT,
        "227 / 32": "only whole stages count",
        "14": "two bytes each",
        "None": "one number, not None",
    },
    "10-attention": {
        "right.tolist()": CORRECT,
        "right.astype(np.float32)": CORRECT,
        "outs.sum(0) / totals.sum()": "subtracted its own maximum",
        "(outs / totals[:, None]).mean(0)": "subtracted its own maximum",
        "right * np.nan": "NaN",
        "outs": "with the shape (64,)",
        "None": "not None",
    },
    "12-profiling": {
        "4": CORRECT,
        "8": "busiest bank",
        "None": "one number, not None",
    },
    "11-pytorch-model": {
        "str(right)": CORRECT,
        "1.5": "Only the 6 ms shrink",
        "0.8": "upside down",
        "None": "one number, not None",
    },
}

_TRY_EACH = """
import contextlib, io, json

right, said = {variable}, {{}}
for written in {answers!r}:
    {variable} = eval(written)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            exec({check!r})
        except course.WrongAnswer as fault:
            print(fault)
    said[written] = output.getvalue()
{variable} = right
print(json.dumps(said))
"""


def code_that_tries(lesson, variable, check):
    """It prints, as JSON, what the lesson's check cell said of each answer."""
    return _TRY_EACH.format(variable=variable, answers=list(ANSWERS[lesson]), check=check)
