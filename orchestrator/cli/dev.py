"""`orchestrator dev`."""

import socket
import time
from argparse import Namespace
from contextlib import suppress
from functools import partial

from django.contrib.auth import get_user_model
from django.db import connections

from orchestrator.cli.loading import set_django_up
from orchestrator.cli.local import bring_up, uses_local_stack
from orchestrator.cli.terminal import Refusal
from orchestrator.local.home import announce_dev, dev_folder
from orchestrator.local.stack import stack_for_this_program

USER = "admin"


def dev(arguments: Namespace) -> None:
    if not uses_local_stack():
        raise Refusal(
            "`dev` runs the bundled site on servers of its own. Unset DATABASE_URL and DJANGO_SETTINGS_MODULE, "
            "or run `worker` and `scheduler` on yours."
        )
    with (
        suppress(KeyboardInterrupt),
        stack_for_this_program(dev_folder()) as stack,
        announce_dev(stack.environment),
    ):
        set_django_up()
        bring_up(stack, "info")
        password = stack.secrets["login"]
        if not get_user_model().objects.filter(username=USER).exists():
            get_user_model().objects.create_superuser(USER, password=password)
        connections.close_all()

        ports = {"web": _free_port(8000), "flower": _free_port(5555)}
        roles = {
            role: stack.start_role(
                role,
                "--bind",
                f"127.0.0.1:{port}",
                "--log-level",
                "warning",
                FLOWER_BASIC_AUTH=f"{USER}:{password}",
            )
            for role, port in ports.items()
        }
        for role, child in roles.items():
            child.wait_until(partial(_is_listening, ports[role]))
        stack.check()
        print(
            f"\nAdmin   http://127.0.0.1:{ports['web']}/admin/\nFlower  http://127.0.0.1:{ports['flower']}/\n"
            f"Login   {USER} / {password}\nData    {stack.folder}\n\n"
            "Commands and scripts in this folder now use this stack. Ctrl-C stops it.",
            flush=True,
        )
        while True:
            stack.check()
            time.sleep(0.5)


def _free_port(preferred: int) -> int:
    try:
        server = socket.create_server(("127.0.0.1", preferred))
    except OSError:
        server = socket.create_server(("127.0.0.1", 0))
    with server:
        return int(server.getsockname()[1])


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
