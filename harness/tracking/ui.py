"""MLflow's own UI, served to this machine only."""

import contextlib
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from http.client import HTTPConnection

from harness.process.groups import ProcessGroup
from harness.registry.errors import InputError
from harness.store.results import Results
from harness.tracking.settings import environment, own_folder, tracking_uri

HOST = "127.0.0.1"
WHY_THE_LINK = (
    "The link leads to the runs. From its home page, MLflow opens an experiment on its traces of language models, "
    'until you choose "Model training" at the top left.'
)


def link(base: str, experiment_id: str) -> str:
    """Returns the address of an experiment's runs, without any password that `base` holds."""
    base = re.sub(r"(?<=://)[^/]*@", "", base)
    return f"{base.rstrip('/')}/#/experiments/{experiment_id}/runs?workflowType=machine_learning"


def check_port(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot serve on port {port}: {error}. Choose another with --port.") from None


@contextlib.contextmanager
def serving(results: Results, port: int) -> Iterator["subprocess.Popen[bytes]"]:
    """Enters once the server answers."""
    log_path = own_folder(results) / "server.log"
    arguments = [tracking_uri(results), (own_folder(results) / "artifacts").as_uri(), str(port)]
    with log_path.open("wb") as log:
        command = [sys.executable, "-P", "-m", "harness.tracking.server", *arguments]
        server = (group := ProcessGroup()).start(command, stdout=log, stderr=log, env=environment())
    try:
        while not _answers(port):
            if server.poll() is not None:
                raise InputError(f"MLflow's server did not start. Its log is {log_path}.")
            time.sleep(0.2)
        yield server
    finally:
        group.close()
        server.wait()


def _answers(port: int) -> bool:
    with contextlib.suppress(OSError), contextlib.closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
