-- Ends the attempts that have the endings' fences. An ending with no fence imposes its state on the task.
-- This alone chooses between a final state and another attempt. It runs under the settings of `exchange`.
CREATE FUNCTION orchestrator_finish(_endings jsonb, OUT verdicts json[], OUT changes orchestrator_task[], OUT locked integer)
LANGUAGE plpgsql AS $$
DECLARE
    _now timestamptz = orchestrator_now();
    given record;
    ending jsonb;
    old orchestrator_task;
    new orchestrator_task;
    attempt orchestrator_attempt;
    delay float8;
    ids uuid[];
    attempts_ended orchestrator_attempt[];
    leaving bigint[];
    with_claims bigint[];
    unpicked bigint[];
    steps orchestrator_task[];
BEGIN
    locked = 0;
    FOR given IN
        SELECT value AS ending, (
            SELECT t FROM orchestrator_task t WHERE id = (value ->> 'task')::uuid FOR NO KEY UPDATE SKIP LOCKED) AS task
        FROM jsonb_array_elements(_endings)
    LOOP
        ending = given.ending;
        old = given.task;
        attempt.id = ending -> 'fence';
        attempt.outcome = ending ->> 'outcome';
        IF old.id = ANY (ids) THEN  -- an earlier ending of this batch has decided it
            verdicts = verdicts || '{}'::json;
            CONTINUE;
        ELSIF attempt.id = old.fence OR attempt.id IS NULL AND old.state IN ('scheduled', 'waiting', 'running') THEN
            NULL;  -- it applies
        ELSIF old.id IS NULL AND EXISTS (SELECT FROM orchestrator_task WHERE id = (ending ->> 'task')::uuid) THEN
            verdicts = verdicts || '{"is_locked": true}'::json;
            locked = locked + 1;
            CONTINUE;
        ELSIF attempt.id IS NOT NULL THEN
            -- The attempt has ended already, perhaps by this very ending, whose first answer was lost.
            verdicts = verdicts || json_build_object(
                'task', ending -> 'task', 'name', old.name, 'process', old.parent_id, 'attempts', old.attempts,
                'state', old.state, 'outcome', (SELECT outcome FROM orchestrator_attempt WHERE id = attempt.id),
                'error', old.error, 'error_type', old.error_type, 'ticket', ending -> 'ticket', 'line', CASE
                    WHEN EXISTS (SELECT FROM orchestrator_ticket WHERE number = (ending ->> 'ticket')::bigint)
                    THEN 'unknown' ELSE 'left' END);
            CONTINUE;
        ELSE  -- the task is stopping, final or gone
            verdicts = verdicts || '{}'::json;
            CONTINUE;
        END IF;

        new = NULL;
        new.id = old.id;
        delay = coalesce((ending -> 'delay')::float8, 0);
        new.error_cause = ending -> 'error_cause';
        IF old.wish IS NOT NULL THEN
            new.error_cause = old.error_cause;
            new.state = old.wish;
            new.result = old.result;
            new.error = old.error;
            new.error_type = old.error_type;
            new.error_reason = old.error_reason;
        ELSIF attempt.outcome = 'completed' AND NOT ending ? 'is_undone' THEN
            new.state = 'completed';
            new.result = ending ->> 'result';
        ELSIF attempt.id IS NULL THEN
            new.state = ending ->> 'state';
            new.result = ending ->> 'result';
            new.error = ending ->> 'error';
            new.error_type = ending ->> 'error_type';
            new.error_reason = ending ->> 'error_reason';
            IF old.fence IS NOT NULL THEN
                -- Resources pass on only when the body has stopped, so until then this is a wish.
                UPDATE orchestrator_task
                SET version = version + 1, state = 'stopping', wish = new.state, result = new.result, error = new.error,
                    error_type = new.error_type, error_reason = new.error_reason, error_cause = new.error_cause
                WHERE id = old.id;
                verdicts = verdicts || '{"is_new": true, "state": "stopping"}'::json;
                CONTINUE;
            END IF;
        ELSIF ending ? 'is_undone' OR attempt.outcome = 'stopped' OR attempt.outcome = 'handed back' AND old.crash_retries > 0 THEN
            new.state = 'waiting';
            new.resting_for = old.resting_for;
        ELSIF attempt.outcome = 'poll' THEN
            new.state = 'waiting';
            new.resting_for = 'poll';
        ELSIF attempt.outcome IN ('lost', 'handed back') THEN
            new.crashes = old.crashes + 1;
            new.state = CASE WHEN old.keep_place THEN 'waiting' ELSE 'scheduled' END;
            IF new.crashes > old.crash_retries THEN
                new.state = 'failed';
                new.error = format(
                    'Lost %s, with crash_retries=%s: %s.', CASE new.crashes WHEN 1 THEN 'once' ELSE new.crashes || ' times' END,
                    old.crash_retries, ending ->> 'error');
                new.error_type = ending ->> 'error_type';
                new.error_reason = 'lost';
            END IF;
        ELSIF old.failures < old.retries AND NOT ending ? 'is_permanent' THEN
            delay = CASE
                WHEN ending ? 'has_own_delay' THEN delay
                WHEN old.backoffs IS NOT NULL THEN coalesce(old.backoffs -> old.failures, old.backoffs -> -1)::float8
                ELSE least(
                    old.backoff * 2 ^ least(old.failures, 64) * (1 + random() / 4),
                    coalesce(old.max_backoff, greatest(old.backoff, 600)))
                END;
            new.failures = old.failures + 1;
            new.state = CASE WHEN old.keep_place THEN 'waiting' ELSE 'scheduled' END;
            new.resting_for = 'retry';
        ELSE
            new.state = 'failed';
            new.error = ending ->> 'error';
            new.error_type = ending ->> 'error_type';
            new.error_reason = attempt.outcome;
        END IF;

        IF new.state = 'waiting' THEN
            new.ticket = old.ticket;
            UPDATE orchestrator_ticket
            SET ready_at = _now + make_interval(secs => delay), synced = false,
                queue = coalesce(substring(queue FROM '^[^@]+@[^@]+') || '@' || (ending ->> 'crowd'), queue)
            WHERE number = old.ticket;
            IF old.limits IS NOT NULL AND NOT old.keep_limits THEN
                PERFORM orchestrator_yield_permits(old.ticket, old.limits);
            END IF;
        ELSE
            leaving = leaving || old.ticket;
            IF old.resource_keys IS NOT NULL OR old.limits IS NOT NULL THEN
                with_claims = with_claims || old.ticket;
            END IF;
            IF new.state = 'scheduled' THEN
                new.due_at = _now + make_interval(secs => delay);
            ELSE
                new.finished_at = _now;
                IF num_nonnulls(old.parent_id, old.key, old.debounce_key) > 0 THEN
                    steps = steps || new;
                END IF;
            END IF;
        END IF;
        ids = ids || old.id;
        changes = changes || new;

        IF attempt.outcome IS NOT NULL THEN
            IF attempt.outcome = 'poll' THEN  -- a task may poll for weeks, so only its latest poll is kept
                DELETE FROM orchestrator_attempt WHERE task_id = old.id AND outcome = 'poll';
            END IF;
            attempts_ended = attempts_ended || jsonb_populate_record(attempt, ending);
        ELSIF attempt.id IS NOT NULL THEN  -- the body never began, so the start is taken back
            DELETE FROM orchestrator_attempt WHERE id = attempt.id;
            UPDATE orchestrator_task
            SET attempts = attempts - 1, started_at = CASE WHEN attempts > 1 THEN started_at END,
                deadline = CASE WHEN attempts > 1 THEN deadline END
            WHERE id = old.id;
        ELSIF old.ticket IS NOT NULL THEN
            unpicked = unpicked || old.ticket;
            IF old.rates IS NOT NULL THEN
                UPDATE orchestrator_reservation SET ticket_id = NULL WHERE ticket_id = old.ticket;
            END IF;
        END IF;
        verdicts = verdicts || json_build_array(
            old.id, old.name, old.parent_id, old.attempts, new.state, attempt.outcome, old.ticket,
            CASE WHEN new.state = 'waiting' THEN 'holding' ELSE 'left' END, delay,
            new.error, new.error_type, new.error_reason, old.wish IS NOT NULL,
            CASE WHEN old.wish IS NOT NULL THEN old.result END, true);
    END LOOP;

    IF attempts_ended IS NOT NULL THEN
        UPDATE orchestrator_attempt a
        SET ended_at = _now, outcome = n.outcome, error = n.error, error_class = n.error_class, traceback = n.traceback,
            progress = n.progress, log = n.log
        FROM unnest(attempts_ended) n WHERE a.id = ANY (ARRAY[n.id]);
    END IF;
    IF leaving IS NOT NULL THEN
        PERFORM orchestrator_leave(leaving, with_claims, unpicked);
    END IF;
    IF steps IS NOT NULL THEN
        verdicts = verdicts || json_build_object('told', orchestrator_tell(steps));
    END IF;
END $$;
