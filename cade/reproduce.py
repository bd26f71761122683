"""Entry point of `python -m cade.reproduce`."""

from cade.cli.reproduce import command

if __name__ == "__main__":
    command.run("python -m cade.reproduce")
