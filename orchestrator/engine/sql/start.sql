-- PostgreSQL's check of picks. For each it starts an attempt of the ticket's task, grants its hold, or says why not.
-- It runs under the settings of `exchange`.
CREATE FUNCTION orchestrator_start(
    _picks bigint[], _free_slots integer, _lease bigint, _request bigint, _pid integer, _room bigint,
    OUT verdicts json[], OUT changes orchestrator_task[]
) LANGUAGE plpgsql AS $$
DECLARE
    lease record;
    pick record;
    ticket orchestrator_ticket;
    task orchestrator_task;
    new orchestrator_task;
    hold record;
    has_locked_rates boolean = cardinality(_picks) = 1;
    room_left bigint = _room;
    blockers bigint[];
    come_back timestamptz;
    line text;
    tickets bigint[];
BEGIN
    -- After a restart, a worker must renew before it starts anything, and so learn what has been lost. Until it is
    -- cleared for the era, it starts nothing that takes resources, is debounced or stands inside a hold.
    SELECT w.name, w.era = e.number AS is_cleared, e.fence_base, NULL::uuid AS last_parent, false AS is_paused, tasks.*
    INTO lease FROM (
        SELECT coalesce(array_agg(id), '{}') AS locked, sum(size) AS size FROM (
            SELECT id, orchestrator_size(arguments) AS size FROM orchestrator_task
            WHERE id = ANY (ARRAY(SELECT owner_id FROM orchestrator_ticket WHERE number = ANY (_picks)))
            FOR NO KEY UPDATE SKIP LOCKED) found) tasks
    LEFT JOIN orchestrator_worker w ON w.id = _lease AND NOT w.expired AND w.server = orchestrator_server()
    LEFT JOIN orchestrator_era e ON e.id = 1;
    new.state = 'running';

    -- Leave out the large arguments for which there is no room, before the loop below reads whole rows.
    IF lease.size > _room THEN
        FOR pick IN
            SELECT wanted.number, k.holding, orchestrator_size((SELECT arguments FROM orchestrator_task WHERE id = k.owner_id)) AS size
            FROM unnest(_picks) WITH ORDINALITY wanted(number, turn) JOIN orchestrator_ticket k ON k.number = ANY (ARRAY[wanted.number])
            ORDER BY turn
        LOOP
            CONTINUE WHEN pick.size IS NULL OR pick.size < 16000;
            IF room_left <= 0 THEN
                _picks = array_remove(_picks, pick.number);
                verdicts = verdicts || json_build_object(
                    'ticket', pick.number, 'line', CASE WHEN pick.holding THEN 'holding' ELSE 'waiting' END,
                    'delay', CASE WHEN _room > 0 THEN 0 ELSE 0.5 + random() END);
            END IF;
            room_left = room_left - pick.size;
        END LOOP;
    END IF;

    -- A statement of its own, which sees whatever had committed before those locks were taken.
    FOR pick IN
        SELECT *, (SELECT t FROM orchestrator_task t WHERE id = (its_ticket).owner_id) AS its_task FROM (
            SELECT *, (SELECT t FROM orchestrator_ticket t WHERE t.number = wanted.number) AS its_ticket
            FROM unnest(_picks) WITH ORDINALITY wanted(number, turn) OFFSET 0) found
    LOOP
        ticket = pick.its_ticket;
        task = pick.its_task;
        IF ticket.label = '' THEN
            SELECT id, s.ticket, process_id, state INTO hold FROM orchestrator_step s
            WHERE id = ticket.owner_id FOR NO KEY UPDATE SKIP LOCKED;
            SELECT place, holding, ready_at INTO ticket.place, ticket.holding, ticket.ready_at
            FROM orchestrator_ticket WHERE number = pick.number;
            task.ticket = hold.ticket;
            task.parent_id = hold.process_id;
            task.resource_keys = '[]';  -- a hold always has claims
        ELSIF NOT task.id = ANY (lease.locked) THEN
            task.ticket = NULL;
        END IF;
        IF task.parent_id IS DISTINCT FROM lease.last_parent THEN
            lease.last_parent = task.parent_id;
            lease.is_paused = (
                SELECT state = 'paused' OR paused_above AND intent IS NULL FROM orchestrator_process WHERE id = task.parent_id);
        END IF;
        new.started_at = orchestrator_now();
        line = CASE WHEN ticket.holding THEN 'holding' ELSE 'waiting' END;

        IF ticket.place IS NULL THEN
            verdicts = verdicts || json_build_object('ticket', pick.number, 'line', 'left');
            CONTINUE;
        ELSIF task.fence IS NOT NULL THEN
            -- Unless this very request has started it, it runs elsewhere, and stays picked.
            CONTINUE WHEN NOT EXISTS (
                SELECT FROM orchestrator_attempt WHERE id = task.fence AND (worker_id, request) = (_lease, _request));
            new.fence = task.fence;
            new.attempts = task.attempts;
            new.deadline = task.deadline;
        ELSIF task.ticket IS DISTINCT FROM pick.number OR lease.name IS NULL OR pick.turn > _free_slots
            OR least(task.deadline, CASE WHEN task.started_at IS NULL THEN task.expires_at END) <= new.started_at
            OR ticket.ready_at > new.started_at
            OR NOT lease.is_cleared AND num_nonnulls(task.resource_keys, ticket.limits, task.place, task.debounce_key) > 0
        THEN
            verdicts = verdicts || json_build_object('ticket', pick.number, 'line', line, 'delay', CASE
                WHEN ticket.ready_at > new.started_at THEN date_part('epoch', ticket.ready_at - new.started_at) ELSE 0.25 END);
            CONTINUE;
        ELSIF lease.is_paused THEN
            -- The ticket keeps its place, and the end of the pause calls it back.
            verdicts = verdicts || json_build_object('ticket', pick.number, 'line', line, 'delay', 600);
            CONTINUE;
        ELSE
            -- A later call is about to be merged into it. Under a steady stream of calls, it must start all the same.
            -- Past its debounce_max, calls that were merged into another row are the next run.
            IF task.debounce_key IS NOT NULL THEN
                IF task.started_at IS NULL AND task.called_at < new.started_at - interval '300 ms' AND EXISTS (
                    SELECT FROM orchestrator_task
                    WHERE debounce_key = task.debounce_key AND finished_at IS NULL AND debounce IS NOT NULL)
                    AND (task.debounce_until > new.started_at OR NOT EXISTS (
                        SELECT FROM orchestrator_task
                        WHERE debounce_key = task.debounce_key AND finished_at IS NULL AND debounce = 'merged'))
                THEN
                    verdicts = verdicts || json_build_object('ticket', pick.number, 'line', line, 'delay', 0.05);
                    CONTINUE;
                END IF;
            END IF;
            -- Order is checked once. A holder between attempts stays a holder.
            IF NOT ticket.holding AND (task.resource_keys IS NOT NULL OR ticket.limits IS NOT NULL) THEN
                blockers = orchestrator_take(pick.number, ticket.place, ticket.limits);
                IF blockers IS NOT NULL THEN
                    verdicts = verdicts || json_build_object('ticket', pick.number, 'line', 'waiting', 'blockers', blockers);
                    CONTINUE;
                END IF;
                lease.fence_base = (SELECT fence_base FROM orchestrator_era WHERE id = 1);
            ELSIF ticket.limits IS NOT NULL AND ticket.traits ? 'yields' THEN
                blockers = orchestrator_take_permits(pick.number, ticket.limits);
                IF blockers IS NOT NULL THEN
                    PERFORM orchestrator_yield_permits(pick.number, ticket.limits);
                    verdicts = verdicts || json_build_object('ticket', pick.number, 'line', line, 'blockers', blockers);
                    CONTINUE;
                END IF;
            END IF;

            IF ticket.label = '' THEN
                -- A hold rests for good: no worker has its ticket, and no sweeper needs to ask after it.
                come_back = new.started_at + interval '200 years';
                UPDATE orchestrator_step SET deferred = false WHERE id = hold.id AND deferred;
                INSERT INTO orchestrator_message (process_id, kind, step_id, name, outcome) VALUES (
                    hold.process_id, CASE WHEN hold.state = 'open' THEN 'outcome' ELSE 'regained' END, hold.id, '', 'completed');
                UPDATE orchestrator_ticket SET holding = true, ready_at = come_back, synced = false WHERE number = pick.number;
                verdicts = verdicts || json_build_object(
                    'ticket', pick.number, 'line', 'holding', 'delay', date_part('epoch', come_back - new.started_at),
                    'told', ARRAY[hold.process_id]);
                CONTINUE;
            ELSIF task.rates IS NOT NULL THEN
                IF NOT has_locked_rates THEN
                    -- In key order across the whole batch, or two batches would deadlock.
                    PERFORM FROM orchestrator_rate WHERE id = ANY (ARRAY(
                        SELECT jsonb_object_keys(rates)::bigint FROM orchestrator_task WHERE id = ANY (lease.locked)))
                    ORDER BY id FOR NO KEY UPDATE;
                    has_locked_rates = true;
                END IF;
                come_back = orchestrator_take_rates(
                    pick.number, task.rates, CASE WHEN task.resting_for = 'rate' THEN ticket.ready_at END);
                new.started_at = orchestrator_now();
                IF come_back IS NOT NULL THEN
                    IF ticket.limits IS NOT NULL AND ticket.traits ? 'yields' THEN
                        PERFORM orchestrator_yield_permits(pick.number, ticket.limits);
                    END IF;
                    -- If the task only has to wait a moment longer, its reservation stands.
                    IF task.resting_for IS DISTINCT FROM 'rate' OR come_back >= ticket.ready_at + interval '1 second'
                        OR NOT ticket.holding
                    THEN
                        UPDATE orchestrator_ticket SET holding = true, ready_at = come_back, synced = false
                        WHERE number = pick.number;
                        UPDATE orchestrator_task SET resting_for = 'rate', version = version + 1 WHERE id = task.id;
                    END IF;
                    verdicts = verdicts || json_build_object(
                        'ticket', pick.number, 'line', 'holding', 'delay', date_part('epoch', come_back - new.started_at));
                    CONTINUE;
                END IF;
            END IF;

            -- The attempt's id is the fence. Drawn only now, it is above that of every earlier holder.
            new.fence = nextval('orchestrator_attempt_id_seq') + lease.fence_base;
            new.id = task.id;
            new.ticket = pick.number;
            new.attempts = task.attempts + 1;
            new.deadline = coalesce(task.deadline, new.started_at + make_interval(secs => task.total_timeout));
            changes = changes || new;
            tickets = tickets || pick.number;
        END IF;
        verdicts = verdicts || json_build_object('job', json_build_array(
            task.id, new.fence, pick.number, _lease, new.attempts, task.name, task.queue, task.parent_id, task.arguments,
            task.by_position, task.captured, task.labels, task.atomic, task.timeout, task.heartbeat_timeout,
            task.total_timeout, date_part('epoch', new.deadline - new.started_at), task.resource_keys IS NOT NULL,
            task.scheduled_for, task.failures, task.retries));
    END LOOP;

    IF tickets IS NOT NULL THEN
        -- Mark the tickets synced, so that the sync sweeper never locks these rows against the finish.
        UPDATE orchestrator_ticket SET holding = true, ready_at = NULL, synced = true WHERE number = ANY (tickets);
        INSERT INTO orchestrator_attempt (id, task_id, number, started_at, worker_id, worker_name, request, pid)
        SELECT (n).fence, (n).id, (n).attempts, (n).started_at, _lease, lease.name, _request, _pid
        FROM (SELECT unnest(changes) AS n) started;
    END IF;
END $$;
