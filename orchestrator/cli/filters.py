"""From a command's ids and filter options to the work that they mean."""

import sys
from argparse import Namespace

from orchestrator.api.lookup import get, parse_id
from orchestrator.cli.terminal import Refusal, printable
from orchestrator.definitions import registry
from orchestrator.errors import NotFound
from orchestrator.operations.selection import Selection


def selection_of(arguments: Namespace) -> Selection:
    ids = [parse_id(get(id).id) for words in arguments.ids for id in words.replace(",", " ").split() or [words]]
    if arguments.name and not registry.known(arguments.name):
        try:
            registry.named(arguments.name)
        except NotFound as error:  # no refusal, since stored work can have a name that the code has dropped
            print(f"note: {printable(str(error))}", file=sys.stderr)
    labels = dict(arguments.label)
    if len(labels) < len(set(arguments.label)):
        raise Refusal("One label cannot have two values. Give each --label once.")
    try:
        return Selection(
            **{
                name: getattr(arguments, name)
                for name in ("name", "kind", "resource", "key", "at_step", "changed", "unchanged", "before")
            },
            states=arguments.state,
            labels=labels,
            ids=ids or None,
        )
    except ValueError as error:
        raise Refusal(str(error)) from None
