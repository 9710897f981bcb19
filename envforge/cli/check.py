"""`envforge check`"""

from __future__ import annotations

import dataclasses
from collections import Counter
from pathlib import Path

import click

from envforge.cli.options import index_options, input_options, output_options, target_options
from envforge.cli.output import Output
from envforge.cli.render import render_finding
from envforge.commands.check import CheckResult
from envforge.core.distributions import IndexSettings
from envforge.core.errors import InputError, Origin
from envforge.core.findings import Finding, worst_first
from envforge.core.options import CheckOptions, InputOptions, Request
from envforge.core.target import TargetOptions

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command("check")
@input_options
@target_options
@click.option("--env", metavar="PYTHON", help="An interpreter or a venv: judge it, or install the inputs on top of it.")
@click.option("--fix", is_flag=True, help="Make the smallest edit that resolves the errors.")
@click.option("--strict", is_flag=True, help="Exit 1 on warnings too.")
@click.option("--ignore", metavar="RULE", multiple=True, help="Leave out this rule's findings. Repeatable.")
@click.option("--each", is_flag=True, help="Check each input on its own, not all as one install.")
@index_options
@output_options
def command(
    *,
    input_options: InputOptions,
    target_options: TargetOptions,
    env: str | None,
    fix: bool,
    strict: bool,
    ignore: tuple[str, ...],
    each: bool,
    index_settings: IndexSettings,
    output: Output,
) -> int:
    """Say whether requirements will train on a target, and what to change.

    It works out what pip would install there today, and judges all of it. INPUT is anything that `lock` takes.
    """
    from envforge.commands.check import run_check

    request = Request(input_options, target_options, index_settings)
    options = CheckOptions(env, fix, strict, ignore)
    if each and input_options.named:
        return _check_each(request, options, output)
    result = run_check(request, options, output)
    _show(result, output)
    output.json(result.to_json())
    return 0 if result.ok else 1


def _check_each(request: Request, options: CheckOptions, output: Output) -> int:
    """A file that cannot be read is a finding, so that it does not hide the others."""
    from envforge.commands.check import run_check

    results: dict[str, CheckResult] = {}
    status = 0
    for name in dict.fromkeys(request.inputs.named):
        if _holds_only_settings(name):
            output.note(f"Skipped {name}: it declares no project")
            continue
        files = (name,) if name in request.inputs.requirement_files else ()
        inputs = dataclasses.replace(request.inputs, arguments=() if files else (name,), requirement_files=files)
        try:
            results[name] = run_check(dataclasses.replace(request, inputs=inputs), options, output)
        except InputError as error:
            origin = error.origin if error.origin and error.origin.file else Origin(name)
            finding = Finding(error.id, "error", (), error.message, error.hint or "", origin=origin)
            results[name], status = CheckResult(False, "", (finding,), {}), error.exit_status
            output.result(render_finding(finding))
        else:
            _show(results[name], output, f"{name}: ")
    merged = CheckResult(
        all(result.ok for result in results.values()),
        next((result.target for result in results.values() if result.target), request.target.target or "local"),
        worst_first(finding for result in results.values() for finding in result.findings),
        {},  # the files may differ, so each lists its own
        tuple(edit for result in results.values() for edit in result.edits),
        "".join(result.diff for result in results.values()),
    )
    verdicts = [{"file": name, "ok": own.ok, "packages": own.to_json()["packages"]} for name, own in results.items()]
    output.json({**merged.to_json(), "files": verdicts})
    return status or (0 if merged.ok else 1)


def _holds_only_settings(name: str) -> bool:
    from envforge.core.text import read_text
    from envforge.formats.pyproject import declares_project
    from envforge.formats.toml_document import TomlDocument

    try:
        return Path(name).name == "pyproject.toml" and not declares_project(TomlDocument(read_text(Path(name)), name))
    except InputError:
        return False


def _show(result: CheckResult, output: Output, label: str = "") -> None:
    for line in result.diff.splitlines():
        output.result(click.style(line, fg=_DIFF_COLOURS.get(line[:1])))
    for finding in result.findings:
        if not (output.quiet and finding.severity == "info"):
            output.result(render_finding(finding))
    output.detail("Judged: " + " ".join(f"{name}=={version}" for name, version in sorted(result.versions.items())))
    output.result(label + _verdict(result))


def _verdict(result: CheckResult) -> str:
    counts = Counter(finding.severity for finding in result.findings)
    errors, warnings = (f"{counts[kind] or 'no'} {kind}{'s' * (counts[kind] != 1)}" for kind in ("error", "warning"))
    edited = f"Made {len(result.edits)} edit{'s' * (len(result.edits) != 1)}. " if result.edits else ""
    unproved = "" if counts["error"] else " Nothing was run: `envforge build` proves that it trains."
    return f"{edited}{errors.capitalize()} and {warnings} on {result.target}.{unproved}"
