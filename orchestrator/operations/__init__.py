"""What callers and operators do to work. Handles, commands and the admin all come through here."""
