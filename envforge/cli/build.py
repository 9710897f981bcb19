"""`envforge build`"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from envforge.cli.options import index_options, input_options, limit_options, output_options, target_options
from envforge.cli.output import Output
from envforge.cli.render import describe_lock, render_finding, show_validation
from envforge.core.distributions import IndexSettings
from envforge.core.findings import Finding, worst_first
from envforge.core.lock import Lock
from envforge.core.options import InputOptions, LockOptions, Request, ValidationOptions
from envforge.core.target import TargetOptions
from envforge.core.validation import ValidationResult


@click.command("build")
@input_options
@target_options
@click.option("--venv", type=click.Path(path_type=Path), metavar="DIR", help="Make a venv. Default: .venv-TARGET.")
@click.option("--system", is_flag=True, help="Change an existing Python, as on Colab or a VM.")
@click.option("--env", metavar="PYTHON", help="With --system: the interpreter or venv. Default: the one in use.")
@click.option("--dry-run", is_flag=True, help="With --system: only show what would change.")
@click.option("--docker", "tag", metavar="TAG", help="Build a container image.")
@click.option("--base-image", metavar="REF", help="With --docker: the image to start from.")
@click.option("--no-validate", is_flag=True, help="Install only.")
@click.option("--timeout", default=ValidationOptions.timeout, metavar="S", help="Seconds for each validation stage.")
@click.option("--require-accelerator", is_flag=True, help="Fail if this machine lacks the target's GPU or TPU.")
@limit_options
@index_options
@output_options
def command(
    *,
    input_options: InputOptions,
    target_options: TargetOptions,
    venv: Path | None,
    system: bool,
    env: str | None,
    dry_run: bool,
    tag: str | None,
    base_image: str | None,
    no_validate: bool,
    timeout: float,
    require_accelerator: bool,
    lock_options: LockOptions,
    index_settings: IndexSettings,
    output: Output,
) -> int:
    """Install a lock, then train in it.

    INPUT is a lock, or anything that `lock` takes. With none: the target's lock in this folder, else as for `lock`.
    """
    if (venv is not None) + system + (tag is not None) > 1:
        raise click.UsageError("--venv, --system and --docker exclude each other")
    if not system and (env is not None or dry_run):
        raise click.UsageError("--env and --dry-run go with --system")
    if tag is None and base_image is not None:
        raise click.UsageError("--base-image goes with --docker")
    if not timeout > 0:
        raise click.UsageError("the timeout must be above 0 seconds")
    request = Request(input_options, target_options, index_settings, lock_options)
    options = None if no_validate else ValidationOptions(timeout=timeout, require_accelerator=require_accelerator)
    if system:
        return _build_system(request, env, options, output, dry_run=dry_run)
    if tag is not None:
        return _build_image(request, tag, base_image, options, output)
    return _build_venv(request, venv, options, output)


def _build_venv(request: Request, venv: Path | None, options: ValidationOptions | None, output: Output) -> int:
    from envforge.commands.lock import obtain_lock
    from envforge.index.selection import indexes_of
    from envforge.install.venv import build_venv

    lock, findings = obtain_lock(request, output, standalone=True)
    report = _show_findings(findings, output)
    directory = venv or Path(f".venv-{lock.target.name}")
    output.note(f"Building {directory}: {describe_lock(lock)}")
    python = build_venv(lock, directory, indexes_of(lock, request.index), output)
    output.note(f"Built {directory}. Activate it with: source {directory / 'bin/activate'}")
    return show_validation(_validate(python, lock, options, output), output, {"python": str(python), **report})


def _build_image(
    request: Request, tag: str, base_image: str | None, options: ValidationOptions | None, output: Output
) -> int:
    from envforge.commands.lock import obtain_lock
    from envforge.index.selection import indexes_of
    from envforge.install.image import build_image

    lock, findings = obtain_lock(request, output, standalone=True)
    report = _show_findings(findings, output)
    output.note(f"Building {tag}: {describe_lock(lock)}")
    settings = indexes_of(lock, request.index)
    result = build_image(lock, tag, base_image=base_image, settings=settings, options=options, reporter=output)
    return show_validation(result, output, {"image": tag, **report})


def _build_system(
    request: Request, env: str | None, options: ValidationOptions | None, output: Output, *, dry_run: bool
) -> int:
    from envforge.commands.lock import obtain_lock
    from envforge.index.selection import indexes_of
    from envforge.install.live import as_found, choose_interpreter, restart_for
    from envforge.install.plan import plan_changes
    from envforge.install.system import apply_plan
    from envforge.resolver.locker import Locker
    from envforge.targets.detect import detect_local

    interpreter, reason = choose_interpreter(env)
    python = Path(interpreter.executable)
    output.note(f"Environment: {python} ({reason})")
    live = detect_local(python)
    lock, findings = obtain_lock(
        request, output, standalone=False, adapt=lambda target: as_found(target, live, request.target)
    )
    plan = plan_changes(lock, live, interpreter, Locker(request.index, output, request.lock).complete)
    restart = restart_for(plan.displaced, interpreter)
    report = {
        "python": str(python),
        **plan.to_json(),
        "restart": {"imported": restart.imported, "unknown": restart.unknown},
        **_show_findings(worst_first([*findings, *plan.findings]), output),
    }
    output.result("\n".join(plan.lines()) or "Nothing to change.")
    if dry_run:
        output.result("This was a dry run: nothing was changed or proved.")
        output.json({**ValidationResult(True, None, ()).to_json(), **report})
        return 0
    apply_plan(plan, interpreter, indexes_of(lock, request.index), output)
    status = show_validation(_validate(python, plan.lock, options, output), output, report)
    if advice := restart.advice():
        output.result(advice)
    return status


def _show_findings(findings: Iterable[Finding], output: Output) -> dict[str, Any]:
    """Returns them for `--json`."""
    listed = []
    for finding in findings:
        output.note(render_finding(finding, with_evidence=output.verbose))
        listed.append(finding.to_json())
    return {"findings": listed}


def _validate(python: Path, lock: Lock, options: ValidationOptions | None, output: Output) -> ValidationResult:
    from envforge.install.probe import NOT_VALIDATED, run_validation

    if options is None:
        return NOT_VALIDATED
    return run_validation(python, target=lock.target, lock=lock, options=options, reporter=output)
