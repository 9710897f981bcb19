"""`envforge dockerfile`"""

from __future__ import annotations

import click

from envforge.cli.options import (
    image_options,
    index_options,
    input_options,
    limit_options,
    output_options,
    target_options,
)
from envforge.cli.output import Output
from envforge.cli.render import announce, describe_lock
from envforge.core.distributions import IndexSettings
from envforge.core.options import ImageOptions, InputOptions, LockOptions, Request
from envforge.core.target import TargetOptions


@click.command("dockerfile")
@input_options
@target_options
@click.option("-o", "--output", "folder", type=click.Path(file_okay=False), help="Default: docker-TARGET.")
@image_options
@click.option("--force", is_flag=True, help="Replace files that envforge did not write, or that were edited.")
@limit_options
@index_options
@output_options
def command(
    *,
    input_options: InputOptions,
    target_options: TargetOptions,
    folder: str | None,
    image_options: ImageOptions,
    force: bool,
    lock_options: LockOptions,
    index_settings: IndexSettings,
    output: Output,
) -> int:
    """Write a Dockerfile that installs a lock and trains in it.

    INPUT is a lock, or anything that `lock` takes. With none: the target's lock in this folder, else as for `lock`.
    """
    from envforge.commands.dockerfile import write_dockerfile

    request = Request(input_options, target_options, index_settings, lock_options)
    result = write_dockerfile(request, folder, image_options, output, force=force)
    for finding in result.findings:
        announce(finding, output)
    if any(finding.severity == "error" for finding in result.findings):
        output.note("The matrix says that this lock will not train. Lock again before you build it.")
    if result.omits_index:
        output.note("Your installer's index is not in these files. To use it, add --secret id=pip,src=PATH/TO/pip.conf")
    output.result(f"Wrote {result.folder}: {describe_lock(result.lock)}")
    output.result(f"Build it, which also trains on the CPU:\n  {result.commands.build}")
    output.result(f"Validate it on the target:\n  {result.commands.validate}")
    output.result(f"Run your script:\n  {result.commands.prepare}\n  {result.commands.run}")
    if image_options.copy:
        output.note("The folder holds a copy of your code. After an edit, run this command again, then build.")
    output.json(result.to_json())
    return 0
