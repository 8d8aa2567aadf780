"""Users' tables and logs: read, checked, encoded and fitted."""
