"""A MkDocs hook for links that leave docs/.

Pages link to the rest of the repository as on a git host. The site gets a copy of each such
file under repository/, so those links work there too, and MkDocs checks them like any other.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

REPOSITORY = Path(__file__).resolve().parents[2]
DOCS = REPOSITORY / "docs"
RELATIVE_LINK = re.compile(r"(?<=\]\()[\w.][\w./-]*(?=[#)])")


def source_of(file: File) -> Path:
    return Path(file.abs_src_path or "").resolve()


def place_in_site(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return os.path.relpath(path, DOCS)
    return f"repository/{os.path.relpath(path, REPOSITORY)}"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    unread = list(files.documentation_pages())
    while unread:
        page = unread.pop()
        for link in RELATIVE_LINK.findall(page.content_string):
            target = (source_of(page).parent / link).resolve()
            place = place_in_site(target)
            is_ours = target.is_relative_to(REPOSITORY) and target.is_file()
            if is_ours and place not in files.src_uris:
                file = File(
                    place,
                    src_dir=None,
                    dest_dir=config.site_dir,
                    use_directory_urls=config.use_directory_urls,
                    inclusion=InclusionLevel.NOT_IN_NAV,
                )
                file.abs_src_path = str(target)
                files.append(file)
                if file.is_documentation_page():
                    unread.append(file)
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    def relink(link: re.Match[str]) -> str:
        target = (source_of(page.file).parent / link[0]).resolve()
        return os.path.relpath(place_in_site(target), Path(page.file.src_uri).parent)

    return RELATIVE_LINK.sub(relink, markdown)
