"""What every front end compiles to, and the rules that hold for all of them. Nothing here runs a task."""
