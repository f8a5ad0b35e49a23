"""The Lua gate and PostgreSQL's check, each against the rule as the docs state it."""

import json

from django.db import connection
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

import locking
from orchestrator import database, sql
from orchestrator.claims import line, repair
from orchestrator.definitions.ids import new_id
from orchestrator.models import Holding, Ticket
from orchestrator.redis_link import link
from tests.support.cluster import wipe

CLAIMS = st.dictionaries(st.sampled_from("ABCD"), st.booleans(), max_size=3)


def may_start(number, tickets, holders):
    """The reference model: no holder and no earlier waiter conflicts."""
    mine = tickets[number]
    ahead = [claims for other, claims in tickets.items() if other in holders or other < number]
    return not any(name in claims and (mine[name] or claims[name]) for claims in ahead for name in mine)


class Line(RuleBasedStateMachine):
    stack = None

    def __init__(self):
        super().__init__()
        wipe(self.stack)
        self.gate = link().gate
        self.drawn = 0
        self.uncommitted, self.tickets, self.holders, self.priorities = {}, {}, set(), {}

    def startable(self):
        waiting = self.tickets.keys() - self.holders
        ready = [number for number in waiting if may_start(number, self.tickets, self.holders)]
        return sorted(ready, key=lambda number: (-self.priorities[number], number))

    def take(self, number):
        return sql.call("take", number, number) is None

    @rule(claims=CLAIMS, priority=st.integers(-1, 1), late=st.sampled_from([False, False, True]))
    def enqueue(self, claims, priority, late):
        self.drawn += 1
        self.uncommitted[self.drawn], self.priorities[self.drawn] = claims, priority
        if not late:
            self.commit_one(self.drawn)

    @precondition(lambda self: self.uncommitted)
    @rule(data=st.data())
    def commit_late(self, data):
        self.commit_one(data.draw(st.sampled_from(sorted(self.uncommitted))))

    def commit_one(self, number):
        self.tickets[number] = self.uncommitted.pop(number)
        claims, priority = line.claims_for(self.tickets[number]), self.priorities[number]
        sql.call("join", number, number, new_id(), "", "q", priority, json.dumps(claims))
        self.gate.enter([locking.Ticket(number, number, claims, "q", priority)])

    @rule()
    def pick_and_start(self):
        pick = self.gate.pick("q")
        assert ([pick.number] if pick else []) == self.startable()[:1]
        if pick:
            assert self.take(pick.number)
            self.holders.add(pick.number)

    @precondition(lambda self: self.tickets)
    @rule(data=st.data(), holder=st.booleans())
    def finish_or_cancel(self, data, holder):
        number = data.draw(st.sampled_from(sorted((holder and self.holders) or self.tickets)))
        sql.call("leave", number)
        self.gate.release([number])
        del self.tickets[number]
        self.holders.discard(number)

    @precondition(lambda self: self.holders)
    @rule(data=st.data())
    def hand_over(self, data):
        number = data.draw(st.sampled_from(sorted(self.holders)))
        heir = self.gate.pick_after(number, "q")
        claims = self.tickets.pop(number)
        self.holders.discard(number)
        sql.call("leave", number)
        has_readers = any(not other.get(name, True) for other in self.tickets.values() for name in claims)
        if heir or not has_readers:
            assert ([heir.number] if heir else []) == self.startable()[:1]
        if heir:
            assert self.take(heir.number)
            self.holders.add(heir.number)
        self.gate.release([number])

    @rule(data=st.data())
    def lose_redis_and_enter_in_any_order(self, data):
        link().client.flushall()
        for number in data.draw(st.permutations(sorted(self.tickets))):
            repair.reconcile([number])

    @invariant()
    def the_gate_offers_exactly_what_may_start(self):
        offered = []
        while pick := self.gate.pick("q"):
            offered.append(pick.number)
        for number in offered:
            self.gate.put_back(number, holding=False)
        assert offered == self.startable()

    @invariant()
    def postgresql_accepts_exactly_what_may_start(self):
        for number in self.tickets.keys() - self.holders:
            with database.atomic():
                assert self.take(number) == may_start(number, self.tickets, self.holders)
                connection.set_rollback(True)
        assert set(Ticket.objects.filter(holding=True).values_list("number", flat=True)) == self.holders
        assert Holding.objects.count() == sum(len(self.tickets[number]) for number in self.holders)


def test_the_gate_and_the_check_follow_the_model(empty, stack):
    Line.stack = stack
    run_state_machine_as_test(Line, settings=settings(max_examples=60, stateful_step_count=40))
