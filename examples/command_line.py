"""The command line that the examples share: `[text ...] [--model NAME [--base-url URL]]`."""

import argparse
import sys

from batonpass import BatonpassError, OpenAIModel, Runner


def arguments(about: str | None, *sample: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("text", nargs="*", default=sample, help="the user's messages, one a turn")
    parser.add_argument("--model", help="a model to use in place of the offline rules")
    parser.add_argument("--base-url", help="its endpoint, if that is not OpenAI")
    return parser


def talk(runner: Runner, options: argparse.Namespace) -> None:
    """Send each message to one conversation, and print the reply and the path of control."""
    try:
        if options.model:
            runner = runner.replace(model=OpenAIModel(options.model, base_url=options.base_url))
        elif options.base_url:
            sys.exit("error: --base-url needs --model NAME.")
        else:
            print("(Offline: a few rules stand in for the model. The tools really run.)")
        conversation = None
        for text in options.text:
            show(f"\nuser: {text}")
            result = runner.run_sync(text, conversation=conversation)
            conversation = result.conversation
            show(f"{result.replied_by or result.status}: {result.reply or result.reason}")
            show(f"[{result.trace}; model calls: {result.usage.model_calls}]")
    except BatonpassError as error:
        sys.exit(f"error: {printable(str(error))}")


def show(text: str) -> None:
    print(printable(text))


def printable(text: str) -> str:
    """A model's text must not act on the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)
