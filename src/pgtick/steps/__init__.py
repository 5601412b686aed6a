"""What a step does: SQL on a session, a program or a built-in."""
