"""Entry point of `python -m cade.train`."""

from cade.cli.train import command

if __name__ == "__main__":
    command.run("python -m cade.train")
