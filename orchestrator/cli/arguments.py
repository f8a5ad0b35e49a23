"""The commands and their options."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from typing import Any

from orchestrator import machine
from orchestrator.definitions import typed
from orchestrator.definitions.options import check_queue

MOST_IO_SLOTS = 50_000
USUAL_PORTS = {"web": 8000, "flower": 5555}
LOG_LEVELS = ("debug", "info", "warning", "error")
Command = Callable[[str, str, str], ArgumentParser]


def add_commands(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, handler: str, summary: str) -> ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(handler=handler)
        subparser.add_argument("--settings", help=SUPPRESS)  # manage.py has dealt with it
        return subparser

    _add_roles(command)
    _add_readers(command)
    _add_operations(command)
    _add_schedules(command)
    _add_api_keys(command)


def _add_roles(command: Command) -> None:
    def role(name: str, summary: str) -> ArgumentParser:
        subparser = command(name, f"roles:{name}", summary)
        subparser.add_argument("--log-level", type=str.lower, choices=LOG_LEVELS, default="info")
        return subparser

    run = command("run", "run:run", "Enqueue a task or process, wait for it, and print its result as JSON.")
    run.add_argument("name", metavar="NAME", help="such as tasks.add")
    run.add_argument("--input", default="{}", metavar="JSON", help="""the arguments, such as '{"a": 1}'""")

    dev = command(
        "dev", "dev:dev", "Run the whole local stack: PostgreSQL, Redis, worker, scheduler, admin and Flower."
    )
    for name, port in USUAL_PORTS.items():
        dev.add_argument(f"--{name}-port", type=_port, metavar="PORT", help=f"by default {port}, or else a free one")
    command("migrate", "roles:migrate", "Create or update the database tables.")

    reencrypt = command("reencrypt", "reencrypt:main", "Rewrite stored values under the first of ENCRYPTION_KEYS.")
    reencrypt.add_argument("--json", action="store_true")
    adopt = command("adopt-files", "adopt_files:main", "Say that no other copy of the database uses PAYLOAD_STORAGE.")
    adopt.add_argument("--yes", action="store_true")
    worker = role("worker", "Run tasks. SIGTERM drains it; a second one, or SIGQUIT, hands its work back.")
    worker.add_argument("-c", "--concurrency", type=_positive, default=machine.cores(), metavar="N", help="slots")
    worker.add_argument("--io-slots", type=_io_slots, default=200, metavar="N", help="io_bound bodies at once")
    worker.add_argument("--io-threads", type=_positive, default=20, metavar="N", help="how many of those may be `def`")
    worker.add_argument("-Q", "--queues", type=_explained(_queues), metavar="A,B", help="by default, all declared ones")
    worker.add_argument("-n", "--name", help="as shown in the admin and Flower")
    worker.add_argument("--max-tasks-per-child", type=_positive, metavar="N", help="replace a child after N attempts")
    worker.add_argument(
        "--max-memory-per-child",
        type=_explained(typed.parse_size),
        metavar="SIZE",
        help="replace a child, between tasks, once it uses more, such as 500MB",
    )

    role("scheduler", "Run the sweepers, and decide processes. Any number of schedulers may run.")
    for name, summary in (("web", "Serve the admin and the HTTP API."), ("flower", "Serve Flower.")):
        usual = "127.0.0.1", USUAL_PORTS[name]
        role(name, summary).add_argument("--bind", type=_address, default=usual, metavar="HOST:PORT")


def _add_readers(command: Command) -> None:
    def reader(name: str, summary: str) -> ArgumentParser:
        subparser = command(name, f"{'listing' if name == 'list' else name}:main", summary)
        subparser.add_argument("--json", action="store_true")
        return subparser

    reader("status", "Show counts, workers, contended resources and what needs attention.")
    reader("failures", "Group failed and stalled work by name and cause.")
    reader("health", "Exit with 1 if work cannot run.")
    _add_filter(reader("list", "List tasks and processes, newest first.")).add_argument(
        "--limit", type=_positive, default=50
    )
    reader("show", "Show one task or process in full.").add_argument("id", metavar="ID")
    _add_filter(reader("replay", "Replay stored processes under this code, and exit with 1 if any would stall."))
    export = command("export", "replay:export", "Print a process's history as JSON, for orchestrator.testing.replay.")
    export.add_argument("id", metavar="ID")
    _add_filter(reader("why", "Name the root causes that keep work from ending, and their remedies."))


def _add_operations(command: Command) -> None:
    def operation(name: str, summary: str, *options: tuple[str, dict[str, Any]]) -> None:
        subparser = _add_filter(command(name, "operate:main", summary))
        names = [subparser.add_argument(flag, default=SUPPRESS, **details).dest for flag, details in options]
        subparser.set_defaults(option_names=names)
        _add_consent(subparser)
        subparser.add_argument("--preview", metavar="ID", help="with --yes: just the targets of that dry run")

    def given(parse: Callable[[str], Any], metavar: str, **details: Any) -> dict[str, Any]:
        return {"type": _explained(parse), "metavar": metavar, **details}

    timeout = given(typed.parse_timeout, "DURATION", help="or none")
    operation("cancel", "Stop work. A process cleans up first.")
    operation("retry", "Run failed or canceled work again.")
    operation("pause", "Let nothing new begin in a process, or below it.")
    operation(
        "resume",
        "Continue a paused or stalled process.",
        ("--accept", {"action": "store_true", "help": "consent to changed code"}),
    )
    operation("terminate", "Stop a process, with no clean-up.")
    operation(
        "signal",
        "Send a process a signal.",
        ("--signal", given(str, "NAME", required=True, dest="signal_name")),
        ("--payload", given(typed.parse_json, "JSON")),
        ("--signal-key", given(str, "KEY", help="a repeat of it sends nothing")),
    )
    operation(
        "withdraw",
        "Discard the signals of one name that a process has not taken.",
        ("--signal", given(str, "NAME", required=True, dest="signal_name")),
    )
    operation(
        "reset",
        "Take a process back to a step.",
        ("--step", given(str, "NAME", required=True, help="bill#3 is the third bill, and . is the step that it is at")),
    )
    operation("refresh", "Make a process adopt the deployed code's durations, timeouts and retries.")
    operation(
        "move-timer",
        "Move a process's timer.",
        ("--timer", given(str, "NAME", required=True)),
        ("--at", given(typed.parse_moment, "MOMENT")),
        ("--after-start", given(typed.parse_duration, "DURATION")),
    )
    operation("complete", "Complete a task by hand.", ("--result", given(typed.parse_json, "JSON")))
    operation("fail", "Fail a task by hand.")
    operation(
        "change",
        "Change a task that has not ended.",
        *((flag, timeout) for flag in ("--timeout", "--heartbeat-timeout", "--total-timeout")),
        ("--retries", given(int, "N", help="the new total")),
        ("--run-after", given(typed.parse_duration_or_moment, "WHEN")),
    )
    operation("purge", "Delete finished work.")


def _add_schedules(command: Command) -> None:
    moment: dict[str, Any] = {"type": _explained(typed.parse_moment), "metavar": "MOMENT"}
    ticks = command("ticks", "ticks:main", "Print the next ticks of a cron expression.")
    ticks.add_argument("cron", metavar="CRON", help="in quotes")
    ticks.add_argument("--timezone", metavar="ZONE")
    ticks.add_argument("--after", **moment)
    ticks.add_argument("--count", type=_positive, default=5, metavar="N")
    ticks.add_argument("--json", action="store_true")

    backfill = command("backfill", "backfill:main", "Run a schedule's past ticks, once each.")
    backfill.add_argument("name", metavar="NAME")
    backfill.add_argument("--from", dest="since", required=True, **moment)
    backfill.add_argument("--to", dest="until", required=True, **moment)
    _add_consent(backfill)


def _add_api_keys(command: Command) -> None:
    verbs = command("api-key", "", "Make, list and revoke keys for the HTTP API.").add_subparsers(required=True)

    def verb(name: str, handler: str, summary: str) -> ArgumentParser:
        subparser = verbs.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(handler=f"api_keys:{handler}")
        subparser.add_argument("--json", action="store_true")
        subparser.add_argument("--settings", help=SUPPRESS)
        return subparser

    create = verb("create", "create", "Make a key, and print its id and secret, once.")
    create.add_argument("name", metavar="NAME", help="recorded as the actor")
    words: dict[str, Any] = {"action": "extend", "type": _words}
    create.add_argument("--can", required=True, metavar="A,B", help="of read, start, operate and work", **words)
    create.add_argument("--names", metavar="PATTERN", help="such as 'shop.*,mail.send'; by default, all", **words)
    verb("list", "show_all", "List the keys.")
    revoke = verb("revoke", "revoke", "Make a key useless, at once.")
    revoke.add_argument("key", metavar="ID", help="or its name")
    revoke.add_argument("--reason", default="", help="goes into the record")


def _add_consent(parser: ArgumentParser) -> None:
    parser.add_argument("--reason", default="", help="goes into the record")
    parser.add_argument("--json", action="store_true")
    consent = parser.add_mutually_exclusive_group()
    consent.add_argument("--dry-run", action="store_true", help="count what would happen, and change nothing")
    consent.add_argument("--yes", action="store_true", help="go ahead on all that match")


def _add_filter(parser: ArgumentParser) -> ArgumentParser:
    parser.add_argument("ids", nargs="*", metavar="ID")
    group = parser.add_argument_group("filter")
    group.add_argument("--name")
    group.add_argument("--kind", choices=("task", "process"))
    group.add_argument("--state", action="extend", type=typed.parse_states, default=[], metavar="A,B")
    group.add_argument("--label", action="append", type=_explained(typed.parse_label), default=[], metavar="K=V")
    group.add_argument("--resource")
    group.add_argument("--key")
    group.add_argument("--error", metavar="TEXT", help="part of the error's type or message")
    group.add_argument("--cause", type=_explained(typed.parse_count), metavar="N", help="as `failures` prints it")
    group.add_argument("--at-step", metavar="NAME")
    group.add_argument("--changed", metavar="MARKER", help="p.changed gave True")
    group.add_argument("--unchanged", metavar="MARKER", help="p.changed gave False")
    group.add_argument(
        "--before", type=_explained(typed.parse_past), metavar="WHEN", help="created before a moment, or that long ago"
    )
    return parser


def _explained(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """argparse would replace a ValueError's message with one of its own."""

    def convert(text: str) -> Any:
        try:
            return parse(text)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None

    return convert


def _positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _io_slots(text: str) -> int:
    if _positive(text) > MOST_IO_SLOTS:
        raise ArgumentTypeError(f"{text} is over the limit of {MOST_IO_SLOTS:,}. Start more workers")
    return int(text)


def _queues(text: str) -> list[str]:
    names = [check_queue("A queue's name", name) for name in text.replace(",", " ").split()]
    if not names:
        raise ValueError("name at least one queue")
    return list(dict.fromkeys(names))


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _port(text: str) -> int:
    if not text.strip().isdecimal() or not 0 < int(text) < 65536:
        raise ArgumentTypeError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 65536:
        raise ArgumentTypeError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8000")
    return host.strip("[]") or "127.0.0.1", int(port)
