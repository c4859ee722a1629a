"""From paths on a command line to finished files: find, plan, convert."""
