"""The command-line interface: option parsing and terminal output."""
