"""The code in the README and the docs runs, their links lead somewhere, and the reference is current."""

import re

import pytest

from docs import make_api
from tests.helpers import ROOT

TEXTS = {
    path: path.read_text(encoding="utf-8")
    for pattern in ("*.md", "docs/*.md", "colab/*.md", "saved_priors/*.md")
    for path in sorted(ROOT.glob(pattern))
}
PAGES = {
    path.relative_to(ROOT).as_posix(): re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    for path, text in TEXTS.items()
}


@pytest.mark.slow
@pytest.mark.every_case
@pytest.mark.parametrize("page", [name for name, blocks in PAGES.items() if blocks])
def test_the_code_of_a_page_runs_without_a_knowledge_warning(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(PAGES[page]), {})
    assert "nan" not in re.findall(r"\w+", capsys.readouterr().out.lower())


def test_every_link_has_its_file_and_heading():
    def anchors(path):
        return {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", TEXTS[path], re.M)}

    for path, text in TEXTS.items():
        for name, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", text):
            target = (path.parent / name).resolve() if name else path
            assert target.exists() and (not anchor or anchor in anchors(target)), (path.name, name, anchor)


def test_the_readme_lists_every_page():
    assert all(f"(docs/{path.name})" in TEXTS[ROOT / "README.md"] for path in ROOT.glob("docs/*.md"))


def test_the_reference_holds_what_the_docstrings_say():
    assert make_api.PAGE.read_text("utf-8") == make_api.page(), "run: python docs/make_api.py"
