"""Put the bad values that a scan found into words."""

from __future__ import annotations

from collections.abc import Iterator

from envforge.analysis.preflight.checks import BadValue, ScanResult
from envforge.analysis.preflight.limits import Limits
from envforge.analysis.preflight.sources import DataSource
from envforge.core.findings import Finding, Severity

RESIZE = "model.resize_token_embeddings(len(tokenizer)), or use the tokenizer that belongs to this model"
_ON_A_GPU = "; on a GPU, CUDA error: device-side assert triggered"
_LOOKUP = f"IndexError: index out of range in self{_ON_A_GPU}"
_TARGET = f"IndexError: Target is out of bounds{_ON_A_GPU}"


def data_findings(source: DataSource, result: ScanResult, limits: Limits) -> Iterator[Finding]:
    yield from (_finding(source, fault, limits) for fault in result.faults.values())
    if result.failure:
        yield unreadable(f"{source.name} row {result.failure[0]}, or its batch,", result.failure[1])
    elif limits.tokens and result.rows_read and not result.columns & {"input_ids", "decoder_input_ids"}:
        fix = "pass the tokenized data, or a Trainer or DataLoader whose collator tokenizes it"
        yield not_checked(f"{source.name} has no input_ids, so no token ids or lengths were checked", fix)


def unreadable(what: str, reason: str) -> Finding:
    fix = "read that row and pass it to the collator yourself, to see the whole traceback"
    return Finding("data-unreadable", "error", (), f"{what} cannot be read: {reason}", fix)


def not_checked(message: str, fix: str = "") -> Finding:
    return Finding("not-checked", "info", (), message, fix)


def _finding(source: DataSource, fault: BadValue, limits: Limits) -> Finding:
    rule, problem, fix, symptom = _explain(fault, limits)
    severity: Severity = "warning" if fault.check.kind in ("soft-length", "span") else "error"
    if not source.is_used and fault.check.kind in ("label", "choice") and fault.value in (-1, None):
        severity, fix = "info", "this split seems to be unlabelled: drop the column before you evaluate or predict"
    where = f"the padded batch from row {fault.row}" if fault.by_padding else f"row {fault.row}"
    others = f" ({fault.rows:,} rows in all)" if fault.rows > 1 and not fault.by_padding else ""
    return Finding(rule, severity, (), f"{source.name} {where}: {fault.check.column} {problem}{others}", fix, symptom)


def _explain(fault: BadValue, limits: Limits) -> tuple[str, str, str, str]:
    """The rule, the problem, the fix and the symptom."""
    kind, limit = fault.check.kind, fault.limit or 0
    has, valid = f"has {fault.value!r:.60}", f"(0 to {limit - 1})"
    is_label = kind in ("label", "choice", "span")
    if fault.problem == "type":
        fix = "drop the row" if fault.value is None else "map each name to its number, as class_encode_column does"
        if not is_label or limits.head == "vocabulary":
            fix = "tokenize the text, and drop the rows that have none"
        return f"{'label' if is_label else 'token-id'}-not-a-number", f"{has}, which is not a number", fix, ""
    if kind in ("length", "soft-length"):
        size = f"is {fault.value} tokens long" if fault.check.is_length else has
        fix = f"tokenize with truncation=True, max_length={limit}"
        if kind == "soft-length":
            return "sequence-too-long", f"{size}, beyond the {limit} positions the model was made for", fix, ""
        return "sequence-too-long", f"{size}, but the model has {limit} positions", fix, _LOOKUP
    if kind == "token":
        fix = RESIZE if fault.problem == "high" else "pad inputs with tokenizer.pad_token_id: -100 is only for labels"
        return "token-id-out-of-range", f"{has}, outside the embedding table of {limit} rows {valid}", fix, _LOOKUP
    if kind == "token-type":
        fix = "drop the column, or tokenize with return_token_type_ids=False"
        return "token-type-out-of-range", f"{has}, outside the model's {limit} token types {valid}", fix, _LOOKUP
    if kind == "span":
        fix = "give token positions, not character offsets, and 0 for an answer that was cut off"
        return "label-out-of-range", f"{has}, outside the row's {limit} tokens, so the answer is not learnt", fix, ""
    noun, fix = "the model's {} classes", "number the classes from 0, and load the model with num_labels= their count"
    if kind == "choice":
        noun, fix = "the row's {} choices", "number the choices from 0"
    elif limits.head == "vocabulary":
        noun, fix = "the model's vocabulary of {}", RESIZE
    if fault.problem == "low":
        fix = "drop unlabelled rows, or label them -100, the one value that the loss ignores"
    return "label-out-of-range", f"{has}, outside {noun.format(limit)} {valid}", fix, _TARGET
