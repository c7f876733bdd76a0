"""Runs a Python program with Trivet as JAX's cpu backend, or starts the `trivet` command, a C program."""

import os
import signal
import sys
from pathlib import Path

from trivet.replacement import VARIABLE


def _names_python_program(word: str) -> bool:
    return word in ("-m", "-c") or word.endswith(".py") or (os.sep in word and not word.startswith("-"))


def main() -> None:
    if sys.argv[1:] and _names_python_program(sys.argv[1]):
        os.execve(sys.executable, [sys.executable, *sys.argv[1:]], os.environ | {VARIABLE: "cpu"})
    command = Path(__file__).with_name("bin") / "trivet"
    # Python ignores SIGPIPE and exec would pass that on, but `trivet explain | head` should end quietly.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execv(command, ["trivet", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"trivet: cannot start {command}: {error.strerror}. Install Trivet again.")


if __name__ == "__main__":
    main()
