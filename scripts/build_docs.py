"""Builds the manual as a site, in build/site. A broken link or anchor fails the build."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from scripts import api_reference

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
RELATIVE_LINK = re.compile(r"\]\((?!https?:)([^)#\s]+)")


def place_of(file: Path) -> Path:
    """Where a file stands among the site's pages. One from outside docs/ is under project/."""
    if file.is_relative_to(DOCS):
        return file.relative_to(DOCS)
    place = "project" / file.relative_to(ROOT)
    return place if file.suffix == ".md" else place.with_name(f"{place.name}.md")


def as_page(file: Path) -> str:
    text = file.read_text(encoding="utf-8")
    if file.suffix == ".md":
        return text
    return f"# `{file.relative_to(ROOT)}`\n\n````{file.suffix[1:]}\n{text}````\n"


def copy_page(file: Path, pages: Path) -> None:
    """Copies a page, and then each file that it links to, such as an example's source."""
    copy = pages / place_of(file)
    if copy.exists():
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.touch()

    def relink(link: re.Match[str]) -> str:
        target = (file.parent / link[1]).resolve()
        target = target / "README.md" if target.is_dir() else target
        copy_page(target, pages)
        return "](" + Path(os.path.relpath(pages / place_of(target), copy.parent)).as_posix()

    text = as_page(file)
    copy.write_text(RELATIVE_LINK.sub(relink, text) if file.suffix == ".md" else text, "utf-8")


def build(folder: Path) -> Path:
    """Builds the site under `folder`, and gives its path."""
    pages = folder / "pages"
    shutil.rmtree(pages, ignore_errors=True)
    shutil.copytree(DOCS, pages, ignore=shutil.ignore_patterns("*.md"))
    for page in DOCS.rglob("*.md"):
        copy_page(page, pages)
    (pages / "api").mkdir()
    for module in api_reference.MODULES:
        (pages / "api" / f"{module}.md").write_text(api_reference.page(module), "utf-8")
    shutil.copy(ROOT / "zensical.toml", folder)
    command = [sys.executable, "-m", "zensical", "build", "--strict", "--clean"]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "site"


if __name__ == "__main__":
    site = build(ROOT / "build")
    print(f"To read it: python -m http.server --bind 127.0.0.1 -d {os.path.relpath(site)}")
