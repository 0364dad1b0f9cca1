"""The `cachebill` program."""

import sys


def main() -> None:
    if sys.argv[1:] == ["status"]:  # a status line has no time to load the commands
        from cachebill.views.status import print_status

        print_status()
    else:
        from cachebill.cli import main as commands

        commands()


if __name__ == "__main__":
    main()
