"""Tasks and nodes written in Python, and their compiler."""
