"""Someone who types the manual's blocks as they stand, and looks at what they print."""

import re
import time

from hosts import Host
from pages import Block, Failure, Manual


class Reader:
    def __init__(self, manual: Manual) -> None:
        self.manual = manual
        self.followed: set[Block] = set()

    def follow(
        self, host: Host, page: str, words: str, *shown: str, **filled_in: str
    ) -> str:
        """Runs the block of `docs/PAGE.md` that holds the words.

        Its output must match each pattern that is `shown`. `filled_in` has the values
        of the page's placeholders, such as TOKEN.
        """
        block = self.manual.block(f"docs/{page}.md", words)
        return self.type_in(host, block, *shown, **filled_in)

    def type_in(self, host: Host, block: Block, *shown: str, **filled_in: str) -> str:
        script, started = block.text, time.monotonic()
        for placeholder, value in filled_in.items():
            script = script.replace(placeholder, value)
        try:
            output = expect(host.run(script), *shown)
        except Failure as failure:
            raise Failure(f"{block}: {failure}") from None
        self.followed.add(block)
        print(
            f"{time.monotonic() - started:5.1f} s  {block} on {host.name}", flush=True
        )
        return output


def expect(output: str, *patterns: str) -> str:
    for pattern in patterns:
        if not re.search(pattern, output, re.MULTILINE):
            raise Failure(f"nothing matches {pattern!r} in:\n{output}")
    return output
