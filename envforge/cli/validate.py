"""`envforge validate`"""

from __future__ import annotations

from pathlib import Path
from typing import get_args

import click

from envforge.cli.options import output_options, target_options
from envforge.cli.output import Output
from envforge.cli.render import show_validation
from envforge.core.options import Device, ValidationOptions
from envforge.core.target import TargetOptions


@click.command("validate")
@target_options
@click.option("--env", metavar="PYTHON", help="An interpreter or a venv. Default: the active venv, else this Python.")
@click.option(
    "--lock",
    "lock_file",
    type=click.Path(),
    metavar="FILE",
    help="The lock that the environment must match. Default: the one that the venv was built from.",
)
@click.option("--device", type=click.Choice(get_args(Device)), default="auto", help="Default: the target's.")
@click.option(
    "--timeout", default=ValidationOptions.timeout, metavar="S", show_default=True, help="Seconds for each stage."
)
@click.option("--require-accelerator", is_flag=True, help="Fail if this machine lacks the target's GPU or TPU.")
@click.option("--nproc", type=int, metavar="N", help="Also train on N ranks through torchrun, and compare them.")
@click.option(
    "--write-probe",
    "probe_path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Validate nothing: write the one file that validates without envforge.",
)
@click.option("--offline", is_flag=True, expose_value=False, help="Always in force: validation uses no network.")
@output_options
def command(
    *,
    target_options: TargetOptions,
    env: str | None,
    lock_file: str | None,
    device: Device,
    timeout: float,
    require_accelerator: bool,
    nproc: int | None,
    probe_path: Path | None,
    output: Output,
) -> int:
    """Prove an environment with a real training step."""
    from envforge.commands.validate import export_probe, validate_environment

    if probe_path:
        result = export_probe(probe_path)
        output.result(f"Wrote {result.path}. Run it with the Python of the environment to validate.")
        output.json(result.to_json())
        return 0
    options = ValidationOptions(device, timeout, require_accelerator, nproc)
    return show_validation(validate_environment(env, lock_file, target_options, options, output), output)
