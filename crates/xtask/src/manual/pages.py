"""The manual's pages: their shell blocks and their links."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
SHELLS = ("sh", "bash", "shell")


class Failure(Exception):
    """The manual and the product disagree."""


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.page}:{self.line}"


class Manual:
    def __init__(self, root: Path) -> None:
        self.root = root
        paths = [root / "README.md", *sorted(root.glob("docs/**/*.md"))]
        self.pages = {str(path.relative_to(root)): path.read_text() for path in paths}
        self.blocks = [
            Block(page, text.count("\n", 0, fenced.start()) + 1, fenced[2])
            for page, text in self.pages.items()
            for fenced in FENCED.finditer(text)
            if fenced[1] in SHELLS
        ]

    def block(self, page: str, words: str) -> Block:
        """The page's one block that holds the words."""
        found = [b for b in self.blocks if b.page == page and words in b.text]
        if len(found) != 1:
            raise Failure(f"{page} has {len(found)} blocks with {words!r}, not one")
        return found[0]

    def broken_links(self) -> Iterator[str]:
        reached = {self.root / "README.md"}
        for page, text in self.pages.items():
            prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", text))
            for link in re.findall(r"\]\(([^)\s]+)\)", prose):
                if re.match(r"\w+:", link):
                    continue
                path, _, anchor = link.partition("#")
                target = self.root / page
                if path:
                    target = (target.parent / path).resolve()
                    reached.add(target)
                if not target.exists():
                    yield f"{page} links to {link}, and there is no such file"
                elif anchor and anchor not in anchors(target):
                    yield f"{page} links to {link}, and there is no such heading"
        for page in self.pages:
            if self.root / page not in reached:
                yield f"no page links to {page}"


def anchors(page: Path) -> set[str]:
    """As GitHub makes them, for the first heading of each name."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}
