import json
import os
import pty
import subprocess
import sys

import stepwell

PRELUDE = """
import logging, structlog
from stepwell.config.logging import configure_logging, ensure_logging
log = structlog.get_logger()
"""
FAILURE = """
def fail(password):
    raise ValueError("no luck")
try:
    fail("hunter" + "2")
except ValueError:
    log.exception("failed")
    logging.getLogger("library").exception("failed too")
"""


def run(code, stderr=subprocess.PIPE):
    command = [sys.executable, "-c", PRELUDE + code]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=stderr, text=True, check=True)


def as_ours(code):
    """Code that runs as if it stood in a module of the package."""
    return f"exec(compile({code!r}, {stepwell.__file__!r}, 'exec'))\n"


def test_piped_logs_are_json_lines_that_carry_the_bound_context():
    done = run("""
configure_logging("INFO")
configure_logging("info")
structlog.contextvars.bind_contextvars(run="r1", step="pay")
log.debug("too fine")
log.info("ours", odd={1, 2})
logging.getLogger("library").info("theirs %s", "too")
for chatty in ("httpx", "uvicorn.access"):
    logging.getLogger(chatty).info("chatter")
logging.getLogger("httpx").warning("trouble")
""")
    lines = [json.loads(line) for line in done.stderr.splitlines()]
    assert [line["event"] for line in lines] == ["ours", "theirs too", "trouble"]
    assert {(line["run"], line["step"]) for line in lines} == {("r1", "pay")}
    assert (lines[2]["level"], lines[2]["logger"]) == ("warning", "httpx")
    assert done.stdout == ""


def test_piped_tracebacks_show_no_local_variables():
    logged = run('configure_logging("info")' + FAILURE).stderr
    assert ["no luck" in json.loads(x)["exception"] for x in logged.splitlines()] == [True, True]
    assert "hunter2" not in logged


def test_terminal_logs_are_readable_and_cannot_command_the_terminal():
    screen, terminal = pty.openpty()
    run('configure_logging("info"); log.info("hi\\x1b[2J", who="\\x1b[2J")' + FAILURE, terminal)
    os.write(terminal, b"END")
    shown = ""
    while not shown.endswith("END"):
        shown += os.read(screen, 65536).decode()
    os.close(screen)
    os.close(terminal)
    assert "ValueError: no luck" in shown
    assert not any(unwanted in shown for unwanted in ('"event"', "\x1b[2J", "hunter2"))


def test_as_a_library_only_our_warnings_show_and_the_programs_own_lines_are_untouched():
    ours = as_ours("log.info('detail'); log.warning('trouble')")
    done = run(f"ensure_logging(); ensure_logging()\n{ours}log.info('their line')")
    assert [json.loads(line)["event"] for line in done.stderr.splitlines()] == ["trouble"]
    assert ["their line" in line for line in done.stdout.splitlines()] == [True]


def test_as_a_library_the_programs_own_configuration_is_kept():
    theirs = "structlog.configure(processors=[lambda _, __, line: 'theirs: ' + line['event']])"
    done = run(f"{theirs}\nensure_logging()\n" + as_ours("log.info('detail')"))
    assert (done.stdout, done.stderr) == ("theirs: detail\n", "")
