from contextlib import contextmanager

from django.db import connection


@contextmanager
def refused(table, condition, event="UPDATE"):
    """PostgreSQL refuses to change the rows for which the condition on OLD or NEW holds."""
    with connection.cursor() as cursor:
        cursor.execute(f"""
            CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'refused by a trigger'; END $$;
            CREATE TRIGGER refuse BEFORE {event} ON orchestrator_{table}
            FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION refuse()""")
    try:
        yield
    finally:
        connection.cursor().execute("DROP FUNCTION refuse CASCADE")
