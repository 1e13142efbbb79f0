import sys


def main() -> None:
    try:
        from hive_harness import cli

        cli.main()
    except KeyboardInterrupt:  # While the modules load, before `cli` can take it.
        sys.exit(130)


if __name__ == "__main__":
    main()
