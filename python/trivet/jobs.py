"""Lets a process wait for slow peers at its end, and end promptly once its job has failed.

JAX's shutdown waits for all others, dead or slow, until its own timeouts kill this one minutes later.
"""

import ctypes
import functools
import logging
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from trivet import PLATFORM, extensions

JOB_CHECK_ENTRY = 4
JOB_BARRIER_ENTRY = 6
SECONDS_FOR_OTHERS_TO_REPORT = 2

Shutdown = Callable[[Any], None]


class _CheckArguments(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("extensions", ctypes.c_void_p), ("uses_mpi", ctypes.c_bool))


def _finish_job() -> bool:
    """Waits for the other processes, unless the job has failed. Returns whether it has succeeded."""
    arguments = _CheckArguments()
    try:
        extensions.call(extensions.TRIVET, arguments, JOB_CHECK_ENTRY)
    except ValueError:
        return False
    if arguments.uses_mpi and hasattr(sys, "last_value") and not hasattr(sys, "ps1"):
        return False
    try:
        extensions.call(extensions.TRIVET, extensions.NoArguments(), JOB_BARRIER_ENTRY)
    except ValueError as error:
        logging.getLogger(PLATFORM).error("%s", error)
        return False
    return True


def _abandon_connections(state: Any) -> None:
    """Their destructors wait too, and the others die without a word of the cause once the service is gone."""
    for name in ("preemption_sync_manager", "client", "service"):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(getattr(state, name)))
        setattr(state, name, None)


def with_prompt_exit(shutdown: Shutdown) -> Shutdown:
    owner = os.getpid()

    @functools.wraps(shutdown)
    def shut_down(state: Any) -> None:
        if state.client and not _finish_job():
            _abandon_connections(state)
            # mpi4py would wait in MPI_Finalize. It aborts instead, before the library's own pause at exit.
            if (mpi4py := sys.modules.get("mpi4py.MPI")) and os.getpid() == owner:
                mpi4py._set_abort_status(1)
                time.sleep(SECONDS_FOR_OTHERS_TO_REPORT)
        shutdown(state)

    return shut_down
