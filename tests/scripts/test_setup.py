"""The set-up scripts, on a pretend machine whose every program is a stand-in that only notes how it was called."""

import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"

# Making a prefix is all that these are asked to do, and its Python is a program that always succeeds.
CONDA = 'while [ "$1" != --prefix ]; do shift; done; mkdir -p "$2/bin"; cp "$MACHINE/bin/python" "$2/bin"'
PYTHON = 'if [ "$2" = venv ]; then mkdir -p "$3/bin"; cp "$MACHINE/bin/python" "$3/bin"; fi'


class Machine:
    def __init__(self, folder):
        self.folder = folder
        self.checkout = folder / "a checkout"
        shutil.copytree(SCRIPTS, self.checkout / "scripts")
        (folder / "bin").mkdir()
        (folder / "calls").touch()
        for name in ("bash", "env", "cat", "cp", "dirname", "mkdir", "rm", "uname"):
            (folder / "bin" / name).symlink_to(shutil.which(name))
        for name in ("make", "cmake", "cc", "pkg-config", "gnuplot", "apt-get", "python"):
            self.install(name)
        self.install("id", "echo 0")

    def install(self, name, body=""):
        program = self.folder / "bin" / name
        program.write_text(f'#!/bin/sh\necho "{name} $*" >> "$MACHINE/calls"\n{body}\n')
        program.chmod(0o755)

    def remove(self, *names):
        for name in names:
            (self.folder / "bin" / name).unlink()

    def calls(self, name):
        return [line for line in (self.folder / "calls").read_text().splitlines() if line.startswith(name + " ")]

    def run(self, script, *words, typed=None):
        """Runs on a terminal if there is something to type."""
        keyboard, terminal = pty.openpty()
        os.write(keyboard, (typed or "").encode())
        try:
            return subprocess.run(
                [self.checkout / "scripts" / script, *words],
                env={"PATH": str(self.folder / "bin"), "MACHINE": str(self.folder)},
                stdin=terminal if typed else subprocess.DEVNULL,
                capture_output=True,
                text=True,
                check=False,
            )
        finally:
            os.close(keyboard)
            os.close(terminal)


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_nothing_happens_when_nothing_is_missing(machine):
    result = machine.run("install-packages", "build", "plots")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert machine.calls("apt-get") == []


def test_root_installs_just_what_is_missing(machine):
    machine.remove("gnuplot")
    machine.install("pkg-config", '[ "$2" != jansson ]')
    result = machine.run("install-packages", "build", "plots")
    assert result.returncode == 0
    assert "missing: libjansson-dev gnuplot-nox\n" in result.stderr
    assert machine.calls("apt-get")[-1].endswith("--no-install-recommends libjansson-dev gnuplot-nox")


@pytest.mark.parametrize(("typed", "start"), [(None, "sudo --non-interactive env"), ("y\n", "sudo env")])
def test_sudo_may_ask_for_a_password_only_on_a_terminal(machine, typed, start):
    machine.install("id", "echo 1000")
    machine.install("sudo")
    machine.install("pkg-config", "false")
    assert machine.run("install-packages", "build", typed=typed).returncode == 0
    assert machine.calls("sudo")[-1].startswith(start)


@pytest.mark.parametrize(("typed", "installs"), [("\n", True), ("yes\n", True), ("n\n", False), ("\x04", False)])
def test_a_terminal_is_asked_first(machine, typed, installs):
    machine.install("pkg-config", "false")
    result = machine.run("install-packages", "build", typed=typed)
    assert "[Y/n]" in result.stderr
    assert (result.returncode == 0, bool(machine.calls("apt-get"))) == (installs, installs)


@pytest.mark.parametrize("obstacle", ["no apt", "no sudo", "apt fails"])
def test_what_cannot_be_installed_is_named(machine, obstacle):
    machine.install("pkg-config", "false")
    if obstacle == "no apt":
        machine.remove("apt-get")
    elif obstacle == "no sudo":
        machine.install("id", "echo 1000")
    else:
        machine.install("apt-get", "false")
    result = machine.run("install-packages", "build")
    assert result.returncode == 1
    assert "apt-get install libjansson-dev libyaml-dev" in result.stderr
    assert "environment.yml" in result.stderr


def test_a_run_goes_on_without_gnuplot(machine):
    machine.remove("gnuplot", "apt-get")
    result = machine.run("install-packages", "build", "plots")
    assert result.returncode == 0
    assert "gnuplot-nox" in result.stderr


@pytest.mark.parametrize("conda", ["micromamba", "mamba", "conda"])
def test_peers_come_from_any_conda_and_only_once(machine, conda):
    machine.install(conda, CONDA)
    assert [machine.run("install-peers").returncode for _ in range(2)] == [0, 0]
    (call,) = machine.calls(conda)
    assert f"--prefix {machine.checkout}/.peers --override-channels --channel conda-forge" in call


def test_peers_come_from_wheels_without_conda(machine):
    machine.install("python3", PYTHON)
    assert machine.run("install-peers").returncode == 0
    assert machine.calls("python")[0].startswith("python -m pip install torch")


def test_half_installed_peers_are_not_left_behind(machine):
    machine.install("conda", f"{CONDA}; false")
    assert machine.run("install-peers").returncode != 0
    assert not (machine.checkout / ".peers").exists()


def test_a_folder_in_the_way_is_not_deleted(machine):
    (machine.checkout / ".peers/notes").mkdir(parents=True)
    result = machine.run("install-peers")
    assert result.returncode == 1
    assert "Remove it" in result.stderr
    assert (machine.checkout / ".peers/notes").exists()
