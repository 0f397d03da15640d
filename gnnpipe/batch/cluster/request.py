"""What the batch systems have in common: a request for tasks, its shell script, and calling a system's commands."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from gnnpipe.config.blocks import Cluster
from gnnpipe.errors import ConfigError

SECONDS_TO_ANSWER = 300


@dataclass(frozen=True)
class Request:
    """Numbered tasks that each run one command. Whatever a user wrote stays text, except for the set-up lines.

    Attributes:
        folder: Where the scripts and logs go.
        name: What the names of the logs start with.
        command: Makes the shell's command from an expression for the task's number.
        at_once: The most tasks that may run at a time.
    """

    cluster: Cluster
    cpus: int
    folder: Path
    name: str
    command: Callable[[str], str]
    at_once: int | None = None

    def script(self, number: str, *header: str) -> str:
        lines = ["set -e", f"cd {shell_words(Path.cwd())}", *self.cluster.setup, self.command(number)]
        return "\n".join(["#!/bin/bash", *header, "", *lines]) + "\n"


def workers_in_job(cluster: Cluster, asked: int | None = None) -> int:
    return asked or max(1, cluster.gpu_count)


def cpus_of_job(cluster: Cluster, threads: int | None, workers: int) -> int:
    return cluster.cpus or workers * (threads or 1)


def python_command(cluster: Cluster) -> str:
    words = shlex.split(cluster.python[0]) if len(cluster.python) == 1 else cluster.python
    return shlex.join(words or [sys.executable])


def shell_words(*words: object) -> str:
    """Quote words for bash. Control characters are written as escapes, so that the script can be shown as it is."""

    def escaped(word: str) -> str:
        return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"

    return " ".join(shlex.quote(word) if word.isprintable() else escaped(word) for word in map(str, words))


def call(*command: str, without: Collection[str] = (), folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    """Run a batch system's command, `without` some environment variables. Raises ConfigError if it does not answer."""
    environment = {name: value for name, value in os.environ.items() if name not in without}
    try:
        answer = subprocess.run(
            command,
            input="",
            capture_output=True,
            errors="replace",
            env=environment,
            cwd=folder,
            timeout=SECONDS_TO_ANSWER,
            check=False,
        )
    except FileNotFoundError as error:
        raise ConfigError(f"{command[0]} was not found; run this on a login node of the cluster") from error
    except subprocess.TimeoutExpired as error:
        raise ConfigError(f"{command[0]} did not answer within {SECONDS_TO_ANSWER} seconds") from error
    # Sites wrap these commands, and some wrappers colour what they print.
    answer.stdout, answer.stderr = (re.sub(r"\x1b\[[0-9;]*m", "", text) for text in (answer.stdout, answer.stderr))
    return answer


def queue_listing(*command: str, without: Collection[str] = ()) -> str:
    """The output of a command that lists the queue. Raises ConfigError if it fails."""
    if (answer := call(*command, without=without)).returncode:
        raise ConfigError(f"{command[0]} cannot say which jobs are still queued: {complaint(answer)}")
    return answer.stdout


def complaint(answer: subprocess.CompletedProcess[str]) -> str:
    """Why a command failed, in one line. A wrapper may say so on stdout."""
    lines = (answer.stderr.strip() or answer.stdout.strip()).splitlines()
    return "; ".join(line.partition("error: ")[2] or line for line in lines if line) or f"status {answer.returncode}"
