import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def saved_source(page, tmp_path):
    """The C++ that a page tells its reader to save."""
    for name, source in zip(
        re.findall(r"Save this as `(.*?)`", page.read_text()), blocks(page, "cpp"), strict=True
    ):
        (tmp_path / name).write_text(source)


@pages_with("python")
def test_a_pages_code_runs_from_top_to_bottom(page, saved_source, run_script):
    assert run_script("\n".join([*blocks(page, "python"), "print('done')"])).endswith("done\n")


@pages_with("sh")
def test_a_pages_commands_run(page, saved_source, tmp_path):
    commands = [block for block in blocks(page, "sh") if not block.startswith("make ")]
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    result = subprocess.run(
        ["bash", "-ec", "".join(commands)],
        cwd=tmp_path,
        env=variables,
        capture_output=True,
        text=True,
    )
    assert commands
    assert result.returncode == 0, result.stderr


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / (path or page.name)).read_text()
            headings = re.findall(r"^#+ (.*)", text.lower(), re.MULTILINE)
            assert not anchor or anchor in [
                re.sub(r"[^\w-]", "", h.replace(" ", "-")) for h in headings
            ], (page.name, anchor)
