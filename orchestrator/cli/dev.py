"""`orchestrator dev`."""

import time
from argparse import Namespace
from contextlib import suppress
from functools import partial

from django.contrib.auth import get_user_model
from django.db import connections

from orchestrator.cli.arguments import USUAL_PORTS
from orchestrator.cli.loading import set_django_up
from orchestrator.cli.local import bring_up, uses_local_stack
from orchestrator.cli.ports import is_listening, require_free
from orchestrator.cli.terminal import Refusal
from orchestrator.local.child import Child
from orchestrator.local.home import LocalStackError, announce_dev, dev_folder
from orchestrator.local.stack import Stack, stack_for_this_program

USER = "admin"
HOST = "127.0.0.1"


def dev(arguments: Namespace) -> None:
    if not uses_local_stack():
        raise Refusal(
            "`dev` runs the bundled site on servers of its own. Unset DATABASE_URL and DJANGO_SETTINGS_MODULE, "
            "or run `worker` and `scheduler` on yours."
        )
    chosen = {role: getattr(arguments, f"{role}_port") for role in USUAL_PORTS}
    if arguments.web_port and arguments.web_port == arguments.flower_port:
        raise Refusal("--web-port and --flower-port must differ.")
    for role, port in chosen.items():
        require_free(HOST, port or 0, f"--{role}-port")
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

        ports = serve(stack, chosen, FLOWER_BASIC_AUTH=f"{USER}:{password}")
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


def serve(stack: Stack, chosen: dict[str, int | None], **environment: str) -> dict[str, int]:
    """Starts those roles, and returns their ports once each has bound its own."""

    def start(role: str, port: int) -> Child:
        ports[role] = port
        return stack.start_role(role, "--bind", f"{HOST}:{port}", "--log-level", "warning", **environment)

    ports: dict[str, int] = {}
    children = {role: start(role, port or _usual_or_free_port(role, chosen)) for role, port in chosen.items()}
    for role, child in children.items():
        try:
            child.wait_until(partial(is_listening, child.process.pid, ports[role]))
        except LocalStackError:
            if chosen[role] or child.process.poll() is None:
                raise
            stack.roles.remove(child)  # another program, such as a second `dev`, may have taken the port meanwhile
            child = start(role, require_free(HOST, 0, f"--{role}-port"))
            child.wait_until(partial(is_listening, child.process.pid, ports[role]))
    return ports


def _usual_or_free_port(role: str, chosen: dict[str, int | None]) -> int:
    if USUAL_PORTS[role] not in chosen.values():
        with suppress(Refusal):
            return require_free(HOST, USUAL_PORTS[role], f"--{role}-port")
    return require_free(HOST, 0, f"--{role}-port")
