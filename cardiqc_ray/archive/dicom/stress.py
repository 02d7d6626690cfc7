"""Read from a series' description whether the heart is under stress."""

import re

_AGENT = (
    r"(?:stress|dobu|dsmr|exercise|ergomet|hand ?grip|atropin|adenosin|regadenoson|lexiscan|rapiscan|dipyridamol"
    r"|persantin|belastung|esfuerzo|estr[eé]s|sforzo)[a-z]*"
)
_NAMES_AGENT = re.compile(rf"(?<![a-z])(?:post|peak)?{_AGENT}|(?<![a-z])(?:adeno|rega|effort)(?![a-z])")
# A number above 0 after dobutamine that isn't a view's or a count, or one with a dose's unit.
_NAMES_DOSE = re.compile(
    r"(?<![a-z])dob(?:u[a-z]*)? ?0*[1-9]\d?(?!\d| ?(?:ch?|cv|k|d|mm|sl[a-z]*)\b)"
    r"|[1-9]0? ?(?:mcg|[uμ]g|gamma)(?![a-z])"
)
# Atropine is given on top of dobutamine, so the heart is under stress before it too.
_DENIES_AGENT = re.compile(rf"(?<![a-z])(?:pre|before|vor|no|non|without) ?(?!atropin)(?:{_AGENT}|dob|adeno|rega)")
# "Pre" alone means rest, but "pre contrast" and the like say nothing of the heart.
_NAMES_REST = re.compile(
    r"(?<![a-z])(?:rest(?:ing)?|baseline|ruhe|repos|reposo|riposo)(?![a-z])"
    r"|(?<![a-z])(?:pre|before)(?: ?(?:sax?|cine|short|axis|stack|\d+))*$"
    r"|(?<![a-z])(?:pre|before)(?: (?:sax?|cine|short|axis|stack))+ " + _AGENT
)


def names_stress(description: str) -> bool:
    """Say whether a description names stress. A stress protocol's scans at rest, such as "pre-dobutamine", don't."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", description)
    words = re.sub(r"(?:[^\w.]|_)+", " ", spaced.casefold()).strip()
    if _NAMES_DOSE.search(_DENIES_AGENT.sub("", words)):
        return True
    return bool(_NAMES_AGENT.search(words)) and not (_DENIES_AGENT.search(words) or _NAMES_REST.search(words))
