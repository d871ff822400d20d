"""The code in the README and the docs runs, their links lead somewhere, and the reference has every public name."""

import re

import pytest

import tfp_banana as banana
from tests.helpers import ROOT

TEXTS = {
    path: path.read_text(encoding="utf-8")
    for pattern in ("*.md", "docs/*.md", "colab/*.md", "benchmarks/*.md", "saved_priors/*.md")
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
    pages = {path.name for path in ROOT.glob("docs/*.md")} - {"index.md", "api.md"}
    assert not [name for name in pages if f"(docs/{name})" not in TEXTS[ROOT / "README.md"]]


def test_the_manual_is_short_and_has_no_example_that_is_not_run():
    manual = {path.name: text for path, text in TEXTS.items() if path.parent.name == "docs" and path.name != "api.md"}
    assert sum(len(text.split()) for text in manual.values()) <= 20_000
    prose = (re.sub(r"```.*?```", "", text, flags=re.DOTALL) for text in manual.values())
    assert not [line for text in prose for line in text.splitlines() if line.startswith("    ")]
    assert [name for name, text in manual.items() if "```py\n" in text] == ["networks.md"]  # `make test-hub` runs it.


def test_the_reference_has_every_public_name():
    text = TEXTS[ROOT / "docs" / "api.md"]
    named = {*re.findall(r"^::: tfp_banana\.(\w+)", text, re.M), *re.search(r"members: \[(.*)\]", text)[1].split(", ")}
    assert named == set(banana.__all__)
