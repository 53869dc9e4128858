"""Hooks for ProperDocs, so that the same Markdown works in the repository and in the site.

The pages link to files by their paths in the repository, but ProperDocs publishes only `docs/`. These
hooks add the README as the home page, publish every other file that a page links to, and point the links
there.
"""

import os
import re
from pathlib import Path
from typing import Any

import griffe
from properdocs.config.defaults import ProperDocsConfig
from properdocs.structure.files import File, Files, InclusionLevel
from properdocs.structure.pages import Page

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
HOME = ROOT / "README.md"
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")  # the path of a relative link, without its anchor


def on_files(files: Files, config: ProperDocsConfig) -> Files:
    """Add the README, and the files outside `docs/` that it or a page links to."""
    outside = {HOME}
    for page in (HOME, *DOCS.glob("*.md")):
        for link in LINK.findall(page.read_text(encoding="utf-8")):
            target = (page.parent / link).resolve()
            if target.is_file() and not target.is_relative_to(DOCS):
                outside.add(target)
    for path in sorted(outside):
        content = path.read_bytes() if path.suffix == ".png" else _as_page(path)
        file = File.generated(config, _address(path), content=content, inclusion=InclusionLevel.NOT_IN_NAV)
        files.append(file)
    return files


def on_page_markdown(markdown: str, page: Page, config: ProperDocsConfig, files: Files) -> str:
    """Point the links of a page in `docs/` at the site's copies."""
    return markdown if page.file.generated_by else _relinked(markdown, DOCS / page.file.src_uri)


def _address(path: Path) -> str:
    """Where a file of the repository lies in the site."""
    if path == HOME:
        return "index.md"
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    name = path.relative_to(ROOT).as_posix()
    return name if path.suffix in (".md", ".png") else f"{name}.md"


def _as_page(path: Path) -> str:
    """A Markdown file with the site's links, or any other text as a listing."""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return _relinked(text, path)
    title = f"# {path.relative_to(ROOT).as_posix()}"
    language = "python" if path.suffix == ".py" else "text"
    return f"{title}\n\n````{language}\n{text.rstrip()}\n````\n"


def _relinked(markdown: str, source: Path) -> str:
    """A link to a missing file is left as it is, for ProperDocs to report."""

    def relink(link: re.Match[str]) -> str:
        target = (source.parent / link[0]).resolve()
        if not target.is_file():
            return link[0]
        return Path(os.path.relpath(_address(target), Path(_address(source)).parent)).as_posix()

    return LINK.sub(relink, markdown)


class Docstrings(griffe.Extension):
    """Corrects Griffe, which reads the docstrings from the source without importing it."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Griffe shows `>>>` as code only under "Examples:", and our docstrings say "Example:"."""
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        """Where a function has its module's name, as `schwarz` does, the public name means the function."""
        for public in (pkg, pkg["extend"]):
            for name, member in list(public.members.items()):
                is_ours = member.is_alias and member.target_path.startswith(f"{pkg.name}.")
                if is_ours and member.is_module and name in member.members:
                    public.set_member(name, griffe.Alias(name, member.final_target[name]))
