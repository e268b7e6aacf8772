"""The output of the manual's commands that need a GPU.

A `console` block below the line `<!-- measured -->` is theirs. Its commands run in order in an
empty folder, and any picture that they leave there becomes the manual's.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from parts import PICTURES, ROOT, ROWS, pages

FILE = ROWS / "transcripts.json"
_BLOCK = re.compile(r"(?<=<!-- measured -->\n```console\n).*?(?=^```)", re.DOTALL | re.MULTILINE)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)
_PROGRAMS = {"tileprof": [sys.executable, "-P", "-m", "tileprof"], "python": [sys.executable]}


def arguments(command: str) -> list[str]:
    """Return its words, with this Python in place of the programs' names."""
    words = shlex.split(command.replace("\\\n", ""))
    return [x for word in words for x in _PROGRAMS.get(word, [word])]


def _stored() -> dict[str, str]:
    return json.loads(FILE.read_text()) if FILE.exists() else {}


def _key(block: str) -> str:
    return "\n".join(_COMMAND.findall(block))


def run(block: str) -> str:
    with TemporaryDirectory() as folder:
        Path(folder, "examples").symlink_to(ROOT / "examples")
        text = ""
        for command in _COMMAND.findall(block):
            print(f"$ {command}", flush=True)
            both = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            done = subprocess.run(arguments(command), cwd=folder, text=True, **both)
            if done.returncode:
                sys.exit(done.stdout)
            text += f"$ {command}\n{done.stdout}"
        for picture in Path(folder).glob("*.png"):
            shutil.copy(picture, PICTURES)
    return re.sub(r" +\n", "\n", text).rstrip() + "\n"


def _blocks() -> dict[str, str]:
    return {_key(x): x for page in pages() for x in _BLOCK.findall(page.read_text())}


def are_stored() -> bool:
    return _blocks().keys() <= _stored().keys()


def measure() -> None:
    """Run the blocks that have no stored output."""
    blocks = _blocks()
    stored = {key: text for key, text in _stored().items() if key in blocks}
    for key, block in blocks.items():
        stored[key] = stored.get(key) or run(block)
        FILE.write_text(json.dumps(stored, indent=1, ensure_ascii=False) + "\n")


def filled(page: str) -> str:
    """A block that has never run is a KeyError."""
    stored = _stored()
    return _BLOCK.sub(lambda block: stored[_key(block[0])], page)
