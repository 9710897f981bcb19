"""The same training on every visible GPU, against the CPU."""

from __future__ import annotations

import re
import traceback

from envforge.runtime.probe.health import REPAIR
from envforge.runtime.probe.machine import visible_devices
from envforge.runtime.probe.plan import ProbeSettings
from envforge.runtime.probe.training import regression_losses
from envforge.runtime.probe.verdicts import Diagnosed, Failed, describe

TOLERANCE = 0.02  # of the first loss; it leaves room for TF32
BROKEN_CARD = re.compile(r"(?i)\bECC\b|uncorrectable|hardware (stack )?error")


def check_gpus(plan: ProbeSettings) -> str:
    count, torch = plan.gpu_count(), plan.load("torch")
    curves = []
    for index in range(count):
        card = f"cuda:{index} ({torch.cuda.get_device_name(index)})"
        plan.tell(doing=f"training on {card}")
        try:
            curves.append(regression_losses(plan, torch.device(f"cuda:{index}")))
        except RuntimeError as error:  # a CUDA error spoils the process, so a later card would be blamed unfairly
            traceback.print_exc()
            message = f"{card} fails: {describe(error)}" + (
                "; the later GPUs were not tried" if index + 1 < count else ""
            )
            raise (
                faulty_gpus(message, [index], count) if BROKEN_CARD.search(str(error)) else Failed(message)
            ) from error
    plan.tell(doing="training on the CPU")
    reference = regression_losses(plan, torch.device("cpu"))
    wrong = [index for index, losses in enumerate(curves) if not follows(losses, reference)]
    if wrong:
        cards = ", ".join(f"cuda:{index} ({torch.cuda.get_device_name(index)})" for index in wrong)
        message = f"the losses on {cards} differ from the CPU's: {curves[wrong[0]]} against {reference}"
        # When every card is wrong, the software is as likely to blame.
        raise faulty_gpus(message, wrong, count) if len(wrong) < count else Failed(message)
    return f"the losses on {', '.join(f'cuda:{index}' for index in range(count))} match the CPU's"


def follows(losses: list[float], reference: list[float]) -> bool:
    return all(abs(loss - reference[step]) <= TOLERANCE * reference[0] for step, loss in enumerate(losses))


def faulty_gpus(message: str, faulty: list[int], count: int) -> Diagnosed:
    entries = visible_devices() or list(map(str, range(count)))
    others = ",".join(entry for index, entry in enumerate(entries[:count]) if index not in faulty)
    fix = f"avoid it with CUDA_VISIBLE_DEVICES={others}; then {REPAIR}" if others else REPAIR
    return Diagnosed("gpu-fails-training", message, fix, kind="hardware")
