"""The probe: does this interpreter's PyTorch stack train? `envforge.install.probe` packs it into one zip file.

`command` starts the `supervisor`, which runs the stages in a `worker` process, so that a crash or a hang is a result.
With --json it prints one object per line: {"running": STAGE}, {"stage": {...}} and finally {"ok": ...}.
"""
