"""The commands and their options."""

import os
from argparse import ArgumentParser, ArgumentTypeError

from orchestrator.definitions.options import check_queue

LOG_LEVELS = ("debug", "info", "warning", "error")


def add_commands(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, handler: str, summary: str) -> ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(handler=handler)
        return subparser

    def role(name: str, summary: str) -> ArgumentParser:
        subparser = command(name, f"roles:{name}", summary)
        subparser.add_argument("--log-level", type=str.lower, choices=LOG_LEVELS, default="info")
        return subparser

    run = command("run", "run:run", "Enqueue a task or process, wait for it, and print its result as JSON.")
    run.add_argument("name", metavar="NAME", help="such as tasks.add")
    run.add_argument("--input", default="{}", metavar="JSON", help="""the arguments, such as '{"a": 1}'""")

    command("dev", "dev:dev", "Run the whole local stack: PostgreSQL, Redis, worker, scheduler, admin and Flower.")
    command("migrate", "roles:migrate", "Create or update the database tables.")

    worker = role("worker", "Run tasks. SIGTERM drains it; a second one, or SIGQUIT, hands its work back.")
    worker.add_argument("-c", "--concurrency", type=_positive, default=os.cpu_count(), metavar="N", help="slots")
    worker.add_argument(
        "-Q", "--queues", type=_queues, metavar="A,B", help="by default, every queue that a task declares"
    )
    worker.add_argument("-n", "--name", help="as shown in the admin and Flower")

    role("scheduler", "Run the sweepers. Any number of schedulers may run.")
    for name, summary, port in (("web", "Serve the admin.", 8000), ("flower", "Serve Flower.", 5555)):
        role(name, summary).add_argument("--bind", type=_address, default=("127.0.0.1", port), metavar="HOST:PORT")

    health = command("health", "health:health", "Exit with 1 if work cannot run.")
    health.add_argument("--json", action="store_true")


def _positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _queues(text: str) -> list[str]:
    try:
        names = [check_queue("A queue's name", name) for name in text.replace(",", " ").split()]
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    if not names:
        raise ArgumentTypeError("name at least one queue")
    return list(dict.fromkeys(names))


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 65536:
        raise ArgumentTypeError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8000")
    return host.strip("[]") or "127.0.0.1", int(port)
