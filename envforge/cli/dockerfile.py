"""`envforge dockerfile`"""

from __future__ import annotations

from pathlib import Path

import click

from envforge.cli.options import index_options, input_options, limit_options, output_options, target_options
from envforge.cli.output import Output
from envforge.cli.render import describe_lock, render_finding
from envforge.core.distributions import IndexSettings
from envforge.core.findings import worst_first
from envforge.core.options import InputOptions, LockOptions, Request
from envforge.core.target import TargetOptions


@click.command("dockerfile")
@input_options
@target_options
@click.option("-o", "--output", "folder", type=click.Path(file_okay=False), help="Default: docker-TARGET.")
@click.option("--base-image", metavar="REF", help="An image with the lock's Python. Default: a slim Python image.")
@click.option("--force", is_flag=True, help="Replace files that envforge did not write, or that were edited.")
@limit_options
@index_options
@output_options
def command(
    *,
    input_options: InputOptions,
    target_options: TargetOptions,
    folder: str | None,
    base_image: str | None,
    force: bool,
    lock_options: LockOptions,
    index_settings: IndexSettings,
    output: Output,
) -> int:
    """Write a Dockerfile that installs a lock and trains in it.

    INPUT is a lock, or anything that `lock` takes. With none: the target's lock in this folder, else as for `lock`.
    """
    from envforge.commands.lock import obtain_lock
    from envforge.core.files import write_folder
    from envforge.index.settings import default_index_url, pypi_url
    from envforge.install.base_images import checked_reference, docker_commands
    from envforge.install.dockerfile import render_context
    from envforge.matrix.assess import judge

    if base_image is not None:
        checked_reference(base_image, digest=True)
    request = Request(input_options, target_options, index_settings, lock_options)
    lock, findings = obtain_lock(request, output, standalone=True)
    findings = worst_first([*findings, *judge(lock.versions, lock.target)])  # a lock may have been edited
    for finding in findings:
        output.note(render_finding(finding, with_evidence=output.verbose))
    directory = Path(folder or f"docker-{lock.target.name}")
    files = render_context(lock, base_image=base_image)
    write_folder(directory, files, force=force)
    if any(finding.severity == "error" for finding in findings):
        output.note("The matrix says that this lock will not train. Lock again before you build it.")
    if not (lock.index_url or lock.no_index) and default_index_url() != pypi_url():
        output.note("Your installer's index is not in these files. To use it, add --secret id=pip,src=PATH/TO/pip.conf")
    commands = docker_commands(lock.target, str(directory))
    output.result(f"Wrote {directory}: {describe_lock(lock)}")
    output.result(f"Build it, which also trains on the CPU:\n  {commands.build}")
    output.result(f"Validate it on the target:\n  {commands.validate}")
    output.result(f"Run your script:\n  {commands.run}")
    output.json(
        {
            "ok": True,
            "files": [str(directory / name) for name in files],
            "commands": commands._asdict(),
            "findings": [finding.to_json() for finding in findings],
        }
    )
    return 0
