-- The one clock: the server's, unless `orchestrator.testing` has set a time for this connection.
CREATE OR REPLACE FUNCTION orchestrator_now() RETURNS timestamptz LANGUAGE sql VOLATILE AS $$
    SELECT coalesce(nullif(current_setting('orchestrator.now', true), '')::timestamptz, clock_timestamp())
$$;
