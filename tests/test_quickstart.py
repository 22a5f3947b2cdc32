"""This test follows docs/quickstart.md as a reader would, with the page's files and commands.

The page keeps to these conventions:

- A code block that follows "Save this as `NAME`" is the text of that file.
- In a `console` block, a line that begins with `$` is a command, and the lines below it are its
  output. A line of `...` stands for any number of lines.
- A command exits with 0, unless it ends in a comment such as `# exit status 1`.
- Any other `yaml` block holds keys that replace those of `policy.yaml`.
"""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
import yaml

from tests import ROOT

PAGE = (ROOT / "docs/quickstart.md").read_text()
PROSE_AND_BLOCK = re.compile(r"(.*?)^```(\w+)\n(.*?)^```\n", re.DOTALL | re.MULTILINE)
COMMAND_AND_OUTPUT = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
STATUS_WAIT_SECONDS = 120


def normalized_lines(text):
    """Return the lines of a text, with every number as N and every run of spaces as one."""
    text = re.sub(r"[-+]?\d+(?:[.,]\d+)*", "N", text)
    return [" ".join(line.split()) for line in text.splitlines()]


def agrees(shown, printed):
    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else re.escape(line) + "\n"
        for line in normalized_lines(shown)
    )
    return re.fullmatch(pattern, "".join(f"{line}\n" for line in normalized_lines(printed)))


class Reader:
    """A `Reader` has a folder, one terminal for the daemon and another for all other commands."""

    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        self.daemon = None
        self.finished = []
        self.env = {
            name: value for name, value in os.environ.items() if not name.startswith("SHIFTWATCH_")
        }
        self.env |= {"SHIFTWATCH_LISTEN": "127.0.0.1:0", "PYTHONPATH": str(ROOT), "COLUMNS": "200"}

    def type(self, command, shown):
        words = shlex.split(command, comments=True)
        subcommand = words[1] if words[0] == "shiftwatch" else None
        if subcommand:
            words = [sys.executable, "-m", "monitor", *words[1:]]
        if subcommand == "run":
            self.daemon = subprocess.Popen(words, cwd=self.folder, env=self.env)
            self.cleanup.enter_context(self.daemon)
            self.cleanup.callback(self.daemon.kill)
            return

        comment = re.search(r"# exit status (\d)$", command)
        status = int(comment[1]) if comment else 0
        # The page tells its reader to wait before `status`. The test asks again instead.
        deadline = time.monotonic() + (STATUS_WAIT_SECONDS if subcommand == "status" else 0)
        while True:
            done = self.run(words)
            if done.returncode == status and agrees(shown, done.stdout):
                self.finished.append((subcommand, status))
                return
            if time.monotonic() >= deadline:
                pytest.fail(
                    f"$ {command}\nThe page shows:\n{shown}\n"
                    f"It exited with {done.returncode} and printed:\n{done.stdout}{done.stderr}",
                    pytrace=False,
                )
            time.sleep(1)

    def run(self, words):
        return subprocess.run(
            words, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=300
        )

    def stop_daemon(self):
        self.daemon.send_signal(signal.SIGINT)
        assert self.daemon.wait(60) == 0

    def edit_policy(self, keys):
        """Replace some keys and validate the policy. Without `--probe`, no endpoint is called."""
        policy = self.folder / "policy.yaml"
        policy.write_text(yaml.safe_dump(yaml.safe_load(policy.read_text()) | keys))
        self.type("shiftwatch check policy.yaml", "...\n")


@pytest.mark.slow
def test_the_quickstart_leads_to_an_alert_and_a_gate(tmp_path):
    with ExitStack() as cleanup:
        reader = Reader(tmp_path, cleanup)
        for prose, language, block in PROSE_AND_BLOCK.findall(PAGE):
            if "Ctrl-C" in prose:
                reader.stop_daemon()
            if saved := re.search(r"Save\s+this\s+as\s+`(.+?)`", prose):
                (tmp_path / saved[1]).write_text(block)
            elif language == "yaml":
                reader.edit_policy(yaml.safe_load(block))
            else:
                assert language == "console", f"The test cannot follow this block:\n{block}"
                for command, shown in COMMAND_AND_OUTPUT.findall(block):
                    reader.type(command, shown)
        assert reader.daemon.returncode == 0
    assert {("status", 0), ("status", 1), ("gate", 1), ("gate", 0)} <= set(reader.finished)


def test_shown_output_may_differ_only_in_numbers_spacing_and_marked_gaps():
    shown = "fell by -73 points\n...\nIncident 1, firing.\n"
    assert agrees(shown, "fell  by -8.5 points \nan example\nIncident 1,200, firing.\n")
    assert not agrees(shown, "rose by -73 points\nIncident 1, firing.\n")
    assert not agrees(shown, "fell by -73 points\nIncident 1, firing.\nanother line\n")
