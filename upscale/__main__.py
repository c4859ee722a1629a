"""The program's first lines. They import nothing slow, so that Ctrl-C is ours from the start."""

import signal
import sys


def main() -> None:
    signals: list[int] = []

    def unwind(number: int, frame: object) -> None:
        """By an exception, so that temporary files are removed."""
        signals.append(number)
        raise SystemExit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, unwind)
    try:
        from upscale import cli

        cli.main()
    except Exception:
        if not signals:  # a library that is stopped while it loads raises an error of its own
            raise
        sys.exit(128 + signals[0])
    finally:
        # Scripts get their list, whatever became of the run.
        printed = getattr(sys.modules.get("upscale.cli.output"), "json_printed", False)
        if "--json" in sys.argv and not printed and not {"-h", "--help"} & set(sys.argv):
            print("[]")


if __name__ == "__main__":
    main()
