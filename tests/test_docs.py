"""Each page's Python blocks run in order, and print what their whole-line comments say."""

import re
from operator import attrgetter
from pathlib import Path

import pytest
from matplotlib import pyplot

import subcca

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_examples_print_what_they_say(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    code = code_of(page)
    exec(compile(code, str(page), "exec"), {})
    printed = [line.rstrip() for line in capsys.readouterr().out.splitlines()]
    assert printed == re.findall(r"^#(?: (.*))?$", code, re.MULTILINE)


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for target in re.findall(r"\]\(([^):]+)\)", page.read_text()):
            name, _, anchor = target.partition("#")
            path = page.parent / name if name else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)$", path.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings
                ], (
                    page.name,
                    target,
                )


def test_the_index_of_the_papers_names_real_functions_and_tests():
    page = (ROOT / "docs" / "theory.md").read_text()
    source = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    rows = re.findall(r"^\| .* \| (`.*`) \| `(test_\w+)` \|$", page, re.MULTILINE)
    assert len(rows) > 25
    for functions, test in rows:
        assert f"def {test}(" in source
        assert all(map(callable, (attrgetter(f)(subcca) for f in re.findall("`(.*?)`", functions))))
