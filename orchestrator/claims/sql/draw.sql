-- The sequence caches nothing, so numbers rise in the order in which they are drawn.
CREATE OR REPLACE FUNCTION orchestrator_draw() RETURNS bigint LANGUAGE sql VOLATILE AS $$
    SELECT nextval('orchestrator_ticket_number_seq')
$$;
