import importlib
import sys

CALLER = """
from sample_inner import STEP, inner
from ffengine.core.compiled import kernel

@kernel
def outer(x):
    return inner(x) + STEP
"""
INNER = """
from ffengine.core.compiled import kernel
STEP = {step}

@kernel
def inner(x):
    return {factor} * x
"""


def test_a_cached_kernel_follows_what_it_uses_from_other_files(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "sample.py").write_text(CALLER)
    for step, factor in ((1, 2), (5, 2), (5, 3)):
        (tmp_path / "sample_inner.py").write_text(INNER.format(step=step, factor=factor))
        assert importlib.import_module("sample").outer(10) == 10 * factor + step
        del sys.modules["sample"], sys.modules["sample_inner"]
