"""Commands that start a job on this machine under Debian's Open MPI or MPICH, with traffic on loopback."""

import functools
import shutil
import socket
import subprocess
import sys

FAMILIES = ("openmpi", "mpich")
# Enters new network and mount namespaces, as their root.
UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]


def is_installed(family: str) -> bool:
    return shutil.which(f"mpirun.{family}") is not None


@functools.cache
def succeeds(*command: str) -> bool:
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def isolated(command: list[str]) -> list[str]:
    """Launchers listen on every interface, so where it is allowed they get a namespace with only loopback."""
    prefix = [*UNSHARE, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    return [*prefix, *command] if succeeds(*prefix, "true") else command


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def mpirun(family: str, count: int, *, tcp_only: bool = False, interface: str = "lo") -> list[str]:
    """Returns a launcher and its options. Processes are not bound to cores."""
    if family == "mpich":
        command = [
            "mpirun.mpich",
            "-n",
            str(count),
            "-iface",
            interface,
            "-genv",
            "UCX_NET_DEVICES",
            interface,
        ]
        command += ["-genv", "UCX_TLS", "tcp,self" if tcp_only else "tcp,self,posix"]
        return [*command, "-genv", "MPIR_CVAR_NOLOCAL", "1"] if tcp_only else command
    settings = {
        "pml": "ob1",
        "btl": "tcp,self" if tcp_only else "vader,tcp,self",
        "btl_tcp_if_include": interface,
        "oob_tcp_if_include": interface,
    }
    command = [
        "mpirun.openmpi",
        "-n",
        str(count),
        "--allow-run-as-root",
        "--oversubscribe",
        "--bind-to",
        "none",
    ]
    return command + [word for name, value in settings.items() for word in ("--mca", name, value)]


def python_job(launcher: list[str], *arguments: object) -> list[str]:
    return isolated([*launcher, sys.executable, *map(str, arguments)])
