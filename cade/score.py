"""Entry point of `python -m cade.score`."""

from cade.cli.score import command

if __name__ == "__main__":
    command.run("python -m cade.score")
