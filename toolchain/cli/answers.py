"""The command that tries a built file out: run."""

from pathlib import Path
from typing import Annotated

import typer

from toolchain.cli.console import say, say_json
from toolchain.cli.display import Display
from toolchain.cli.options import ExecutorOption, Json, Offline, Output, RemoteOption
from toolchain.remote import remote_or_none

_WIDEST_HEADING = 76


def run(
    folder: Output,
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Photos, clips, or texts in quotes.")
    ],
    target: Annotated[
        str | None, typer.Option(metavar="NAME[:SOC]", help="By default one for the CPU.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where pictures go.")] = Path(),
    max_tokens: Annotated[
        int | None, typer.Option(min=1, help="The most that a language model writes for a text.")
    ] = None,
    executor: ExecutorOption = "auto",
    offline: Offline = False,
    remote: RemoteOption = None,
    as_json: Json = False,
) -> None:
    """Show a built file's answer to a photo, a text or a clip. This runs the output's code."""
    from toolchain.pipeline.answering import Asked, RunOptions, answers_to

    options = RunOptions(
        target=target, out=out, max_tokens=max_tokens, executor=executor, offline=offline
    )
    with remote_or_none(remote) as far:
        answers = (far.run if far else answers_to)(
            [*map(Asked.of, inputs)], folder, options, Display()
        )
    if as_json:
        return say_json(
            [{"input": it["input"], **it["values"], "picture": it["picture"]} for it in answers]
        )
    for answer in answers:
        lines = [*answer["lines"], *(f"Wrote {it}." for it in filter(None, [answer["picture"]]))]
        if len(answers) > 1:
            heading = " ".join(answer["input"].split())
            heading = heading[:_WIDEST_HEADING] + "..." * (len(heading) > _WIDEST_HEADING)
            lines = [heading, *(f"  {it}" for it in lines)]
        say("\n".join(lines))
