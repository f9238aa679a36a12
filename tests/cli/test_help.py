import re
import subprocess
import sys

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from stepwell.cli.main import app


def help_of(*command):
    done = CliRunner().invoke(app, [*command, "--help"], env={"COLUMNS": "200"})
    assert done.exit_code == 0
    return done.output


def test_every_command_stands_in_a_section_and_the_first_steps_come_first():
    commands = get_command(app).commands
    assert [name for name, command in commands.items() if not command.rich_help_panel] == []
    assert re.search(r"Start here.*demo.*init.*dev.*Run skills.*Operate", help_of(), re.DOTALL)


@pytest.mark.parametrize("command", ["", "run", "init", "runs", "runs move"])
def test_flag_shows_no_value_and_repeated_option_no_list(command):
    text = help_of(*command.split())
    assert "--help" in text
    assert not re.search(r"<bool>|<list|\[\[", text)


def test_ctrl_c_while_the_command_still_imports_prints_no_traceback():
    program = """
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, details):
    if event == "import" and details[0] == "typer":
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
runpy.run_module("stepwell", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (130, b"")
