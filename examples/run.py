"""Runs an example on servers of its own, which live in a temporary folder and end with it."""

import argparse
import importlib.util
import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent


class StartError(Exception):
    """Something that the example needs is missing, or did not start."""


def find_python() -> str:
    """A Python with psycopg: this one, or else that of examples/.venv, made when first needed."""
    if importlib.util.find_spec("psycopg"):
        return sys.executable
    folder = EXAMPLES / ".venv"
    if not (folder / "complete").exists():
        print(f"Installing psycopg into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = ["install", "-q", "--disable-pip-version-check", "-r", "requirements.txt"]
        subprocess.run([folder / "bin/pip", *install], cwd=EXAMPLES, check=True)
        (folder / "complete").touch()
    return str(folder / "bin/python")


def find_freshet() -> str:
    """FRESHET_BIN, a release build, the program of an unpacked archive, or one on the PATH."""
    target = EXAMPLES.parent / os.environ.get("CARGO_TARGET_DIR", "target")
    usual = [str(target / "release/freshet"), str(EXAMPLES.parent / "freshet"), "freshet"]
    for candidate in [os.environ["FRESHET_BIN"]] if "FRESHET_BIN" in os.environ else usual:
        if found := shutil.which(candidate):
            return os.path.abspath(found)
    raise StartError("cannot find freshet: run `make build`, or set FRESHET_BIN")


def find_postgres() -> Path:
    """The folder of PostgreSQL's programs, which Debian keeps off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if initdb := shutil.which("initdb") or (debian and debian[-1]):
        return Path(initdb).resolve().parent
    raise StartError("this example needs PostgreSQL 15 or later: install it, or put it on the PATH")


def stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    process.wait()


def serve(
    stack: ExitStack, folder: Path, command: list[str], ready: str, user: str | None = None
) -> re.Match[str]:
    """Starts a server, and waits until its log matches `ready`."""
    log = folder / "log"
    with log.open("wb") as output:
        environment = os.environ | {"NO_COLOR": "1", "LC_ALL": "C"}
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stderr=output, user=user
        )
    # SIGINT, because after SIGTERM PostgreSQL waits for its clients to leave.
    stack.callback(process.wait)
    stack.callback(process.send_signal, signal.SIGINT)
    while not (found := re.search(ready, log.read_text(errors="replace"))):
        if process.poll() is not None:
            raise StartError(f"{command[0]} did not start:\n{log.read_text(errors='replace')}")
        time.sleep(0.05)
    return found


def start_freshet(stack: ExitStack) -> str:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="freshet-example-")))
    flags = ["--data-dir", "data", "--listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"]
    ready = r"listening sql=(\S+) http=(\S+)\s"
    sql, http = serve(stack, folder, [find_freshet(), "serve", *flags], ready).groups()
    url = f"postgresql://freshet@{sql}/freshet"
    print(f"Freshet: {url}\nIts console: http://{http}/", file=sys.stderr)
    return url


def start_postgres(stack: ExitStack) -> str:
    programs = find_postgres()
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="freshet-example-")))
    # PostgreSQL refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    if user:
        os.chown(folder, pwd.getpwnam(user).pw_uid, -1)
    options = ["-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
    subprocess.run(
        [programs / "initdb", *options], cwd=folder, user=user, stdout=subprocess.PIPE, check=True
    )
    command = [str(programs / "postgres"), "-D", "data", "-h", "127.0.0.1", "-k", ""]
    command += ["-c", "wal_level=logical"]
    # PostgreSQL cannot choose a free port, and another program may take ours before it does.
    for attempts_left in reversed(range(5)):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        try:
            serve(stack, folder, [*command, "-p", str(port)], "ready to accept", user)
            break
        except StartError:
            if not attempts_left:
                raise
    url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
    print(f"PostgreSQL: {url}", file=sys.stderr)
    return url


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=["dashboard", "permissions", "cache"])
    example = parser.parse_args().example
    # Like Ctrl-C, these must stop the servers.
    for number in [signal.SIGTERM, signal.SIGHUP]:
        signal.signal(number, signal.default_int_handler)
    # Those of a real server must not reach the temporary one.
    for name in list(os.environ):
        if name.startswith(("FRESHET_", "PG")) and name != "FRESHET_BIN":
            del os.environ[name]

    with ExitStack() as stack:
        python = find_python()
        urls = {"FRESHET_URL": start_freshet(stack)}
        if example == "cache":
            urls["POSTGRES_URL"] = start_postgres(stack)
        command = [python, str(EXAMPLES / example / f"{example}.py")]
        program = subprocess.Popen(command, env=os.environ | urls)
        stack.callback(stop, program)
        return program.wait()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        pass
    except (StartError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
