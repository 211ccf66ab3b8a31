"""A diagnosis as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphwidget.analysis.nans import survey
from graphwidget.analysis.nans.harm import Harm
from graphwidget.analysis.nans.ledger import Ledger
from graphwidget.analysis.nans.wording import Sentence, bad_positions
from graphwidget.graph.draft import Kind
from graphwidget.runs.note import NoteKind
from graphwidget.runs.step import MODEL_NOT_SEEN, UNOBSERVED, Status
from graphwidget.runs.training_facts import SKIPPED

if TYPE_CHECKING:
    from graphwidget.analysis.nans.result import Diagnosis
    from graphwidget.runs.run import Run

_SHOWN = 4
_SAMPLED_STEPS = 33
_NOUNS = {
    survey.DELIBERATE: ("deliberate infinity", "deliberate infinities"),
    survey.SKIPPED: ("value that a GradScaler skipped", "values that a GradScaler skipped"),
    survey.NOT_APPLIED: ("gradient not applied", "gradients not applied"),
    survey.DISCARDED: ("discarded value", "discarded values"),
}

# Of the run's notes, those that limit what a diagnosis can vouch for.
_CAVEATS = (NoteKind.WIDENED, NoteKind.UNOBSERVED, NoteKind.OPTIMISED_NON_FINITE, NoteKind.MASKED)


def quiet_sentence(run: Run, recorded: int, guarded: int, warnings: Ledger) -> Sentence:
    parts, gaps = [], run.gaps
    if recorded:
        parts += ["the recorded step" if recorded == 1 else f"{recorded:,} recorded steps"]
    if guarded:
        parts += [f"{guarded:,} guarded step{'s' * (guarded > 1)}"]
    if not parts:
        return Sentence.of(["No values were recorded, so this run was not checked."])
    steps = " and ".join(parts)
    if gaps:
        lack = gaps[0].split(". ")[0].rstrip(".")
        rest = f"What is there shows no harm from a NaN or infinity in {steps}."
        return Sentence.of([f"Checked only in part. {lack}. {rest}"])
    spoiled = [note.text for note in run.notes_of(NoteKind.SPOILED_STATE)]
    if kept := next((row for row in warnings.rows.values() if row["reason"] == survey.KEPT), None):
        place = f"see {kept['node']} at step {kept['step']}"
        spoiled = [
            f"A NaN or an infinity stays in a buffer, an average or optimizer state: {place}."
        ]
    if untraced := run.notes_of(NoteKind.UNTRACED):
        rest = f"No NaN or infinity reached an output or a training loss in {steps}."
        return Sentence.of([" ".join([untraced[0].text, *spoiled, rest])])
    if spoiled:
        rest = (
            f"Outputs and losses stayed finite in {steps}, but what reads that state may be wrong."
        )
        return Sentence.of([" ".join([*spoiled, rest])])
    return Sentence.of([f"No NaN or infinity did harm in {steps}."])


def blind_spot(run: Run, unobserved: list[int]) -> str | None:
    """Where and why the recorded steps are no evidence of a healthy model."""
    if not unobserved:
        return None
    first, numbers = unobserved[0], run.step_numbers
    reason = run.step_at(first).facts[UNOBSERVED]
    # `run.step()` at the bottom of a loop makes one more step of whatever follows the loop.
    if reason == MODEL_NOT_SEEN and first == numbers[-1] != numbers[0]:
        return None
    more = f" and {len(unobserved) - 1:,} more" if len(unobserved) > 1 else ""
    return f"at step {first}{more}, {reason}"


def unrecorded_steps(run: Run) -> tuple[int, int]:
    """How many a guard checked, and how many nothing did."""
    numbers = run.step_numbers
    if not (checked := run.store.scalars().get("checked")):
        return 0, numbers[-1] - numbers[0] + 1 - len(numbers) if numbers else 0
    others = [checked[number] for number in checked.keys() - set(numbers)]
    return others.count(1.0), others.count(0.0)


def caveats_of(run: Run, stages: list[Harm], *, found: bool, skipped: int) -> list[str]:
    """What the recording could not show."""
    notes, numbers = [], run.step_numbers
    if stages:
        first = stages[0]
        evidence, origin = first.evidence, first.origin
        operands = [origin.tensor] if origin.given else evidence.op(origin.tensor).operands
        lost = [t for t in operands if t >= 0 and evidence.value(t) is None]
        if not origin.certain:
            notes.append("Not all that feeds this op was recorded, so it may have begun earlier.")
        if lost or bad_positions(first) is None:
            evicted = (evidence.stats["status"][[*lost, origin.tensor]] == Status.EVICTED).any()
            advice = "a larger max_bytes" if evicted else "watch='nan' or keep=..."
            notes.append(f"Some values at the origin were not kept; record with {advice}.")
        if any(stage.guessed for stage in stages):
            notes.append("Several origins are possible; this choice rests on statistics alone.")
    elif numbers and not found:
        if error := run.error:
            place = f" at {error.node}" if error.node else ""
            kind = type(error.exception).__name__
            notes.append(f"The run raised {kind}{place}, so what follows was not checked.")
        if skipped:
            notes.append(f"{skipped:,} steps in between were not recorded.")
        notes += _guarded_skips(run)
        step = run.step_at(numbers[-1])
        columns = step.graph.columns
        computed = (columns.kind == Kind.OP)[columns.tensor_node]
        computed &= np.array([found.dtype != "monad" for found in columns.types])[columns.type_code]
        if blind := np.count_nonzero(computed & (step.stats["status"] == Status.NOT_RECORDED)):
            notes.append(f"{blind:,} tensors of the last step have no statistics.")
    return [*run.gaps, *notes, *(note.text for note in run.notes_of(*_CAVEATS))]


def _guarded_skips(run: Run) -> list[str]:
    """A guard lets these pass without a replay, since a `GradScaler` makes them routinely."""
    skips, recorded = run.store.scalars().get(SKIPPED, {}), set(run.step_numbers)
    numbers = [number for number, skipped in skips.items() if skipped and number not in recorded]
    if not numbers:
        return []
    more = f" and {len(numbers) - 1:,} more" if len(numbers) > 1 else ""
    advice = "" if any(map(skips.get, recorded)) else " Record with every=1 to learn the cause."
    return [
        f"At guarded step {min(numbers)}{more}, the gradient norm was not finite and the update "
        f"was skipped.{advice}"
    ]


def ignored_text(diagnosis: Diagnosis) -> str:
    counts = diagnosis.ignored_ledger.origins_by_reason()
    counts.pop(survey.UNINITIALISED, None)  # Whether unread memory holds a NaN is chance.
    return ", ".join(f"{count:,} {_NOUNS[reason][count > 1]}" for reason, count in counts.items())


def report_of(diagnosis: Diagnosis) -> str:
    rows: list[tuple[str, str]] = []
    if diagnosis.stages:
        rows += [
            ("cause", f"{diagnosis.cause} in {diagnosis.op}, {diagnosis.phase}"),
            ("source", diagnosis.location or ""),
            ("at", _positions_text(diagnosis)),
            ("inputs", _inputs_text(diagnosis)),
            ("peak", _peaks_text(diagnosis)),
            ("chain", _chain_text(diagnosis)),
        ]
    others = [one for one in diagnosis.training_findings if one.sentence not in diagnosis.sentence]
    rows += [(one.severity, one.sentence) for one in others[:_SHOWN]]
    if len(others) > _SHOWN:
        rows.append(("also", f"{len(others) - _SHOWN:,} more in run.findings()"))
    rows.append(("loss", diagnosis.training_summary))
    rows.append(("ignored", ignored_text(diagnosis)))
    warnings = [f"{row['node']} {row['detail']}" for row in diagnosis.warning_ledger.rows.values()]
    rows += [("warning", text) for text in warnings[:_SHOWN]]
    if len(warnings) > _SHOWN:
        rows.append(("warning", f"{len(warnings) - _SHOWN:,} more in .warnings"))
    rows += [("note", note) for note in diagnosis.notes]
    return "\n".join(
        [diagnosis.sentence, *(f"  {key + ':':9}{text}" for key, text in rows if text)]
    )


def _positions_text(diagnosis: Diagnosis) -> str:
    mask = bad_positions(diagnosis.stages[0])
    if mask is None or not mask.ndim:
        return ""
    found = np.flatnonzero(mask)
    first = np.transpose(np.unravel_index(found[:_SHOWN], mask.shape)).tolist()
    more = ", …" if len(found) > _SHOWN else ""
    return f"{', '.join(map(str, first))}{more} ({len(found):,} of {mask.size:,} elements)"


def _inputs_text(diagnosis: Diagnosis) -> str:
    evidence = diagnosis.stages[0].evidence
    return ", ".join(
        f"{evidence.columns.tensor_name(tensor)} "
        + (
            "(not kept)"
            if evidence.value(tensor) is None
            else f"({evidence.stat(tensor, 'min'):.3g} to {evidence.stat(tensor, 'max'):.3g})"
        )
        for tensor in diagnosis.input_tensors[:_SHOWN]
    )


def _peaks_text(diagnosis: Diagnosis) -> str:
    peaks = diagnosis.sampled_peaks(_SAMPLED_STEPS).iloc[:-1].dropna()
    count = len(peaks)
    picks = sorted({0, count // 2, max(count - 2, 0), count - 1}) if count else []
    return ", ".join(f"{peaks.iloc[at]:.3g} at step {peaks.index[at]}" for at in picks)


def _chain_text(diagnosis: Diagnosis) -> str:
    nodes = list(diagnosis.chain["node"])
    if len(nodes) > 5:
        nodes[2:-2] = [f"{len(nodes) - 4:,} more"]
    return " → ".join(nodes)
