"""The answer that `Run.why` gives."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from graphwidget.analysis.arguments import batch_of
from graphwidget.analysis.nans import wording
from graphwidget.analysis.nans.evidence import Bad
from graphwidget.analysis.nans.harm import Harm
from graphwidget.analysis.nans.ledger import Ledger
from graphwidget.analysis.nans.masks import masked_rows
from graphwidget.analysis.nans.report import (
    blind_spot,
    caveats_of,
    quiet_sentence,
    report_of,
    unrecorded_steps,
)
from graphwidget.analysis.nans.survey import Survey
from graphwidget.analysis.training.check import Finding
from graphwidget.graph import tables
from graphwidget.graph.display import Showable
from graphwidget.ops import CARRYING, Family
from graphwidget.runs.note import NoteKind
from graphwidget.runs.step import COUNT_STATS, Hit, Phase

if TYPE_CHECKING:
    import pandas as pd

    from graphwidget.runs.run import Run

_VICTIM_ORDER = ("loss", "output", "error", "gradient", "parameter", "read")


class Diagnosis(Showable):
    """Where the first harmful NaN or infinity of a run began.

    When `found` is False the fields that describe the origin are None, and `checked` tells a
    healthy run from one that recorded nothing, or that lacks a process or steps. A guard may find
    harm whose origin no recorded step shows: `found` is then True, `cause` is "unknown" and `node`
    is None. For a watch's hit, or a step that was asked for, they describe that instead.

    `ignored` and `warnings` have the columns `node`, `op`, `reason`, `detail`, `origin`,
    `location`, `step`, `last_step` and `steps`. The reasons in `ignored` are:
    - deliberate infinity: A literal infinity, one that optimizer state starts with, an additive
      mask, the log of a mask, or a stand-in such as `finfo.min` or -1e9 that overflowed to `-inf`.
      `-inf` logits from these may reach the output, but not the loss.
    - uninitialised memory: From `torch.empty`, and overwritten or never read. Its `steps` is a
      lower bound.
    - step skipped by GradScaler, gradient not applied: It reached only gradients that no optimizer
      used.
    - discarded: Dropped by a choice, a slice or `ignore_index`, or by an op that saturates, such as
      `tanh`.

    Those in `warnings` are:
    - absorbed overflow: An overflow became a finite result that may be wrong, such as a float16
      norm returning zeros.
    - absorbed into integers: It went into an `argmax`.
    - kept in state: It stays in optimizer state, in a buffer such as a batch norm's running
      variance, or in an average of the weights.
    - skipped without an overflow: A `GradScaler` skips the step for a fault that no smaller scale
      cures.
    - another origin: A second fault in the same pass.
    """

    def __init__(
        self,
        run: Run,
        stages: list[Harm],
        *,
        unexplained: Hit | None,
        history: str,
        checked_steps: int,
        unobserved: list[int],
        outcomes: Survey,
        ignored: Ledger,
        warnings: Ledger,
    ) -> None:
        self.run, self._part, self.stages = run, run, stages
        self.outcomes = outcomes  # of the step with the harm
        self.ignored_ledger, self.warning_ledger = ignored, warnings
        self.found, self.checked = bool(stages or unexplained), checked_steps > 0
        self.process_rank = run.process_ranks[0]
        self.step: int | None = None
        self.harm_step: int | None = None
        self.harm: str | None = None
        self.node: str | None = None
        self.forward_node: str | None = None
        self.scope: str | None = None
        self.op: str | None = None
        self.phase: str | None = None
        self.location: str | None = None
        self.cause: str | None = None
        self.finding: Finding | None = None  # what the sentence leads with, if no NaN did harm
        self.training_findings: list[Finding] = []
        self.training_summary = ""  # where there are none
        skipped = 0
        if stages:
            self._describe(stages[0], stages[-1])
            self.phrases = wording.sentence_of(*stages, history=history)
        elif unexplained:
            self.step = self.harm_step = unexplained.step
            self.cause, self.checked = "unknown", True
            if unexplained.step in run.step_numbers:
                self.harm = run.step_at(unexplained.step).facts.get("victim")
            self.phrases = wording.Sentence.of([unexplained.detail])
        else:
            guarded, skipped = unrecorded_steps(run)
            unknown = run.gaps or run.notes_of(NoteKind.UNTRACED)
            self.checked = checked_steps + guarded > 0 and not unknown
            self.phrases = quiet_sentence(run, checked_steps, guarded, warnings)
            if reason := blind_spot(run, unobserved):
                self.checked = False
                self.phrases = wording.Sentence.of([f"This run was not fully checked: {reason}."])
        self.notes = caveats_of(run, stages, found=self.found, skipped=skipped)

    def conclude_with(self, text: str) -> None:
        self.phrases = wording.Sentence.of([text])

    def lead_with(self, finding: Finding, run: Run, *, asked: bool) -> None:
        """`asked`: it explains a hit or a given step, which the fields then describe."""
        self.finding, self._part = finding, run
        recorded = finding.step in run.step_numbers
        columns = run.store.outline(finding.step).graph.columns if recorded else None
        parts: list[str | wording.Phrase] = []
        for index, text in enumerate(finding.sentence.split("`")):
            linked = index % 2 and columns is not None and text in columns.index
            code = f"`{text}`" if index % 2 else text
            parts.append(wording.Phrase(code, text, finding.step) if linked else code)
        self.phrases = wording.Sentence.of([*parts, " ", *self.phrases.phrases])
        if not asked:
            return
        self.step, self.cause, self.location = finding.step, finding.check, finding.location
        self.run, self.process_rank = run, run.process_ranks[0]
        if columns is not None and (node := columns.index.get(finding.name)) is not None:
            self.node, self.op = finding.name, columns.op(node)
            self.scope = columns.hierarchy.names[columns.hierarchy.node_scope[node]]
            self.phase = Phase(run.store.outline(finding.step).phases[node]).name.lower()

    @property
    def batch(self) -> dict[str, NDArray[Any]] | None:
        """The model's tensor arguments at the failing call, by name. None if they were not kept."""
        if self.stages:
            first = self.stages[0]
            return batch_of(first.evidence.step, wording.blamed_node(first))
        if self.finding is None or self.finding.step not in self._part.step_numbers:
            return None
        step = self._part.step_at(self.finding.step)
        return batch_of(step, step.graph.columns.index.get(self.finding.name))

    @property
    def stopped_by_another_rank(self) -> bool:
        return not self.stages and bool(self.run.notes_of(NoteKind.HIT_ELSEWHERE))

    def _describe(self, first: Harm, last: Harm) -> None:
        evidence, columns, node = first.evidence, first.evidence.columns, wording.blamed_node(first)
        self.step, self.harm_step = evidence.step.number, last.evidence.step.number
        self.harm, self.cause = last.victim, first.origin.cause.name
        self.node, self.op = columns.names[node], columns.op(node)
        self.scope = columns.hierarchy.names[columns.hierarchy.node_scope[node]]
        stored = self.cause in ("input", "parameter")
        self.phase = (Phase.FORWARD if stored else evidence.phase(node)).name.lower()
        self.location = wording.location_of(evidence, node)
        if (forward := evidence.step.roles.forward_of.get(node)) is not None:
            self.forward_node = columns.names[forward]

    @property
    def sentence(self) -> str:
        return f"Step {self.step}: {self.phrases.text}" if self.found else self.phrases.text

    @property
    def precedence(self) -> tuple[int, int, bool]:
        """Orders the diagnoses of several processes, the likeliest origin first."""
        if not self.stages:
            return self.step or 0, len(_VICTIM_ORDER), self.stopped_by_another_rank
        first = self.stages[0]
        family = first.evidence.op(first.origin.tensor).family
        received = family in {*CARRYING, Family.COLLECTIVE, Family.UNKNOWN}
        order = _VICTIM_ORDER.index(self.stages[-1].victim)
        return first.evidence.step.number, order, received

    @property
    def inputs(self) -> tuple[NDArray[Any] | None, ...]:
        """The failing op's operands, or the bad input or parameter; None where not kept."""
        if not self.stages:
            return ()
        return tuple(self.stages[0].evidence.value(tensor) for tensor in self.input_tensors)

    @property
    def input_tensors(self) -> list[int]:
        evidence, origin = self.stages[0].evidence, self.stages[0].origin
        if origin.source >= 0:
            return [origin.tensor]
        return [tensor for tensor in evidence.op(origin.tensor).operands if tensor >= 0]

    @property
    def positions(self) -> NDArray[np.intp] | None:
        """One row of indices per bad element of the origin's result; None if that was not kept."""
        mask = wording.bad_positions(self.stages[0]) if self.stages else None
        return None if mask is None else np.argwhere(mask)

    @property
    def rows(self) -> list[Any]:
        """For `masked_row`, each such row's index without the softmax axis.

        For a spike that an input caused, the batch rows behind it.
        """
        if self.finding is not None:
            return list(self.finding.rows)
        if self.cause != "masked_row":
            return []
        return masked_rows(self.stages[0].evidence, self.stages[0].origin.tensor)

    @property
    def peaks(self) -> pd.Series[float]:
        """The origin's largest finite magnitude at each recorded step up to this one."""
        return self.sampled_peaks(None)

    def sampled_peaks(self, most: int | None) -> pd.Series[float]:
        """`peaks` at so many evenly spread steps, and at the last few."""
        import pandas as pd

        numbers, peaks = [], np.zeros(0)
        if self.stages:
            first = self.stages[0]
            tensor = first.origin.source if first.origin.source >= 0 else first.origin.tensor
            numbers = [n for n in self.run.step_numbers if n <= first.evidence.step.number]
            if most is not None and len(numbers) > most:
                spread = np.linspace(0, len(numbers) - 2, most).round().astype(int)
                numbers = sorted({*(numbers[at] for at in spread.tolist()), *numbers[-3:]})
            stats = self.run.series([first.evidence.columns.tensor_name(tensor)], numbers)[1][:, 0]
            peaks = np.fmax(np.abs(stats["min"]), np.abs(stats["max"]))
        return pd.Series(peaks, index=pd.Index(numbers, name="step", dtype="int64"), name="peak")

    @property
    def chain(self) -> pd.DataFrame:
        """The tensors from the origin to the harm."""
        links = [(stage.evidence, state.tensor) for stage in self.stages for state in stage.chain]
        nodes = [(found, found.node(tensor)) for found, tensor in links]
        data = {
            "step": tables.counts(np.array([found.step.number for found, _ in links])),
            "node": tables.objects([found.columns.names[node] for found, node in nodes]),
            "op": tables.objects([found.columns.op(node) for found, node in nodes]),
            "phase": tables.objects([found.phase(node).name.lower() for found, node in nodes]),
            "dtype": tables.objects([found.dtype(tensor) for found, tensor in links]),
            **{
                key: tables.counts(np.array([found.counts[tensor, bad] for found, tensor in links]))
                for key, bad in zip(COUNT_STATS, Bad, strict=False)
            },
            "location": tables.objects([wording.location_of(*pair) for pair in nodes]),
        }
        return tables.frame(data, [found.columns.tensor_name(tensor) for found, tensor in links])

    @property
    def ignored(self) -> pd.DataFrame:
        """The non-finite values that did no harm, each with its `reason`."""
        return self.ignored_ledger.table()

    @property
    def warnings(self) -> pd.DataFrame:
        """Overflows that became finite but wrong results, and further origins."""
        return self.warning_ledger.table()

    def __repr__(self) -> str:
        return report_of(self)
