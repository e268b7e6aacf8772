"""Commands: flags become descriptors, and errors become messages and exit codes."""
