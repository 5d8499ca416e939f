import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"(?:Save this as `([^`]+)`[^`]*?)?```(\w+)\n(.*?)```", re.DOTALL)


def blocks(page, language):
    """Those that the reader is to run, and not to save."""
    found = BLOCK.findall(page.read_text())
    return [text for name, kind, text in found if kind == language and not name]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") or blocks(page, "sh")],
    ids=lambda page: page.name,
)
def test_a_pages_commands_and_then_its_code_run(page, command, run_script, tmp_path):
    for name, _, text in BLOCK.findall(page.read_text()):
        if name:
            (tmp_path / name).write_text(text)
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for block in blocks(page, "sh"):
        # These are what run the tests.
        if block.startswith("make "):
            continue
        for line in block.splitlines() if block.startswith("rlcore ") else [block]:
            if line.startswith("rlcore "):
                # In this process, which has imported torch already.
                command(shlex.split(line, comments=True)[1:])
            else:
                subprocess.run(["bash", "-ec", line], cwd=tmp_path, env=variables, check=True)
    if code := blocks(page, "python"):
        assert run_script("\n".join([*code, "print('done')"])).endswith("done\n")


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / (path or page.name)).read_text(errors="replace")
            headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
            assert not anchor or anchor in [
                re.sub(r"[^\w-]", "", h.replace(" ", "-")) for h in headings
            ], (page.name, anchor)
