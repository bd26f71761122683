"""Entry point of `python -m cade.extract`."""

from cade.cli.extract import command

if __name__ == "__main__":
    command.run("python -m cade.extract")
