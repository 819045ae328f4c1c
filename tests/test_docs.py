import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from batonpass.cli import build_app
from scripts import api_reference, build_docs
from tests.support import pages

ROOT = Path(__file__).parent.parent
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = sorted([*ROOT.glob("*.md"), *MANUAL, *ROOT.glob("examples/*/*.md")])


def name(page):
    return str(page.relative_to(ROOT))


def blocks(page, *languages):
    found = pages.BLOCK.findall(page.read_text())
    return [source for language, source in found if language in languages]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name)
def test_every_example_runs(page, tmp_path):
    done = subprocess.run(
        [sys.executable, pages.__file__, page], cwd=tmp_path, capture_output=True, text=True
    )
    if page.name == "intent.md" and "huggingface_hub" in done.stderr:
        pytest.skip("the embedding model cannot be downloaded")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("topic", ["cli", "compare", "diagrams", "proofs", "writing-a-pattern"])
def test_the_references_commands_run_on_the_support_desk(topic, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/support_desk", tmp_path, dirs_exist_ok=True)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    page = ROOT / f"docs/reference/{topic}.md"
    scripts = [source for source in blocks(page, "sh") if "API_KEY" not in source]
    sessions = [source for source in blocks(page, "console") if "batonpass chat" not in source]
    assert scripts or sessions
    for script in scripts:
        subprocess.run(["sh", "-ec", script], env=pages.environment(), check=True)
    for session in sessions:
        pages.run_console(session)


def test_a_console_block_that_shows_the_wrong_output_fails():
    pages.run_console("$ echo one two three\none ... three\n")
    with pytest.raises(AssertionError):
        pages.run_console("$ echo one two three\none three\n")


def test_every_command_line_has_only_real_commands_and_options():
    """This covers those that cannot run here, since they need a key or never end."""
    commands = typer.main.get_command(build_app()).commands
    shell = "\n".join(source for page in PAGES for source in blocks(page, "sh", "console"))
    lines = re.findall(r"^(?:\$ )?batonpass (\w.*)", shell.replace("\\\n", " "), re.MULTILINE)
    assert len(lines) > 20
    for command, *words in (shlex.split(line, comments=True) for line in lines):
        known = {name for p in commands[command].params for name in p.opts + p.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= known, [command, *words]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            text = pages.BLOCK.sub("", target.read_text())
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, f"{path}#{anchor}"


def test_the_tutorial_and_the_guides_stay_short():
    assert sum(len(page.read_text().split()) for page in filter(pages.teaches, MANUAL)) < 15_000


def test_every_page_is_in_the_navigation():
    navigation = str(tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"])
    wanted = [page.relative_to(ROOT / "docs").as_posix() for page in MANUAL]
    wanted += [f"api/{module}.md" for module in api_reference.MODULES]
    assert [page for page in wanted if repr(page) not in navigation] == []


@pytest.mark.parametrize("module", api_reference.MODULES)
def test_every_public_name_argument_and_field_is_described(module):
    entries = api_reference.entries(module)
    assert [name for entry in entries for name in api_reference.undocumented(entry)] == []


def test_the_api_reference_shows_a_choice_of_values_as_one_list():
    assert "'cancelled', 'failed', 'running', 'crashed'" in api_reference.page("batonpass")


def test_the_api_reference_has_every_pinned_name():
    entries = {
        f"{module}.{entry.name}": entry
        for module in api_reference.MODULES
        for entry in api_reference.entries(module)
    }

    def members(entry):
        own = {part.name.split(".")[-1] for part in entry.members + entry.fields + entry.arguments}
        bases = [other for other in entries.values() if other.name in entry.bases]
        return own.union(*map(members, bases))

    pinned = re.findall(r"^batonpass[\w.]+", (ROOT / "tests/public_surface.txt").read_text(), re.M)
    for name in (name for name in pinned if name not in entries):
        owner, _, member = name.rpartition(".")
        assert member in members(entries[owner]), name


def test_the_site_builds_strictly_and_loads_nothing_from_elsewhere(tmp_path):
    site = build_docs.build(tmp_path)

    assert "stays_possible" in (site / "search.json").read_text()
    for page in site.rglob("*.html"):
        assert not re.search(r'<(script|link|img)[^>]*(src|href)="(https?:)?//', page.read_text())
        assert 'class="mermaid"' not in page.read_text()  # The theme would fetch its script.
