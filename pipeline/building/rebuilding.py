"""What `--rebuild` must carry over: a rebuild replaces files, and does not erase what was known of them."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from pipeline.model.record import Record
from pipeline.records.output import Output
from pipeline.records.state import State
from pipeline.records.store import Store


def failure_of(replaced: Iterable[State]) -> str | None:
    """How the suite of these packages has failed, unless it has passed since."""
    for state in (state for state in replaced if state.gpu != "passed"):
        if failed := next((receipt for receipt in state.receipts if not receipt.passed), None):
            return f"its GPU suite failed on {failed.device.name} before a rebuild from the same inputs"
        if state.earlier_failure:
            return state.earlier_failure
    return None


def uncheck_dependents(replaced: Sequence[Record], new: Sequence[Record], output: Output, store: Store) -> None:
    """Have the packages that were checked beside the old files checked again beside the new ones."""
    changed = [record for record in new if record.artifact not in (old.artifact for old in replaced)]
    for state in map(State, output.records()):
        if (locked := state.locked) and state.record.key not in (record.key for record in new):
            used = (each for each in changed if locked.own.get(each.artifact.filename) == each.key)
            if rebuilt := {each.artifact.filename: each.artifact.sha256 for each in used}:
                stated = replace(locked, rebuilt=locked.rebuilt | rebuilt).replacing(state.locks)
                store.save(record := state.record.adding([stated]))
                output.show([record], store)
