"""The examples of each page run from top to bottom, and print what the page says."""

import doctest
import re
import sys
import types

import pytest
from helpers import ROOT, needs_tracing

BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[needs_tracing] * ("@torch.compile" in text))
        for page in PAGES
        if BLOCK.search(text := page.read_text())
    ],
)
def test_examples(page, monkeypatch):
    module = types.ModuleType(f"page_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(code, vars(module))
        else:
            test = doctest.DocTestParser().get_doctest(code, vars(module), page.name, None, 0)
            failed, attempted = runner.run(test, clear_globs=False)
            assert attempted and not failed
            vars(module).update(test.globs)
