from helpers import ROOT, run_python

CALLS = ROOT / "tests" / "typed_calls.py"


def test_mypy_follows_the_calls(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert "no issues found in 1 source file" in run_python("-m", "mypy", CALLS, timeout=900)


def test_the_calls_run():
    assert run_python(CALLS) == ""
