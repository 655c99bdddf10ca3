"""The live display on a pseudo-terminal, read through a terminal emulator."""

import fcntl
import os
import select
import struct
import sys
import termios

import pyte
import pytest

ROWS = 40
# Makes the pseudo-terminal the controlling one, as a shell would have it.
ON_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0);"
    " os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


class Terminal:
    def __init__(self, project, words, columns, env):
        self.project = project
        self.master, self.slave = os.openpty()
        fcntl.ioctl(self.slave, termios.TIOCSWINSZ, struct.pack("4H", ROWS, columns, 0, 0))
        self.modes = termios.tcgetattr(self.master)
        self.screen = pyte.Screen(columns, ROWS)
        self.stream = pyte.ByteStream(self.screen)
        self.raw = b""
        self.process = project.spawn(
            [sys.executable, "-c", ON_TERMINAL, *words],
            env=os.environ | {"TERM": "xterm", "NO_COLOR": "", "PYTHONUTF8": "1"} | env,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
        )

    @property
    def text(self):
        while select.select([self.master], [], [], 0)[0] and (data := os.read(self.master, 65536)):
            self.raw += data
            self.stream.feed(data)
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def shows(self, words):
        assert self.project.soon(lambda: words in self.text, 30), self.text
        return self.text

    def ends(self, code):
        """The last screen, which must be as a shell expects to find it."""
        assert self.project.soon(lambda: self.text is not None and self.process.poll() is not None, 30)
        text = self.text
        assert self.process.returncode == code, text
        assert "running" not in text and not self.screen.cursor.hidden
        assert (self.screen.cursor.x, self.screen.cursor.y) == (0, text.count("\n") + 1)
        assert termios.tcgetattr(self.master) == self.modes
        return text


@pytest.fixture
def terminal(project):
    opened = []

    def open_one(*words, columns=100, **env):
        opened.append(Terminal(project, words or ("-m", "longpole", "run", "-j", "4"), columns, env))
        return opened[-1]

    yield open_one
    for each in opened:
        os.close(each.master)
        os.close(each.slave)


@pytest.mark.parametrize("columns", [60, 160])
def test_running_tasks_show_below_output_and_leave_nothing_behind(project, terminal, columns):
    wait = project.until("go")
    project.tasks(
        {
            "pole": {"run": rf"printf '\033[31mred\033[0m\n'; {wait}; echo last", "cost": "10m"},
            "[bold]" + "long" * 30: {"run": wait, "cost": "5s"},
            "after": {"run": "true", "needs": "pole", "cost": "5m"},
        }
    )
    shown = terminal(columns=columns)
    shown.shows("| red")
    output, blank, headline, pole, other = shown.shows("[bold]long").splitlines()
    assert shown.screen.buffer[0][output.index("red")].fg == "red" and not blank
    assert (
        "0/3" in headline and "2 running" in headline and ("about 14m" in headline or "about 15m" in headline)
    )
    assert " / 10m" in pole and pole.endswith("critical") and " / 5s" in other and "critical" not in other
    project.write("go", "")
    assert "| last" in shown.ends(0)


def test_ctrl_c_ends_with_a_clean_screen_and_no_color_is_obeyed(project, terminal):
    project.tasks({"slow": {"run": "echo hello; sleep 60"}})
    shown = terminal(NO_COLOR="1")
    shown.shows("1 running")
    os.write(shown.master, b"\x03")
    assert shown.ends(130).endswith("To continue: longpole run --resume")
    assert b"\x1b[0" not in shown.raw


def test_time_left_allows_for_a_fan_out_to_come_and_goes_when_the_run_is_stopped(project, terminal):
    project.tasks(
        {
            "list": {"run": "sleep 60", "cleanup": project.until("go"), "cost": "10m"},
            "each": {"foreach": {"item": {"from": "list"}}, "run": "true"},
        }
    )
    shown = terminal()
    shown.shows("at least")
    os.write(shown.master, b"\x03")
    assert "left" not in shown.shows("  list:cleanup")
    project.write("go", "")
    shown.ends(130)


def test_an_interactive_task_has_the_terminal_to_itself(project, terminal):
    project.tasks(
        {
            "first": {"run": project.until("go")},
            "ask": {
                "run": 'printf "name? "; touch asked; read x; echo "hi $x"',
                "interactive": True,
                "needs": "first",
            },
            "other": {"run": f"{project.until('asked')}; echo meanwhile; echo > said"},
        }
    )
    shown = terminal()
    shown.shows("2 running")
    project.write("go", "")
    project.wait_for("said")
    assert shown.shows("name?").endswith("started ask\nname?")
    os.write(shown.master, b"you\n")
    assert "name? you\nhi you\nother | meanwhile" in shown.ends(0)


def test_the_view_alone_does_not_import_rich(project, terminal):
    project.write(
        "flow.py",
        "import sys\nfrom longpole.views.terminal import choose, live\nsys.exit('rich' in sys.modules)",
    )
    shown = terminal("flow.py")
    assert shown.process.wait(30) == 0


def test_progress_from_python_leaves_print_working(project, terminal):
    project.write(
        "flow.py",
        "import os, sys, time, longpole\n"
        "def work(name):\n"
        "    while not os.path.exists('go'): time.sleep(0.01)\n"
        "    print('one'); print('two', 'words')\n"
        "longpole.run_graph(longpole.Graph({'job': []}), work, progress=True)\n"
        "assert sys.stdout is sys.__stdout__\n",
    )
    shown = terminal("flow.py")
    shown.shows("1 running")
    project.write("go", "")
    assert shown.ends(0).startswith("one\ntwo words\n[1/1] ok job")


def test_ci_gets_plain_lines_even_on_a_terminal(project, terminal):
    project.tasks({"a": {"run": "sleep 0.7"}})
    shown = terminal(CI="true")
    shown.ends(0)
    assert b"running" not in shown.raw
