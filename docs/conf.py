"""Sphinx's configuration, for `make docs`.

The source folder is the repository's root, so a relative link leads to the same file in the site
as on a git host. A link to a file that is no page becomes a download.
"""

import re
from pathlib import Path

from docutils import nodes
from sphinx.addnodes import pending_xref
from sphinx.application import Sphinx

project = html_title = "Stepwell"
extensions = ["myst_parser"]
root_doc = "docs/index"
include_patterns = ["*.md", "bench/*.md", "docs/**.md", "examples/README.md"]
exclude_patterns = [".*", "stepwell", "tests"]

myst_heading_anchors = 4
highlight_language = "text"
# An example's first line may name its file, in a comment that JSON does not allow.
suppress_warnings = ["misc.highlighting_failure"]
html_theme = "furo"
html_copy_source = html_show_copyright = html_use_index = False


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """Make each section of the index a group of the sidebar, with the pages that it links to."""
    if name == "README":
        source[0] = f"---\norphan: true\n---\n{source[0]}"
    if name == root_doc:
        for section in source[0].split("\n## ")[1:]:
            caption = section.partition("\n")[0]
            pages = "\n".join(re.findall(r"\]\(([^)#:]+)\.md\)", section))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n{pages}\n```\n"


def unlink_unpublished(app: Sphinx, page: nodes.document) -> None:
    """Keep only the text of a link to a folder, or to Markdown that exists but is no page."""
    for link in list(page.findall(pending_xref)):
        target, domain = link["reftarget"], link["refdomain"]
        is_folder = not domain and Path(app.srcdir, link["refdoc"]).parent.joinpath(target).is_dir()
        if is_folder or (domain == "doc" and target not in app.env.found_docs):
            link.replace_self(link.children)


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
    app.connect("doctree-read", unlink_unpublished)
