"""Decisions in words, for the pages and the tables."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from cardiqc_ray.core.corrections import RIGHT
from cardiqc_ray.core.types import Action, Decision, Phase, Row

_SENTENCES = {
    Action.KEEP: "Kept {place}",
    Action.ACCEPT: "Accepted {place}",
    Action.REJECT: "Rejected {place}",
    Action.COMMENT: "Commented on {place}",
    Action.UNDO: "Undid a decision on {place}",
    Action.EXCLUDE: "Took {place} out of the {ventricle}",
    Action.INCLUDE: "Added {place} to the {ventricle}",
    Action.PAINT: "Redrew the {ventricle} in {place}",
    Action.MOVE: "Moved {phase} to frame {frame}",
    Action.REPLACE: "Took {place} from a file",
}
_SHOWN = ("id", "when", "who", "action", "stack_id", "image_id", "phase", "slice_index", "comment")


def sentence(decision: Decision) -> str:
    phase = "" if decision.phase == Phase.SINGLE else f"{decision.phase} "
    whole = "right ventricle" if decision.region == RIGHT else "mask"
    place = f"the {phase}{whole}" if decision.slice_index is None else f"{phase}slice {decision.slice_index}"
    cleared = decision.action == Action.COMMENT and not decision.comment
    return ("Cleared the comment on {place}" if cleared else _SENTENCES[decision.action]).format(
        place=place if decision.phase else "the whole stack",
        ventricle="right ventricle" if decision.region == RIGHT else "left ventricle",
        phase=decision.phase,
        frame=decision.frame,
    )


def shown(decision: Decision) -> Row:
    """For a page, which needs no labels."""
    return {name: getattr(decision, name) for name in _SHOWN} | {"what": sentence(decision)}


def summary(corrections: Iterable[Decision], frames: Mapping[Phase, int]) -> str:
    """What the corrections of a stack come to, whose phases are now at these `frames`."""
    phase_at, last = {frame: phase for phase, frame in frames.items()}, dict[tuple[object, ...], Decision]()
    for one in corrections:
        if one.action == Action.REPLACE:
            last = {about: own for about, own in last.items() if not _is_replaced(own, one)}
        if one.frame in phase_at:
            about = one.frame, one.action == Action.MOVE, one.action == Action.PAINT, one.slice_index, one.region
            last[about] = replace(one, phase=phase_at[one.frame])
    return "; ".join(dict.fromkeys(map(sentence, last.values())))


def _is_replaced(earlier: Decision, file: Decision) -> bool:
    return earlier.frame == file.frame and earlier.action != Action.MOVE and file.region in (None, earlier.region)
